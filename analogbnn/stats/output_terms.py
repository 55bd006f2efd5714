"""What the checks on the outputs take from each input's samples. Those are (inputs, samples, coordinates)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from analogbnn.stats.divergences import energy_distances
from analogbnn.stats.tally import Terms, padded_sum

ROUNDING = 1e-5  # of a sum's terms: what float32 sums in another order can differ by
MOST_CORRELATED = 128
_MASK_BELOW, _LOWEST_HALF = -1e4, -65504
# As shares of what is typical: the least spread that an error is set against, the spread below which an output of no
# known unit is nearly constant, and the noise below which an output counts as deterministic.
_LEAST_SPREAD, _NEARLY_CONSTANT, _NEGLIGIBLE_NOISE = 0.25, 0.02, 0.02
_MOST_ALIKE = 10  # the factor between the sizes of outputs that may have one unit
_LAST_BITS_OF_A_CONSTANT = 64  # so that an error of four of them is within the margin
_LARGEST = 1e12  # of one output's relative squared error, so that its powers stay finite


@dataclass(frozen=True)
class Scales:
    """Of each coordinate of the reference, over all inputs, with masked values left out.

    `noise` is the root mean square of its standard deviation over samples, `spread` the standard deviation of its mean
    over inputs, and `size` the root mean square of that mean. `resolution` is the noise that counts as none.
    """

    noise: np.ndarray
    spread: np.ndarray
    size: np.ndarray
    resolution: np.ndarray

    @property
    def varies(self) -> np.ndarray:
        return self.noise > self.resolution

    def with_typical(self, spread: np.ndarray | float) -> "Scales":
        """An output that hardly varies between inputs is judged against a share of that `spread`."""
        return replace(self, spread=np.maximum(self.spread, _LEAST_SPREAD * spread))

    def in_one_unit(self) -> "Scales":
        """For outputs that are alike, such as logits, where all of them say what is typical."""
        used = self.size > 0
        if not used.any():
            return self
        noise, spread = (np.sqrt(np.mean(each[used] ** 2)) for each in (self.noise, self.spread))
        return replace(self, resolution=np.maximum(self.resolution, _NEGLIGIBLE_NOISE * noise)).with_typical(spread)

    def in_unknown_units(self) -> "Scales":
        """An output may be small for its unit alone. So only those that are nearly constant for their own size are
        judged against that size, and against no more than the other outputs' spread. One that is far larger than they
        are has an offset, or another unit, and keeps its own spread."""
        constant = self.spread < _NEARLY_CONSTANT * self.size
        if constant.all() or not constant.any():
            return self
        of_others = np.median(self.spread[~constant])
        is_alike = constant & (self.size < _MOST_ALIKE * np.median(self.size[~constant]))
        typical = min(np.median(self.size[constant]), of_others)
        return self.with_typical(is_alike * np.minimum(typical, self.size / _NEARLY_CONSTANT))

    @classmethod
    def of(cls, blocks: Iterable[tuple[np.ndarray, np.ndarray]], last_bit: float, is_stochastic: bool) -> "Scales":
        """From two independent sets of the reference's samples. `last_bit` is a share of an output's size."""
        sums = np.zeros((4, 0))
        origin = np.zeros(0)  # sums are about the first input's outputs, so that an offset takes none of their digits
        for first, second in blocks:
            both = np.concatenate([first, second], axis=1)
            mean, variance = both.mean(1, dtype=float), both.var(1, dtype=float)
            counted = ~(is_mask(mean) & (variance == 0))
            origin = np.concatenate([origin, (mean * counted)[0, len(origin) :]])
            mean, variance = (mean - origin[: mean.shape[1]]) * counted, variance * counted
            sums = padded_sum(sums, np.stack([counted.sum(0), mean.sum(0), (mean**2).sum(0), variance.sum(0)]))
        mean, square, variance = sums[1:] / sums[0].clip(1)
        spread = np.sqrt((square - mean**2).clip(0))
        size = np.hypot(origin + mean, spread)
        # An offset adds no more than its last bits to a sum's rounding. Without noise, all variation is rounding.
        resolution = last_bit / 2 * size + ROUNDING * (spread if is_stochastic else size)
        if sums[0].max() < 2:  # a single input shows no spread
            spread = size
        return cls(np.sqrt(variance), _with_constants(spread, size, last_bit), size, resolution)


def _with_constants(spread: np.ndarray, size: np.ndarray, last_bit: float) -> np.ndarray:
    """An output that no input moves is judged against the others' spread, or its own size if that is less. If none
    moves, only rounding counts as no error."""
    moves = spread > last_bit * size
    if not moves.any():
        return np.where(size > 0, _LAST_BITS_OF_A_CONSTANT * last_bit * size, 1.0)
    of_others = np.median(spread[moves])
    return np.where(moves, spread, np.where(size > 0, np.minimum(size, of_others), of_others))


def is_mask(values: np.ndarray) -> np.ndarray:
    """Whether each is a number that masks are filled with: large, negative and round. An output in a small unit is
    large too."""
    found = values <= _MASK_BELOW
    sizes = -values[found].astype(float)
    unit = 10 ** np.floor(np.log10(sizes) - 1)
    two_digits = (sizes / unit).round() * unit
    in_single = two_digits.clip(max=np.finfo(np.float32).max).astype(np.float32)
    is_round = np.isclose(sizes, two_digits, rtol=1e-15, atol=0) | (sizes == in_single)
    found[found] = is_round | (np.log2(sizes) % 1 == 0) | (sizes == -_LOWEST_HALF)
    return found


def output_terms(
    scales: Scales, reference: np.ndarray, other: np.ndarray, again: np.ndarray, further: np.ndarray | None = None
) -> Terms:
    """`again` is the reference with another seed. Only the energy distance takes its `further` samples: the other terms
    are unbiased because both sides have as many. Outputs that are one constant on both sides are left out of the
    average, so that masks and dead units do not dilute it."""
    width = reference.shape[2]
    varies = scales.varies[:width]
    spread = scales.spread[:width]
    resolution = scales.resolution[:width]
    x, y, z = (each.astype(float) for each in (reference, other, again))
    extent = np.maximum(x.max(1), y.max(1)) - np.minimum(x.min(1), y.min(1))
    live = extent > np.where(varies, resolution / 10, 0)
    distances = np.zeros(live.shape)
    if not varies.all():
        fixed = ~varies
        distances[:, fixed] = _relative_squared_errors(x[..., fixed], y[..., fixed], z[..., fixed], spread[fixed])
        live |= ~varies & ~is_mask(x[:, 0])
    terms: Terms = {}
    if varies.any():
        x, y, z = (each[..., varies] for each in (x, y, z))
        every_x = x if further is None else np.concatenate([x, further[..., varies]], axis=1)
        distances[:, varies] = energy_distances(every_x, y) * live[:, varies]
        terms = (
            _variance(x, y, live[:, varies]) | _excursions(x, y, z, scales.noise[:width][varies]) | _correlations(x, y)
        )
    return {"average": _mean_of(distances, live), "worst output": distances} | terms


def _relative_squared_errors(x: np.ndarray, y: np.ndarray, z: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """For a deterministic reference: the mean squared error, less its own, over the variance between inputs."""
    exact = x.mean(1, keepdims=True)
    return ((((y - exact) ** 2).mean(1) - ((z - exact) ** 2).mean(1)) / spread**2).clip(-_LARGEST, _LARGEST)


def _variance(x: np.ndarray, y: np.ndarray, live: np.ndarray) -> Terms:
    """(var Y - var X) / (var Y + var X), which is bounded, and has mean 0 for equal distributions of any shape."""
    ours, theirs = x.var(1), y.var(1)
    return {"variance": _mean_of((theirs - ours) / (theirs + ours).clip(1e-300), live)}


def _excursions(x: np.ndarray, y: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Terms:
    """On each side, how far the furthest sample lies from its median, in the reference's standard deviations."""
    scale = np.maximum(z.std(1), noise)
    furthest = [(np.abs(each - np.median(each, 1, keepdims=True)).max(1) / scale).max(1) for each in (x, y)]
    return {"blow-ups": np.stack(furthest, axis=1)}


def _correlations(x: np.ndarray, y: np.ndarray) -> Terms:
    """Each pair's difference in correlation; and its unbiased mean square, a product over two halves of the samples.

    Of many outputs, an evenly spaced choice stands for all.
    """
    if x.shape[2] < 2 or x.shape[1] < 4:
        return {}
    chosen = np.unique(np.linspace(0, x.shape[2] - 1, MOST_CORRELATED).round().astype(int))
    pairs = np.tril_indices(len(chosen), -1)

    def correlations(samples: np.ndarray) -> np.ndarray:
        centred = samples - samples[:, :1]
        centred -= centred.mean(1, keepdims=True)
        unit = (centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)).astype(np.float32)
        return (unit.mT @ unit)[:, *pairs]

    first, second = (correlations(y[:, half::2, chosen]) - correlations(x[:, half::2, chosen]) for half in (0, 1))
    return {"correlation": _mean_of(first * second, (first != 0) | (second != 0)), "worst pair": (first + second) / 2}


def _mean_of(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return (values * counted).sum(1, keepdims=True) / counted.sum(1, keepdims=True).clip(1)
