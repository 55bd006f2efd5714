"""Scores on labelled examples, and paired intervals on their differences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch import nn

from analogbnn.nn.examples import Data, Examples, first_example
from analogbnn.nn.held_weights import is_drawn_by_runs, shares_weights
from analogbnn.progress import Progress, silent
from analogbnn.stats.tally import bootstrap
from analogbnn.tasks.metrics import Predictions
from analogbnn.tasks.monte_carlo import Order, draw_blocks, in_blocks
from analogbnn.tasks.shared_draws import shares_draws
from analogbnn.tasks.task import Draws, Statistics, Task
from devices.errors import InputError

USUAL_PREDICTION_SAMPLES = 10
_RANKED_FOR_EACH_CHOSEN, _SAMPLES_TO_RANK = 5, 2


@dataclass(frozen=True)
class Change:
    """A score less the reference's, with a 95% interval over the same resampled examples."""

    change: float
    low: float
    high: float


def measure(
    network: nn.Module,
    task: Task,
    data: Data,
    seed: int,
    samples: int = USUAL_PREDICTION_SAMPLES,
    label: str = "network",
    progress: Progress = silent,
    predictions: list[Predictions] | None = None,
) -> Statistics:
    """Each example's statistics, of one prediction from that many samples. Each block's is added to `predictions`."""
    each = []
    for block, draws in _drawn(network, task, data, seed, samples, label, progress):
        targets = np.asarray(block.targets)
        each.append(task.statistics(draws, targets))
        if predictions is not None:
            predictions.append(task.prediction(draws, None if block.targets is None else targets))
        if task.error_check:
            each[-1]["decision_error"] = task.errors(task.decisions(draws, samples), targets)
    return {name: np.concatenate([one[name] for one in each]) for name in each[0]}


def representative(
    data: Data, count: int, network: nn.Module, task: Task | None, seed: int, progress: Progress = silent
) -> Data:
    """That many examples, on which the network errs about as much as on all. They are evenly spaced in the order of its
    errors, from a random start, so each is as likely to be chosen."""
    pool = data.sample(_RANKED_FOR_EACH_CHOSEN * count, seed)
    if not (task and task.error_check and isinstance(pool, Examples) and pool.targets is not None):
        return data.sample(count, seed)
    errors = measure(network, task, pool, seed, _SAMPLES_TO_RANK, "test set's errors", progress)["decision_error"]
    by_error = (errors / errors.mean(0).clip(1e-30)).mean(1).argsort()  # no target counts by its unit
    rng = np.random.default_rng(seed)
    ranks = ((np.arange(count) + rng.random()) * len(pool) / count).astype(int)
    return pool[torch.from_numpy(rng.permutation(by_error[ranks]))]


def unscored_predictions(
    network: nn.Module,
    task: Task | None,
    data: Data,
    seed: int,
    samples: int,
    label: str,
    progress: Progress,
) -> list[Predictions]:
    """Each block's, where there are no targets."""
    return [
        task.prediction(draws, None) if task else Predictions(draws["outputs"].mean(1, dtype=float), None)
        for _, draws in _drawn(network, task, data, seed, samples, label, progress)
    ]


def _drawn(
    network: nn.Module,
    task: Task | None,
    data: Data,
    seed: int,
    samples: int,
    label: str,
    progress: Progress,
) -> Iterator[tuple[Examples, Draws]]:
    order = Order.CONSECUTIVE  # which reads a chip's own copies
    may_share = samples > 1 and not is_drawn_by_runs(network)
    if may_share and (shares_weights(network) or shares_draws(network, task, first_example(data).inputs)):
        order = Order.RUNS
    blocks = in_blocks(data, network, task, samples)
    return draw_blocks(network, blocks, samples, task and task.for_scores(), seed, label, progress, order)


def scores_of(task: Task, statistics: Statistics) -> dict[str, float]:
    return {name: float(value) for name, value in task.scores(statistics).items()}


def auroc(usual: np.ndarray, unusual: np.ndarray) -> float:
    """The chance that the unusual example has the higher score of a random pair, with ties counted as half."""
    return float(stats.mannwhitneyu(unusual, usual, method="asymptotic").statistic / (len(unusual) * len(usual)))


def changes(task: Task, reference: Statistics, other: Statistics, seed: int) -> dict[str, Change]:
    reference, other = ({k: v for k, v in side.items() if k != "decision_error"} for side in (reference, other))

    def difference(chosen: np.ndarray) -> np.ndarray:
        before, after = (task.scores({k: v[chosen] for k, v in side.items()}) for side in (reference, other))
        return np.array([after[name] - before[name] for name in before])

    (size,) = {len(values) for side in (reference, other) for values in side.values()}  # the examples are paired
    if size < 2:
        raise InputError("scores need at least 2 labelled examples; give more, or leave out y to compare the outputs")
    if not task.scores(reference):
        return {}
    columns = zip(difference(np.arange(size)), *bootstrap(difference, size, seed), strict=True)
    return {name: Change(*map(float, column)) for name, column in zip(task.scores(reference), columns, strict=True)}
