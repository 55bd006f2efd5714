"""How alike the consecutive samples of one prediction are, when reads are correlated."""

import numpy as np

from analogbnn.stats.tally import Terms


def correlation_terms(means: np.ndarray, variances: np.ndarray, samples: int) -> Terms:
    """The mean correlation between two samples of a prediction: the intraclass correlation of an analysis of variance.

    The arguments are the outputs' means and variances within independent predictions of that many samples, as
    (inputs, predictions, coordinates).
    """
    within = variances.mean(1)
    between = (means - means[:, :1]).var(1, ddof=1) - within / samples
    total = (between + within).mean(0)
    varies = total > 0
    shares = between[:, varies] / total[varies]
    return {"correlated reads": shares.sum(1, keepdims=True) / max(varies.sum(), 1)}


def correlation_margin(samples: int) -> float:
    """Within it, a prediction has 3/4 of the variance, and its samples are worth half of their number."""
    return min(1 / 4, 1 / (samples - 1))


def effective_samples(correlation: float, samples: int) -> float:
    """The variance of one sample over the variance of a prediction's mean."""
    return samples / (1 + (samples - 1) * min(max(correlation, 0.0), 1.0))
