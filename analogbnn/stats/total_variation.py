"""The total variation between two networks' mean probabilities, which has no unbiased estimate, and so three."""

import numpy as np

from analogbnn.stats.tally import Terms

VARIATION_MARGIN = 0.01
_LEAST_WEIGHT = 1e-3


def variation_terms(reference: np.ndarray, other: np.ndarray, again: np.ndarray) -> Terms:
    """From probabilities of (inputs, samples, tokens, classes). With d the difference of the true means:

    `upper` is the samples' own total variation, which their noise can only raise. `lower` takes each sign of d from one
    half of the samples, and its size from the other, which noise can only lower. `chi square` is sum d^2 / w, unbiased,
    and `weight` is sum w, so that by Cauchy and Schwarz the total variation is at most sqrt(chi square x weight) / 2.
    """
    samples = reference.shape[1]
    difference = other.mean(1) - reference.mean(1)
    first, second = (other[:, half::2].mean(1) - reference[:, half::2].mean(1) for half in (0, 1))
    squares = difference**2 - (reference.var(1, ddof=1) + other.var(1, ddof=1)) / samples
    weights = again.std(1) + _LEAST_WEIGHT / again.shape[3]
    by_class = {
        "upper": np.abs(difference) / 2,
        "lower": (np.sign(first) * second + np.sign(second) * first) / 4,
        "chi square": squares / weights,
        "weight": weights,
    }
    return {name: values.sum(2).mean(1, keepdims=True) for name, values in by_class.items()}
