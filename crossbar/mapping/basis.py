"""Choosing an array's encoding: centre, balance, rotate, and which rows get copies."""

import torch

from crossbar.encoding import Encoding
from crossbar.mapping.mapping_steps import Recipe
from crossbar.mapping.problem import Problem
from crossbar.tiling import split_evenly

_MOST_GAIN = 4.0  # on an input, over the median one's: one that calibration hardly saw may be large elsewhere


def encoding_for(problem: Problem, recipe: Recipe) -> Encoding:
    x = problem.fit.x
    inputs = len(problem.mean)
    centre = problem.fit.median if recipe.centre else x.new_zeros(inputs)
    scale = x.new_ones(inputs)
    if recipe.balance:
        scale = _limited((_floored(problem.row_price) / _floored(problem.fit.mean_of((x - centre).square()))) ** 0.25)
    elif recipe.row_ranges:
        scale = _limited(1 / _floored((x - centre).abs().amax(0)))
    if recipe.rotate:
        scale = scale * (2 * torch.randint(2, (inputs,), generator=torch.Generator().manual_seed(0)) - 1)
    encoding = Encoding(centre, scale, torch.arange(inputs), recipe.rotate, recipe.column_copies, recipe.reads)
    if recipe.rows:
        weights = encoding.weights_in_basis(problem.mean)
        encoding.sources = _with_copies(weights, problem.price, recipe.rows, problem.spec.hardware.rows)
    return encoding


def inputs_by_tile(encoding: Encoding, limit: int | None) -> list[slice]:
    """All the copies of an input lie in one row of tiles."""
    tiles = split_evenly(len(encoding.sources), limit)
    return [slice(int(encoding.sources[rows.start]), int(encoding.sources[rows.stop - 1]) + 1) for rows in tiles]


def _floored(values: torch.Tensor) -> torch.Tensor:
    return values + 1e-3 * values.median() + 1e-9 * values.max() + 1e-30


def _limited(scale: torch.Tensor) -> torch.Tensor:
    return (scale / scale.median()).clamp_max(_MOST_GAIN)


def _with_copies(weights: torch.Tensor, price: torch.Tensor, rows: int, limit: int | None) -> torch.Tensor:
    """The input of each row. A column's full scale follows its largest weight, so each spare row goes to the input
    whose weights are then the largest (D'Hondt's rule), by a 4-norm over the columns."""
    tiles = split_evenly(rows, limit)
    counts = []
    for tile, part in zip(tiles, weights.tensor_split(len(tiles)), strict=True):
        largest = part.abs().amax(0).clamp_min(1e-30)
        cost = price * largest**2
        size = ((part / largest) ** 4 @ (cost / cost.sum().clamp_min(1e-30))) ** 0.25
        spare = tile.stop - tile.start - len(part)
        quotients = size[:, None] / torch.arange(1, spare + 1)
        winners = quotients.flatten().topk(spare).indices // max(spare, 1)
        counts.append(1 + winners.bincount(minlength=len(part)))
    return torch.arange(len(weights)).repeat_interleave(torch.cat(counts))
