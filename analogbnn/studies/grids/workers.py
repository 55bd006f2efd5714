"""Doing jobs in processes of this machine, or on Dask. It needs no torch, so that a process starts at once."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from analogbnn.heap import reuse_freed_memory
from devices.errors import InputError

Outcome = dict[str, Any]  # "result" or "error", and "warnings"
Jobs = Mapping[Path, Callable[[], Outcome]]


def failed(error: str) -> Outcome:
    return {"error": error, "warnings": []}


def in_processes(jobs: Jobs, count: int) -> Generator[tuple[Path, Outcome], None, None]:
    """Each worker is a pool of its own, so that one that dies takes only its own job with it."""

    def start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_a_worker)

    waiting = list(jobs)[::-1]
    idle = [start() for _ in range(count)]
    running: dict[Future, tuple[Path, ProcessPoolExecutor]] = {}
    others = {*multiprocessing.active_children()}
    try:
        while waiting or running:
            while waiting and idle:
                path, pool = waiting.pop(), idle.pop()
                running[pool.submit(jobs[path])] = path, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                path, pool = running.pop(future)
                died = isinstance(future.exception(), BrokenProcessPool)
                idle.append(start() if died else pool)
                yield path, failed("its process died; out of memory?") if died else future.result()
    finally:
        for process in {*multiprocessing.active_children()} - others if running else ():
            process.kill()  # or Python would wait for jobs whose outcome nobody stores
        for pool in (*idle, *(pool for _, pool in running.values())):
            pool.shutdown(wait=False, cancel_futures=True)


def on_dask(jobs: Jobs, address: str) -> Generator[tuple[Path, Outcome], None, None]:
    import distributed

    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        paths = {client.submit(job, pure=False): path for path, job in jobs.items()}
        for future in distributed.as_completed(paths, loop=client.loop):
            try:
                yield paths[future], future.result()
            except Exception as error:  # the job took down its workers, or they could not import the project
                yield paths[future], failed(f"{type(error).__name__}: {error}")


def _start_a_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=end_with_parent, daemon=True).start()
    reuse_freed_memory()
