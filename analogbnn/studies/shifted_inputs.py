"""What a chip makes of inputs unlike those of training, where uncertainty matters most."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from analogbnn.stats.checks import VARIANCE_MARGIN
from analogbnn.studies.sides import Side
from analogbnn.tasks.scoring import auroc
from analogbnn.tasks.task import Statistics, Task

_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class OutOfDistribution:
    """`uncertainty_kept` is the last chip's epistemic uncertainty on the shifted inputs, over the software network's.
    It is None for predictions of one sample, which have none. It `is_lost` if it is surely below the variance's margin.
    """

    description: str
    auroc: dict[str, float]  # by network
    uncertainty: dict[str, np.ndarray]  # by network, of each shifted input
    uncertainty_kept: float | None
    is_lost: bool


def out_of_distribution(
    description: str, task: Task, usual: Mapping[str, Side], shifted: Mapping[str, Statistics]
) -> OutOfDistribution:
    """Both go by network, from the software to the chip that the verdict is about."""
    doubts = {name: task.uncertainty(shifted[name]) for name in usual}
    aurocs = {name: auroc(task.uncertainty(side.statistics), doubts[name]) for name, side in usual.items()}
    software, *_, chip = (shifted[name]["epistemic"].reshape(len(doubts[name]), -1) for name in usual)
    uncertain = software.mean(0) > 0
    if not uncertain.any():
        return OutOfDistribution(description, aurocs, doubts, None, is_lost=False)
    # Each target counts as a share of its own uncertainty in software, whatever its unit.
    ours, theirs = ((each[:, uncertain] / software.mean(0)[uncertain]).mean(1) for each in (software, chip))
    shortfall = ours / VARIANCE_MARGIN - theirs
    is_lost = shortfall.mean() > _STANDARD_ERRORS * shortfall.std() / len(shortfall) ** 0.5
    return OutOfDistribution(description, aurocs, doubts, float(theirs.mean()), bool(is_lost))
