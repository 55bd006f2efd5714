"""The energy distance between two sets of samples, for each input and coordinate."""

import numpy as np

MARGIN = 0.005  # about a shift of 0.1 standard deviations, or 14% in spread
FEW_SAMPLES = 32
_LEAST_SCALE = 0.02  # of the pooled standard deviation, so that two different constants lie at a finite distance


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
