"""Compiling with numba, and sharing the processor with torch."""

import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch

# Torch's pool is OpenMP's. In any other pool the kernels would compete with its threads, which spin while they wait.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

_LAUNCH = threading.Lock()  # the workqueue pool aborts when two threads enter it
_FEWEST_TO_SHARE = 1 << 15
_HELPERS = hashlib.sha256(
    b"".join((Path(__file__).parent / f"engines/{n}.py").read_bytes() for n in ("layout", "vectors", "rows", "kernel"))
)


def compiled(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    def compile_function(function: Callable[..., Any]) -> Any:
        # Numba's cache goes by this name, and does not notice a changed helper in another file.
        function.__qualname__ += f"_{_HELPERS.hexdigest()[:8]}"
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return compile_function


def threads_for(work: int) -> int:
    """No more than torch may use."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS) if work >= _FEWEST_TO_SHARE else 1


def launch(kernel: Callable[..., Any], threads: int, *arguments: Any) -> Any:
    """Run a parallel kernel, and leave both libraries' thread counts as they were; numba's pool resets torch's."""
    with _LAUNCH:
        of_torch, of_numba = torch.get_num_threads(), numba.get_num_threads()
        if threads != of_numba:
            numba.set_num_threads(threads)
        try:
            return kernel(*arguments)
        finally:
            if threads != of_numba:
                numba.set_num_threads(of_numba)
            if torch.get_num_threads() != of_torch:
                torch.set_num_threads(of_torch)
