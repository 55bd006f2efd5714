"""Trained networks, kept under a hash of their start, their settings, their data and the code."""

from contextlib import AbstractContextManager
from pathlib import Path

import filelock
from torch import nn

from analogbnn.cache import cache_folder, file_key
from analogbnn.digests import digest
from analogbnn.progress import Progress
from analogbnn.training.loop import Training, Validation, maximise_elbo
from analogbnn.training.splits import Problem

_WAITING = "Waiting for another job that has this network"


def train_once(
    network: nn.Module, problem: Problem, settings: Training, name: str, progress: Progress, label: str
) -> list[Validation]:
    """Train in place, going on from where an earlier run of the very same training stopped."""

    def run(checkpoint: Path | None) -> list[Validation]:
        return maximise_elbo(network, *problem, settings, checkpoint, lambda _, *steps: progress(label, *steps))

    data = problem.data
    content = digest([network, problem.task, settings, data.train, data.validation, data.augment, data.lengths])
    if content is None:
        return run(None)
    path = cache_folder() / "networks" / f"{name}-{file_key(content)}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with _alone(path, progress):
        return run(path)


def _alone(path: Path, progress: Progress) -> AbstractContextManager:
    """A second job with the same settings waits, then finds the first one's result. A killed job's lock is free."""
    lock = filelock.FileLock(path.with_suffix(".lock"))
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        progress(_WAITING, 0, 1)
        held = lock.acquire()
        progress(_WAITING, 1, 1)
        return held
