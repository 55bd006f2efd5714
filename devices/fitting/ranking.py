"""Choosing a family by how well it predicts stretches of the readings that it was not fitted to."""

from dataclasses import dataclass

import numpy as np

from devices.fitting.candidates import CANDIDATES
from devices.fitting.histogram import Histogram
from devices.fitting.likelihood import Candidate, Fitted
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

FOLDS = 5
_LOPSIDED = 0.3
_TIE = 2.0  # standard errors


@dataclass(frozen=True)
class Ranked:
    """`gain` is the held-out log-likelihood less the Gaussian's, in nats a reading, with its standard error.

    `distance` is the largest gap between the fitted and the observed distribution function.
    """

    name: str
    fitted: Fitted
    gain: float
    error: float
    tied: bool
    distance: float


def rank(histogram: Histogram, family: str | None = None, effective: float = np.inf) -> tuple[Ranked, list[Ranked]]:
    """The chosen candidate, and all of them from best to worst.

    The choice is the one with the fewest parameters among those within two standard errors of the best, and the
    Gaussian before any other. A family with fewer than ten readings a parameter is left out unless asked for.
    If the best is clearly lopsided, for that many `effective` readings, only those that lean its way can be chosen.
    """
    reads = histogram.total.sum()
    tried = {
        name: each
        for name, each in CANDIDATES.items()
        if not each.size or each.family == family or 10 * (each.size + 2) <= reads
    }
    fits = {name: each.fit(histogram.edges, histogram.total) for name, each in tried.items()}
    scores = {name: _held_out(each, histogram, fits[name]) for name, each in tried.items()}
    best = max(scores.values(), key=np.sum)

    def error(differences: Floats) -> float:
        return float(differences.std(ddof=1) * np.sqrt(len(differences)) / reads)

    def ranked(name: str, best: Floats) -> Ranked:
        gain, lag = scores[name] - scores["gaussian"], best - scores[name]
        tied = bool(lag.sum() / reads <= _TIE * error(lag))
        return Ranked(name, fits[name], float(gain.sum() / reads), error(gain), tied, distance(histogram, fits[name]))

    allowed = [name for name in tried if family in (None, tried[name].family)]
    leaning = {name: _lopsidedness(fits[name].shape) for name in allowed}
    of_the_best = leaning[max(allowed, key=lambda name: scores[name].sum())]
    if abs(of_the_best) > max(_LOPSIDED, 2.5 / effective**0.5):  # a Gaussian's scatters by at most 1 / that root
        allowed = [name for name in allowed if leaning[name] / of_the_best > 0.5]
    best_allowed = max((scores[name] for name in allowed), key=np.sum)
    ties = [each for name in allowed if (each := ranked(name, best_allowed)).tied]
    chosen = min(ties, key=lambda each: (tried[each.name].size, each.name != "gaussian", -each.gain))
    return ranked(chosen.name, best), sorted((ranked(name, best) for name in tried), key=lambda each: -each.gain)


def _lopsidedness(shape: Shape) -> float:
    """From -1 to 1, by its 1% tails. Unlike the skew, no one reading decides it."""
    low, middle, high = shape.ppf(np.array([0.01, 0.5, 0.99]))
    return float((high + low - 2 * middle) / (high - low)) if high > low else 0.0


def distance(histogram: Histogram, fitted: Fitted) -> float:
    """Kolmogorov's distance at the bins' edges; with several grids, their mean by the number of readings."""
    expected = fitted.cdf(histogram.edges[1:])
    observed = histogram.total
    gaps = [np.abs(np.cumsum(observed[grid]) - observed[grid].sum() * expected[grid]).max() for grid in histogram.grids]
    return float(np.sum(gaps) / observed.sum())


def _held_out(candidate: Candidate, histogram: Histogram, start: Fitted) -> Floats:
    """Each block's log-likelihood under a fit to the folds that it is not in."""
    scores = []
    for fold in np.array_split(histogram.counts, FOLDS):
        fitted = candidate.fit(histogram.edges, histogram.total - fold.sum(0), start)
        scores.append(fold @ fitted.log_probabilities(histogram.edges))
    return np.concatenate(scores)
