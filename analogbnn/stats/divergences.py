"""How far apart two sets of samples are: by the energy distance, by total variation, and in their far tails."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from analogbnn.stats.tally import Terms, Verdict
from devices.shapes.characteristic import TAIL

MARGIN = 0.005  # about a shift of 0.1 standard deviations, or 14% in spread
FEW_SAMPLES = 32
_LEAST_SCALE = 0.02  # of the pooled standard deviation, so that two different constants lie at a finite distance
VARIATION_MARGIN = 0.01
_LEAST_WEIGHT = 1e-3
TAIL_MARGIN = 0.1
FEWEST_POOLED = 100_000


def energy_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The unbiased (2 E|X - Y| - E|X - X'| - E|Y - Y'|), over `distance_scale`.

    x and y are (inputs, samples, coordinates); the result is (inputs, coordinates).
    """
    first = x[:, :1].astype(float)
    n = x.shape[1]
    m = y.shape[1]
    x, y = (np.ascontiguousarray((each - first).mT) for each in (x, y))  # about one sample, a constant is exactly 0
    within_x, within_y = _pair_sum(x), _pair_sum(y)
    across = _pair_sum(np.concatenate([x, y], axis=2)) - within_x - within_y
    energy = 2 * (across / (n * m) - within_x / (n * (n - 1)) - within_y / (m * (m - 1)))
    scale = distance_scale((x.var(2, ddof=1) + y.var(2, ddof=1)) / 2, x.mean(2) - y.mean(2), min(n, m))
    return energy / np.where(scale > 0, scale, 1.0)


def distance_scale(within: np.ndarray, shift: np.ndarray, samples: int) -> np.ndarray:
    """sqrt((var X + var Y) / 2), from that mean variance and the difference of the means.

    Dividing by it biases a distance by about 0.56 / samples^2. So with few samples the scale is the standard deviation
    of both sets together. That is the same for any split of them, which leaves no bias between equal distributions.
    """
    pooled = np.sqrt((2 * (samples - 1) * within + samples * shift**2 / 2) / (2 * samples - 1))
    return pooled if samples < FEW_SAMPLES else np.maximum(np.sqrt(within), _LEAST_SCALE * pooled)


def _pair_sum(x: np.ndarray) -> np.ndarray:
    """The sum of |x_i - x_j| over i < j of the last axis, by sorting."""
    return np.sort(x) @ (2.0 * np.arange(x.shape[-1]) + 1 - x.shape[-1])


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


def tail_shifts(reference: np.ndarray, other: np.ndarray, again: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the 0.1% and the 99.9% quantile move outwards, as shares of the reference's, and their standard errors.

    All are (inputs, samples, coordinates). Both sides are standardised by the moments of `again`, an independent run of
    the reference, and pooled. A quantile nearer than a Gaussian's 3.09 counts as that far.
    """
    mean, std = again.mean(1, keepdims=True), again.std(1, keepdims=True)
    varies = np.broadcast_to(std > 1e-7 * np.abs(mean), reference.shape)
    if (pooled := int(varies.sum())) < FEWEST_POOLED:
        return np.zeros(2), np.full(2, np.nan)
    levels = np.add.outer(np.sqrt(TAIL * (1 - TAIL) / pooled) * np.array([-2, 0, 2]), [TAIL, 1 - TAIL])
    (below, ours, above), (under, theirs, over) = (
        np.quantile((side - mean)[varies] / np.broadcast_to(std, side.shape)[varies], levels)
        for side in (reference, other)
    )
    scale = np.maximum(np.abs(ours), -special.ndtri(TAIL))
    return (theirs - ours) * [-1, 1] / scale, np.hypot(above - below, over - under) / 4 / scale


def tail_verdict(intervals: Sequence[tuple[float, float]]) -> Verdict:
    if all(low > -TAIL_MARGIN and high < TAIL_MARGIN for low, high in intervals):
        return "equivalent"
    return "different" if any(low > TAIL_MARGIN or high < -TAIL_MARGIN for low, high in intervals) else "inconclusive"
