"""Chip-to-chip variation and yield."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import stats

from analogbnn.stats.intervals import Spread, spread
from analogbnn.studies.sides import Chip
from analogbnn.studies.verdicts import Distance


@dataclass(frozen=True)
class Yield:
    """`good` is the yield: the share of chips whose distance on the outputs is within the margin, and that
    no check finds `different`."""

    distances: list[Distance]
    spreads: dict[str, Spread]
    good: float
    good_low: float
    good_high: float


def chip_yield(chips: Sequence[Chip]) -> Yield:
    distances = [chip.comparison.outputs for chip in chips]
    spreads = {"distance": spread([each.distance for each in distances])}
    spreads |= {name: spread([chip.scores[name] for chip in chips]) for name in chips[0].scores}
    return Yield(distances, spreads, *share_within_the_margin(distances))


def share_within_the_margin(distances: Sequence[Distance]) -> tuple[float, float, float]:
    """With its 95% interval, by Clopper and Pearson."""
    passed = sum(each.distance <= each.margin and each.verdict != "different" for each in distances)
    good = stats.binomtest(passed, len(distances))
    low, high = good.proportion_ci()
    return float(good.statistic), float(low), float(high)
