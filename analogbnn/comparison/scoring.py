"""Scores on labelled examples, and paired intervals on their differences."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch import nn

from analogbnn.comparison.drawing import draw
from analogbnn.comparison.intervals import bootstrap
from analogbnn.comparison.runs import draw_by_runs, shares_weights
from analogbnn.data.splits import Examples
from analogbnn.progress import Progress, silent
from analogbnn.tasks.task import Statistics, Task

SCORE_SAMPLES = 10
_SHIFTED = 1000


@dataclass(frozen=True)
class Change:
    """A score less the reference's, with a 95% interval over the same resampled examples."""

    change: float
    low: float
    high: float


def measure(
    network: nn.Module, task: Task, examples: Examples, seed: int, label: str = "network", progress: Progress = silent
) -> Statistics:
    how = draw_by_runs if shares_weights(network) else draw
    draws = how(network, examples.inputs, SCORE_SAMPLES, task, seed, label, progress)
    return task.statistics(draws, examples.targets.numpy())


def shifted_examples(task: Task, seed: int) -> Examples:
    """Their targets are those of test examples, and mean nothing."""
    assert task.splits.shift
    test = task.splits.test.sample(_SHIFTED, seed)
    inputs = task.splits.shift.apply(test.inputs, torch.Generator().manual_seed(seed))
    return Examples(inputs, test.targets[: len(inputs)])


def auroc(task: Task, usual: Statistics, shifted: Statistics) -> float:
    """The chance that a shifted example is the more uncertain of a random pair, with ties counted as half."""
    higher, lower = task.uncertainty(shifted), task.uncertainty(usual)
    return float(stats.mannwhitneyu(higher, lower, method="asymptotic").statistic / (len(higher) * len(lower)))


def changes(task: Task, reference: Statistics, other: Statistics, seed: int) -> dict[str, Change]:
    def difference(chosen: np.ndarray) -> np.ndarray:
        before, after = (task.scores({k: v[chosen] for k, v in side.items()}) for side in (reference, other))
        return np.array([after[name] - before[name] for name in before])

    size = len(next(iter(reference.values())))
    columns = zip(difference(np.arange(size)), *bootstrap(difference, size, seed), strict=True)
    return {name: Change(*map(float, column)) for name, column in zip(task.scores(reference), columns, strict=True)}
