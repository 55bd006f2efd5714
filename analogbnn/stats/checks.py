"""From tallies to verdicts. A level is `equivalent` if all its checks are, and `different` if any is."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analogbnn.stats.divergences import FEW_SAMPLES
from analogbnn.stats.tally import Tally, Verdict

# The chance that a check calls a true value at its margin `different`; or `equivalent`, in one round or in one of four.
RISK_OF_DIFFERENT, RISK_OF_EQUIVALENT, RISK_IN_A_ROUND = 0.0005, 0.04, 0.01
VARIANCE_MARGIN = 4 / 3  # as a factor, either way
_FEWEST_BLOW_UPS, _FEWEST_SAMPLES_FOR_BLOW_UPS, _FEWEST_IN_A_COLUMN = 3, 8, 10
SURE_SHARE = 0.7  # of a margin. A check that uses more leaves no room for its confidence interval
_POWER = 1.8  # an interval this much narrower than the gap to the margin clears it 19 times in 20


@dataclass(frozen=True)
class Check:
    """`low` and `high` are its 95% interval. An inconclusive one says about how many samples or inputs would decide."""

    name: str
    value: float
    low: float | None
    high: float | None
    margin: float
    verdict: Verdict
    samples_needed: int | None = None
    inputs_needed: int | None = None

    @property
    def meaning(self) -> str:
        return _KINDS[self.name].meaning

    @property
    def margin_used(self) -> float:
        """As a share, which goes as the square of an error, so that the shares of several errors add up."""
        kind = _KINDS[self.name]
        share = max((self.value - kind.at_no_error) / (self.margin - kind.at_no_error), 0.0)
        return share**2 / SURE_SHARE if kind.is_linear else share


@dataclass(frozen=True)
class Evidence:
    """`null` has the same tallies for the reference against itself. `risk` is that of a wrong `equivalent`."""

    tallies: Mapping[str, Tally]
    null: Mapping[str, Tally]
    samples: int
    risk: float
    noisy: bool = True  # whether the reference varies
    decisions_an_input: float = 1.0

    def bounds(self, name: str, below: float, above: float, skewed: bool = True) -> tuple[np.ndarray, ...]:
        """Of the columns that enough inputs have."""
        tally = self.tallies[name]
        enough = tally.count >= min(_FEWEST_IN_A_COLUMN, tally.count.max())
        found = tally.bounds(below, above, skewed, self.null.get(name), self.unseen(name))
        return tuple(each[enough] for each in found)

    def unseen(self, name: str) -> float:
        """The share of decisions that may change although none of these does. Every round has the same inputs, so it
        takes the whole risk."""
        if name not in _KINDS or not _KINDS[name].counts_decisions:
            return 0.0
        return 1 - RISK_OF_EQUIVALENT ** (1 / (max(self.tallies[name].count.max(), 1) * self.decisions_an_input))


class _Estimate(NamedTuple):
    value: float
    low: float
    high: float


# (the evidence, a tally's name, the risks below and above) -> a value with its bounds
_Estimator = Callable[[Evidence, str, float, float], _Estimate]


def _largest(evidence: Evidence, name: str, below: float, above: float) -> _Estimate:
    """Of the columns' means. Any one may seem large by chance, so the lower bound has Bonferroni's correction."""
    columns = len(evidence.tallies[name].count)
    return _Estimate(*(float(each.max()) for each in evidence.bounds(name, below / columns, above)))


def _signed(evidence: Evidence, name: str, below: float, above: float) -> _Estimate:
    return _Estimate(*(each.item() for each in evidence.bounds(name, below, above, skewed=False)))


def _largest_magnitude(evidence: Evidence, name: str, below: float, above: float) -> _Estimate:
    sides = 2 * len(evidence.tallies[name].count)
    mean, low, high = evidence.bounds(name, below / sides, above, skewed=False)
    return _Estimate(
        float(np.abs(mean).max()), float((np.abs(mean) - (mean - low)).max()), float((np.abs(mean) + high - mean).max())
    )


def _total_variation(evidence: Evidence, name: str, below: float, above: float) -> _Estimate:
    lower, low, _ = (each.item() for each in evidence.bounds("lower", below, above))
    upper, _, high = (each.item() for each in evidence.bounds("upper", below, above / 2))
    squares, _, most = (each.item() for each in evidence.bounds("chi square", below, above / 2))
    value, bound = (math.sqrt(max(each, 0) * evidence.tallies["weight"].mean.item()) / 2 for each in (squares, most))
    value = min(max(value, lower), lower + (upper - lower) / 3)  # noise raises `upper` more than it lowers `lower`
    value = min(value, 1.0)  # which an estimate from a sample of the classes can pass
    return _Estimate(value, min(low, value), max(min(high, bound, 1.0), value))


def _as_factor(contrast: float) -> float:
    """a / b, from (a - b) / (a + b)"""
    return (1 + max(contrast, 0)) / (1 - contrast) if contrast < 1 else math.inf


class _Kind(NamedTuple):
    """One check. `margin` is its own, or if `is_relative` a multiple of its level's. It is made if its `tally` is
    there, which by default has its name.

    Between equal distributions its bound falls as samples^-`order`. `shown` gives its value from the estimate. One that
    `is_linear` goes as an error, and not as its square. One that `counts_decisions` is a share of them.
    """

    name: str
    meaning: str
    margin: float
    estimator: _Estimator | None
    order: float = 0.5
    is_relative: bool = False
    is_linear: bool = False
    counts_decisions: bool = False
    at_no_error: float = 0.0
    tally: str | None = None
    shown: Callable[[float], float] = float
    inverse: Callable[[float], float] = float


_KINDS = {
    kind.name: kind
    for kind in (
        _Kind("average", "the mean distance over the outputs", 1, _largest, order=1, is_relative=True),
        _Kind(
            "total variation",
            "the distance between the mean probabilities",
            1,
            _total_variation,
            is_relative=True,
            is_linear=True,
            tally="upper",
        ),
        _Kind("worst output", "the largest distance of one output", 5, _largest, order=1, is_relative=True),
        _Kind(
            "variance",
            "the factor between the variances",
            VARIANCE_MARGIN,
            _largest_magnitude,
            is_linear=True,
            at_no_error=1.0,
            shown=_as_factor,
            inverse=lambda factor: (factor - 1) / (factor + 1),
        ),
        _Kind(
            "correlation",
            "the RMS change in two outputs' correlation",
            0.15,
            _largest,
            order=1,
            is_linear=True,
            shown=lambda square: math.sqrt(max(square, 0)),
            inverse=lambda root: root**2,
        ),
        _Kind("worst pair", "the largest change in a correlation", 0.25, _largest_magnitude, is_linear=True),
        _Kind("agreement", "the share of decisions that change", 0.03, _largest, counts_decisions=True),
        _Kind("shift", "the prediction's squared shift in predictive variances", 0.04, _largest, order=1),
        _Kind("error rate", "the rise in the error rate", 0.02, _signed, counts_decisions=True),
        _Kind("relative error", "the relative rise in MAE", 0.03, _signed),
        _Kind(
            "correlated reads", "the correlation between the samples of one prediction", 1, _signed, is_relative=True
        ),
        _Kind("blow-ups", "the furthest sample over the reference's furthest", 5.0, estimator=None),
    )
}


def checks_of(evidence: Evidence, margin: float) -> list[Check]:
    """One for each tally that has a check, the level's own figure first. `margin` is that figure's."""
    kinds = (kind for kind in _KINDS.values() if (kind.tally or kind.name) in evidence.tallies)
    return [_check(evidence, kind, kind.margin * margin if kind.is_relative else kind.margin) for kind in kinds]


def error_check(
    name: str,
    before: np.ndarray,
    after: np.ndarray,
    again: np.ndarray | None,
    samples: int,
    risk: float,
    decisions_an_input: float,
) -> Check:
    """The rise in the errors of (examples, columns). `again` holds the reference's own with another seed. A relative
    rise is taken for each column, so that none counts by its unit."""
    scale = before.mean(0).clip(1e-30) if name == "relative error" else 1.0

    def rise(errors: np.ndarray) -> dict[str, Tally]:
        return {name: Tally.of(((errors - before) / scale).mean(1, keepdims=True))}

    evidence = Evidence(rise(after), {} if again is None else rise(again), samples, risk, True, decisions_an_input)
    return _check(evidence, _KINDS[name], _KINDS[name].margin)


def agreement_check(has_changed: np.ndarray, risk: float) -> Check:
    """Against a deterministic reference, from one decision for each example."""
    kind = _KINDS["agreement"]
    return _check(Evidence({kind.name: Tally.of(has_changed[:, None].astype(float))}, {}, 1, risk), kind, kind.margin)


def overall(checks: list[Check]) -> tuple[Verdict, Check | None]:
    """The verdict, and the first check that stands against `equivalent`."""
    for verdict in ("different", "inconclusive"):
        if found := next((check for check in checks if check.verdict == verdict), None):
            return found.verdict, found
    return "equivalent", None


def _check(evidence: Evidence, kind: _Kind, margin: float) -> Check:
    if kind.estimator is None:
        return _blow_ups(evidence, margin)
    name = kind.tally or kind.name
    label = kind.name
    value, low, high = kind.estimator(evidence, name, 0.05 - RISK_OF_EQUIVALENT, RISK_OF_EQUIVALENT)
    _, surely_above, surely_below = kind.estimator(evidence, name, RISK_OF_DIFFERENT, evidence.risk)
    limit = kind.inverse(margin)
    inputs = int(evidence.tallies[name].count.max())
    ends = (kind.shown(low), kind.shown(high)) if inputs > 1 else (None, None)
    figures = kind.shown(value), ends[0], ends[1], margin
    too_few = name == "average" and evidence.noisy and evidence.samples < FEW_SAMPLES  # their scale hides a part of it
    if surely_above > limit:
        return Check(label, *figures, "different")
    if surely_below < limit and not too_few:
        return Check(label, *figures, "equivalent")
    if inputs < 2:
        return Check(label, *figures, "inconclusive", None, _FEWEST_IN_A_COLUMN)
    if value < limit <= value + evidence.unseen(name):  # which more samples would not change
        decisions = math.log(RISK_OF_EQUIVALENT) / math.log1p(-min(limit - value, limit))
        return Check(label, *figures, "inconclusive", None, _rounded_up(decisions / evidence.decisions_an_input))
    # The truth is taken to be 0 where the interval allows that, and otherwise the estimate.
    truth = 0.0 if low <= 0 or not math.isfinite(low) else value
    reach = surely_below - min(value, truth) if truth < limit else value - surely_above
    narrower = min(_POWER * reach / max(abs(limit - truth), 1e-9), 1000.0) if math.isfinite(reach) else 4.0
    if _inputs_dominate(evidence, name):
        return Check(label, *figures, "inconclusive", None, _rounded_up(inputs * max(narrower**2, 2)))
    samples = evidence.samples * max(narrower ** (2 if truth else 1 / kind.order), 2)
    return Check(label, *figures, "inconclusive", _rounded_up(max(samples, FEW_SAMPLES)))


def _inputs_dominate(evidence: Evidence, name: str) -> bool:
    """Whether the inputs differ far more than sampling explains, so that more samples would not help."""
    tally = evidence.tallies[name]
    null = evidence.null.get(name)
    if null is None:
        return True
    column = np.abs(tally.mean).argmax()
    noise = math.sqrt(null.variance[column])
    return bool(tally.variance[column] > 4 * noise * (noise + abs(tally.mean[column])))


def _blow_ups(evidence: Evidence, margin: float) -> Check:
    """One sample far beyond the reference's rules out `equivalent`, and three inputs with one make `different`."""
    ours, theirs = np.concatenate(evidence.tallies["blow-ups"].rows).T
    ratios = theirs / max(ours.max(), 1.0)
    figures = "blow-ups", float(ratios.max()), None, None, margin
    if not (count := (ratios > margin).sum()):
        return Check(*figures, "equivalent")
    if count >= _FEWEST_BLOW_UPS and evidence.samples >= _FEWEST_SAMPLES_FOR_BLOW_UPS:
        return Check(*figures, "different")
    return Check(*figures, "inconclusive", _rounded_up(2 * _FEWEST_BLOW_UPS * evidence.samples))


def _rounded_up(count: float) -> int:
    """To two digits."""
    step = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return math.ceil(count / step) * step
