"""The result of comparing two networks: a verdict at each of three levels."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator

from analogbnn.stats.checks import Check, overall
from analogbnn.stats.tally import Verdict

_OUT_OF_REACH = 10**7  # samples or inputs
NO_VERDICT = "reference"  # as `failed`: the reference does not pass against itself


def _level_named(name: object) -> str:
    typed = str(name).strip().lower()
    return "outputs" if typed in ("uncertainty", "weights") else typed


Level = Annotated[Literal["outputs", "predictive", "decisions"], BeforeValidator(_level_named)]


@dataclass(frozen=True)
class Distance:
    """One level's figure, a mean over inputs, with its 95% interval (None for a single input), and its verdict.

    `floor` is the reference against itself with another seed, and `yardstick` the reference against itself with every
    std times 1.5 (None unless it is a Bayesian network in software). The verdict is that of all the `checks`; `failed`
    names the one that stands against `equivalent`, and `reason` says so in words.
    """

    distance: float
    low: float | None
    high: float | None
    verdict: Verdict
    margin: float
    worst_coordinate: int
    worst_distance: float
    floor: float
    yardstick: float | None
    checks: tuple[Check, ...] = ()
    failed: str | None = None
    reason: str | None = None
    samples_needed: int | None = None
    inputs_needed: int | None = None

    @property
    def fails_on_its_figure(self) -> bool:
        """And not on a further check."""
        return self.verdict == "different" and self.failed == self.checks[0].name

    def with_checks(self, *checks: Check) -> "Distance":
        """With these checks too, and the verdict of them all."""
        every = [*self.checks, *checks]
        if self.failed == NO_VERDICT:
            return replace(self, checks=tuple(every))
        verdict, failed = overall(every)
        unclear = [check for check in every if check.verdict == verdict == "inconclusive"]
        if beyond := [check for check in unclear if check.low is not None and check.low > check.margin]:
            failed = max(beyond, key=lambda check: (check.low or 0) / check.value)
            unclear = [failed]  # one check that is different decides, where `equivalent` needs them all
        found = replace(
            self,
            verdict=verdict,
            checks=tuple(every),
            failed=failed.name if failed else None,
            samples_needed=max((check.samples_needed or 0 for check in unclear), default=0) or None,
            inputs_needed=max((check.inputs_needed or 0 for check in unclear), default=0) or None,
        )
        return replace(found, reason=_reason(found, failed) if failed else None)

    def by_check(self, main: Check) -> "Distance":
        """With that figure and check in the place of its own."""
        bare = replace(self, distance=main.value, worst_distance=main.value, low=main.low, high=main.high, checks=())
        return bare.with_checks(main, *self.checks[1:])

    def withheld(self) -> "Distance":
        reason = (
            "There is no verdict: the reference does not pass against itself, so its samples are not independent "
            "draws from one distribution. It may keep a state between calls, or share a draw among a batch's rows."
        )
        return replace(
            self, verdict="inconclusive", failed=NO_VERDICT, reason=reason, samples_needed=None, inputs_needed=None
        )


@dataclass(frozen=True)
class Comparison:
    """The levels are the `outputs`, with the weights' uncertainty; the `predictive` distribution; and the `decisions`.

    `samples` were drawn for each input's distances, and a prediction takes `prediction_samples`. `effective_samples`
    is set if reads are correlated: what those of a prediction are worth.
    `uncertainty_kept` is the second network's epistemic uncertainty over the reference's, and None if that has none.
    """

    outputs: Distance
    predictive: Distance | None
    effective_samples: float | None = None
    decisions: Distance | None = None
    uncertainty_kept: float | None = None
    samples: int = 0
    prediction_samples: int = 1

    @property
    def levels(self) -> dict[str, Distance]:
        found = {"outputs": self.outputs, "predictive": self.predictive, "decisions": self.decisions}
        return {level: distance for level, distance in found.items() if distance is not None}

    def leading(self, asked: str) -> tuple[str, Distance]:
        """The level that a report leads with: the one that was asked for, unless only a less sensitive one is clearly
        different."""
        levels = [*self.levels.items()][[*self.levels].index(asked) :]
        return next(((level, each) for level, each in levels if each.verdict == "different"), levels[0])

    @property
    def loses_samples(self) -> bool:
        """Whether correlated reads keep the chip from sampling."""
        return any(check.name == "correlated reads" and check.verdict == "different" for check in self.outputs.checks)


def _reason(distance: Distance, check: Check) -> str:
    subject = f"worst output (no. {distance.worst_coordinate})" if check.name == "worst output" else check.name
    found = f"{check.meaning} is {check.value:.3g}"
    text = f"{subject.capitalize()} check: {found}, against a margin of {check.margin:.3g}"
    if check.verdict == "different":
        return f"{text}."
    needs = {"samples": distance.samples_needed, "inputs": distance.inputs_needed}
    if max(count or 0 for count in needs.values()) > _OUT_OF_REACH:
        return f"{text}, and lies too near it to be decided."
    more = " and ".join(f"{count:,} {name}" for name, count in needs.items() if count)
    seems_clear = check.high is not None and check.high < check.margin
    why = " A verdict needs more than its 95% interval to be within the margin." if seems_clear else ""
    return f"{text}, and is not certain.{why} About {more} would decide."
