"""Drawing an error for each device of a block, and what such errors do on average."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from crossbar.engines.draws import draws
from crossbar.programming.conductance_map import Block
from devices import Shape
from devices.shapes.law import Floats

_QUANTILES = 2048


def draw_per_device(shape: Shape, block: Block, like: Floats, key: int) -> Floats:
    """A draw for each device of (..., rows, columns). It goes by the device's place in the whole array."""
    rows, columns = like.shape[-2:]
    planes = [draws(shape, rows, columns, key, first).numpy() for first in _first_rows(block, like)]
    return np.stack(planes).reshape(like.shape)


def uniform_per_device(block: Block, like: Floats, key: int) -> Floats:
    """As `draw_per_device`, on [0, 1) and in double precision, for rare faults."""
    streams = (np.random.PCG64(key).advance(first * like.shape[-1]) for first in _first_rows(block, like))
    return np.stack([np.random.Generator(stream).random(like.shape[-2:]) for stream in streams]).reshape(like.shape)


def _first_rows(block: Block, like: Floats) -> range:
    """Of each plane of the block, with the array's planes laid end to end."""
    return range(block.first_row, math.prod(like.shape[:-2]) * block.array_rows, block.array_rows)


def with_conductance(block: Block, conductance: Floats) -> Block:
    """No conductance is negative. Clipping biases the mean, so it is counted."""
    devices = replace(block.devices, conductance=conductance.clip(0))
    return replace(block, devices=devices, clipped_at_zero=block.clipped_at_zero + int((conductance < 0).sum()))


def with_expected_error(block: Block, shape: Shape, bias: Floats | float, std: Floats) -> Block:
    """For the tile model: the moments of max(0, G + bias + std e)."""
    mean, variance = rectified_moments(shape, block.devices.conductance + bias, std)
    return replace(block.with_devices(conductance=mean), variance=block.variance + variance)


def with_a_share_at(block: Block, share: float, mean: Floats | float, variance: Floats | float = 0.0) -> Block:
    """For the tile model: that share of the devices has those moments in place of its own."""
    gap = mean - block.devices.conductance
    mixed = (1 - share) * block.variance + share * variance + share * (1 - share) * gap**2
    return replace(block.with_devices(conductance=block.devices.conductance + share * gap), variance=mixed)


def rectified_moments(shape: Shape, mean: Floats, std: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of max(0, mean + std e)."""
    scores, added_mean, kept_variance = _rectified_by_score(shape)
    score = mean / np.maximum(std, 1e-300)
    return mean.clip(0) + std * np.interp(score, scores, added_mean), std**2 * np.interp(score, scores, kept_variance)


@lru_cache(maxsize=16)
def _rectified_by_score(shape: Shape) -> tuple[Floats, Floats, Floats]:
    """For z + e: what rectifying adds to max(z, 0), and the variance. Both are summed over the side that is cut off, so
    that the quantiles' thin tails lose none of the rest."""
    scores = np.linspace(-8, 8, 129)
    values = scores[:, None] + shape.ppf((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    beyond_zero = (-np.sign(scores + 1e-9)[:, None] * values).clip(0)
    added, squares = beyond_zero.mean(1), (beyond_zero**2).mean(1)
    variance = np.where(scores >= 0, 1 - squares - 2 * scores * added, squares) - added**2
    return scores, added, variance.clip(0)
