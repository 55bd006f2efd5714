"""Compiling with numba, and sharing the processor with torch."""

import hashlib
import os
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch

# Torch's pool is OpenMP's. In any other pool the kernels would compete with its threads, which spin while they wait.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

_LAUNCH = threading.Lock()  # the workqueue pool aborts when two threads enter it
_FEWEST_TO_SHARE = 1 << 15
_HELPERS = hashlib.sha256(
    b"".join(
        (Path(__file__).parent / f"engines/{name}.py").read_bytes()
        for name in ("layout", "vectors", "inner_loops", "kernel")
    )
)


class Kernel(NamedTuple):
    """A loop over `prange`. Each of its two forms is compiled when it is first used."""

    serial: Callable[..., Any]
    parallel: Callable[..., Any]


def compiled(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    def compile_function(function: Callable[..., Any]) -> Any:
        own = types.FunctionType(function.__code__, function.__globals__, function.__name__)
        # Numba's cache goes by this name, and notices neither the options nor a changed helper in another file.
        own.__qualname__ = "_".join([function.__qualname__, *options, _HELPERS.hexdigest()[:8]])
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(own)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(nogil=True, error_model="numpy", **options)(own)

    return compile_function


def kernel(function: Callable[..., Any]) -> Kernel:
    return Kernel(compiled()(function), compiled(parallel=True)(function))


def flat(x: torch.Tensor) -> tuple[np.ndarray, int]:
    """The memory of some columns of a matrix, and the step from row to row. Numba vectorises only contiguous loops."""
    if x.is_contiguous() or x.stride(1) != 1:
        return x.numpy().ravel(), x.shape[1]
    return x.as_strided(((len(x) - 1) * x.stride(0) + x.shape[1],), (1,)).numpy(), x.stride(0)


def threads_for(work: int) -> int:
    """No more than torch may use."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS) if work >= _FEWEST_TO_SHARE else 1


def launch(loop: Kernel, threads: int, *arguments: Any) -> Any:
    """It leaves both libraries' thread counts as they were; numba's pool resets torch's."""
    if threads == 1:
        return loop.serial(*arguments)
    with _LAUNCH:
        of_torch, of_numba = torch.get_num_threads(), numba.get_num_threads()
        if threads != of_numba:
            numba.set_num_threads(threads)
        try:
            return loop.parallel(*arguments)
        finally:
            if threads != of_numba:
                numba.set_num_threads(of_numba)
            if torch.get_num_threads() != of_torch:
                torch.set_num_threads(of_torch)


def gathered(x: torch.Tensor, starts: np.ndarray, offsets: np.ndarray) -> torch.Tensor:
    """Entry (i, j) is at `starts[i] + offsets[j]` in the memory of x, and the last is the furthest. Torch copies such
    short runs several times as slowly."""
    out, memory = x.new_empty(len(starts), len(offsets)), x.as_strided((int(starts[-1] + offsets[-1]) + 1,), (1,))
    launch(_gather, threads_for(out.numel()), out.numpy(), memory.numpy(), starts, offsets)
    return out


@kernel
def _gather(out: np.ndarray, memory: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> None:
    for row in numba.prange(len(starts)):
        for k in range(len(offsets)):
            out[row, k] = memory[starts[row] + offsets[k]]
