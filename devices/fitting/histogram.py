"""Standardised readings, counted in bins at the instrument's resolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from devices.shapes.law import Floats

COARSE = 0.05  # steps above this many standard deviations get bins of their own
_BINS = 128
_SAMPLE = 200_000
_MOST_GRIDS = 16


@dataclass(frozen=True)
class Sample:
    """Readings with mean 0 and variance 1, in order, and the instrument's step in those units (0 if not seen)."""

    values: Floats
    step: float = 0.0


@dataclass(frozen=True)
class Histogram:
    """`counts` is (blocks, bins). Bin k is (edges[k], edges[k + 1]).

    Several grids may follow each other in `edges`. The bin between two of them runs backwards, and is empty.
    """

    edges: Floats
    counts: Floats

    @property
    def total(self) -> Floats:
        return self.counts.sum(0)

    @property
    def grids(self) -> list[slice]:
        """The bins of each grid."""
        seams = [-1, *np.flatnonzero(np.diff(self.edges) < 0), len(self.edges) - 1]
        return [slice(seams[k] + 1, seams[k + 1]) for k in range(len(seams) - 1)]


def resolution(values: Floats) -> float:
    """The step between the values that an instrument gives; 0 if readings seldom repeat."""
    sample = values[:: max(1, len(values) // _SAMPLE)]
    distinct, counts = np.unique(sample, return_counts=True)
    if not 1 < len(distinct) <= len(sample) / 3:
        return 0.0
    gaps = np.diff(distinct)
    weights = np.minimum(counts[1:], counts[:-1])
    return float(np.quantile(gaps, 0.5, weights=weights, method="inverted_cdf"))


def count(samples: Sequence[Sample], blocks: int, rng: np.random.Generator) -> Histogram:
    """Block b holds the b-th stretch of every sample.

    A coarsely quantised sample has a bin for each step. The others share bins, and are spread evenly within their
    steps, so that steps and bins do not beat against each other.
    """
    grids = [_own_grid(sample) for sample in samples]
    own = [k for k, grid in enumerate(grids) if grid is not None][:_MOST_GRIDS]
    groups = [(grids[k], [samples[k].values]) for k in own]
    if shared := [spread_within_steps(sample, rng) for k, sample in enumerate(samples) if k not in own]:
        groups.append((_shared_grid(shared), shared))
    edges, counts = [], []
    for grid, members in groups:
        assert grid is not None
        table = np.zeros((blocks, len(grid)))
        for values in members:
            for block, part in enumerate(np.array_split(values, blocks)):
                table[block] += np.bincount(np.searchsorted(grid[1:-1], part), minlength=len(grid))
        edges.append(grid)
        counts.append(table)
    return Histogram(np.concatenate(edges), np.concatenate(counts, axis=1)[:, :-1])


def spread_within_steps(sample: Sample, rng: np.random.Generator) -> Floats:
    return sample.values + sample.step * (rng.random(len(sample.values)) - 0.5) if sample.step else sample.values


def _own_grid(sample: Sample) -> Floats | None:
    if sample.step < COARSE:
        return None
    levels = np.unique(sample.values.round(7))
    gaps = np.diff(levels)
    if len(levels) > 8 * _BINS or (gaps < sample.step / 4).any():  # not one grid: several cells, say
        return None
    reach = np.where(gaps < 1.5 * sample.step, gaps, sample.step) / 2
    ends = [levels[0] - sample.step / 2, levels[-1] + sample.step / 2]
    return np.unique(np.concatenate([levels[:-1] + reach, levels[1:] - reach, ends]).round(7) if len(gaps) else ends)


def _shared_grid(samples: Sequence[Floats]) -> Floats:
    """Bins of equal mass, which resolve the peak, merged with bins of equal width, which resolve the tails."""
    stride = max(1, sum(map(len, samples)) // _SAMPLE)
    pooled = np.concatenate([values[::stride] for values in samples])
    low = min(values.min() for values in samples)
    high = max(values.max() for values in samples)
    # Edges at the readings' own quantiles would give a held-out reading a bin cut to fit it, so bins stay well filled.
    masses = np.linspace(0, 1, int(np.clip(len(pooled) // 20, 2, _BINS)) + 1)[1:-1]
    return np.unique(
        np.concatenate([np.quantile(pooled, masses), np.linspace(low - 0.01, high + 0.01, _BINS)]).round(7)
    )
