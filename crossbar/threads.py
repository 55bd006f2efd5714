"""Work on several arrays at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 4  # each holds a layer's working memory, and more would wait for Python's lock


def side_by_side(job: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """Like `map`, with torch's threads shared out among the items. Most of a mapping's steps can use only one."""
    threads = torch.get_num_threads()
    workers = min(threads, len(items), _MOST_THREADS)
    if workers < 2:
        yield from map(job, items)
        return
    each = threads // workers
    job = torch.set_grad_enabled(torch.is_grad_enabled())(job)
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(each,)) as pool,
        ):
            yield from pool.map(job, items)
    finally:
        torch.set_num_threads(threads)  # new threads would start with the workers' count
