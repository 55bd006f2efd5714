"""What simulating a chip in full showed: of a design, of a set of limits, or of a changed device."""

from dataclasses import asdict, dataclass, field
from typing import Any

from analogbnn.comparing.verdicts import Distance
from analogbnn.deployment.cost import Cost
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.stats.tally import Verdict
from analogbnn.studies.solving.least_change import DeviceChange

Amount = int | float  # of a quantity. Levels are whole
LONGEST_JUMP = 8.0  # the factor by which one simulation may change the loss that is aimed for


@dataclass(frozen=True)
class ShareOfChips:
    """That are within the margin, with its 95% interval."""

    share: float
    low: float
    high: float
    chips: int


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """`load` is the share of its margin that the worst check takes, and `correlated_reads` that check's own.
    `software` and `analog` are the two sides' scores."""

    verdict: Verdict
    load: float
    chip_yield: ShareOfChips | None
    seed: int
    inputs: int
    samples: int
    effective_samples: float | None
    correlated_reads: float | None
    levels: dict[str, Distance]
    software: dict[str, float]
    analog: dict[str, float]
    cost: Cost
    warnings: tuple[str, ...]

    @property
    def holds(self) -> bool:
        """Whether it is equivalent, or lacks only evidence."""
        return self.verdict == "equivalent" or (self.verdict == "inconclusive" and self.load < SURE_SHARE / 2)

    @property
    def has_correlated_reads(self) -> bool:
        """Beyond their margin."""
        return (self.correlated_reads or 0.0) > 1

    @property
    def summary(self) -> dict[str, Any]:
        summary = asdict(self)
        summary["yield"] = summary.pop("chip_yield")
        levels = summary.pop("levels")
        return summary | levels

    def tightened(self, loss: float) -> float:
        """The loss to aim for next, after a chip of that loss did not hold."""
        return loss * min(max(SURE_SHARE / 1.5 / max(self.load, 1e-9), 1 / LONGEST_JUMP), 0.5)


@dataclass(frozen=True)
class ConfirmedLimits:
    """One chip had all the `limits` at once, but for those that are `left_out`. A limit among the `worst_tried` is only
    the end of its quantity's range."""

    confirmation: Confirmation
    left_out: list[str]
    limits: dict[str, Amount | None]
    worst_tried: list[str] = field(default_factory=list)

    @property
    def summary(self) -> dict[str, Any]:
        own = {"limits": self.limits, "worst_tried": self.worst_tried, "left_out": self.left_out}
        return self.confirmation.summary | own


@dataclass(frozen=True)
class ConfirmedChange:
    """The `confirmation` is of the design that the `changes` to the device allow."""

    changes: list[DeviceChange]
    confirmation: Confirmation

    @property
    def summary(self) -> dict[str, Any]:
        return {"changes": self.changes, "confirmation": self.confirmation.summary}
