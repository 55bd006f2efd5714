"""A recipe's loss and cost by the tile model, on held-out reads, with no array programmed."""

import math
from typing import NamedTuple

import torch

from crossbar.mapping.mapping import LastFeedbacks, Mapping, mapped
from crossbar.mapping.mapping_steps import Recipe
from crossbar.mapping.problem import Problem, Reads
from crossbar.model.tile_model import TileModel
from crossbar.read_cost import Footprint, read_cost
from crossbar.tile import Moments

_GAINS = 0.25, 4.0  # the least and the most that compensation believes a column to have


class Outcome(NamedTuple):
    """`energy` and `latency` are those of one sample of a prediction."""

    recipe: Recipe
    loss: float
    energy: float
    tiles: int
    area: float
    latency: float

    def times(self, arrays: int) -> "Outcome":
        """For that many like it, which are read at once."""
        return self._replace(
            loss=arrays * self.loss, energy=arrays * self.energy, tiles=arrays * self.tiles, area=arrays * self.area
        )


class Line(NamedTuple):
    """What a column gives is gain x what it should, plus offset."""

    gain: torch.Tensor
    offset: torch.Tensor

    @classmethod
    def through(cls, wanted: torch.Tensor, found: torch.Tensor, weight: torch.Tensor) -> "Line":
        """By least squares, on (reads, columns). A column whose outputs hardly vary has the gain 1."""
        weight = weight / weight.sum().clamp_min(1e-30)
        wanted_mean, found_mean = weight @ wanted, weight @ found
        centred = wanted - wanted_mean
        variance, covariance = weight @ centred.square(), weight @ (centred * (found - found_mean))
        varies = variance > 1e-6 * wanted_mean**2 + 1e-30
        gain = torch.where(varies, covariance / variance.clamp_min(1e-30), 1).clamp(*_GAINS)
        return cls(gain, found_mean - gain * wanted_mean)

    def undone(self, y: Moments, scale: torch.Tensor | None = None) -> Moments:
        """The offset follows what each read's inputs were divided by."""
        return y._replace(mean=y.mean - (self.offset if scale is None else self.offset * scale)).times(1 / self.gain)


def is_compensated(problem: Problem, recipe: Recipe) -> bool:
    """With column gains an array will be, which takes out each column's gain and offset."""
    return recipe.column_gains and not problem.looks_up


def judged(problem: Problem, recipe: Recipe, last: LastFeedbacks | None = None) -> Outcome:
    """Of a new chip."""
    mapping = mapped(problem, recipe, last)
    model = mapping.model(problem, problem.new_chip if is_compensated(problem, recipe) else problem.without_age)
    y = outputs_of(mapping, model, problem, problem.held_out)
    loss = problem.loss(y, problem.held_out)
    if is_compensated(problem, recipe):
        fit = problem.fit.at_most(len(problem.held_out))
        line = Line.through(fit.x @ problem.mean, outputs_of(mapping, model, problem, fit).mean, fit.weight)
        loss = min(loss, problem.loss(line.undone(y), problem.held_out))
    if problem.backward_price is not None and problem.backward_power is not None:
        loss += float(
            problem.backward_price @ (model.weights.aimed.mean - problem.mean).square() @ problem.backward_power
        )
    cost = read_cost(_footprint(mapping, model, problem), model.path.spec.hardware)
    return Outcome(
        recipe=recipe,
        loss=loss if math.isfinite(loss) else math.inf,
        energy=problem.reads_an_example * cost.energy,
        tiles=cost.tiles,
        area=sum(cost.areas.values()),
        latency=problem.reads_an_example * cost.pulses * cost.read_time / (problem.spec.hardware.copies or 1),
    )


def outputs_of(mapping: Mapping, model: TileModel, problem: Problem, reads: Reads) -> Moments:
    rows = mapping.encoding.rows(reads.x)
    return decoded(model(rows), mapping, model, problem, rows)


def decoded(y: Moments, mapping: Mapping, model: TileModel, problem: Problem, rows: torch.Tensor) -> Moments:
    """From what the model's columns give for those rows' inputs, to the layer's outputs."""
    of_circuit = (
        (y.fixed - model.of_cells_alone(rows).fixed).clamp_min(0) if mapping.encoding.column_copies > 1 else 0.0
    )
    y = mapping.encoding.output_moments(y, of_circuit)
    return y._replace(mean=y.mean + mapping.encoding.centre @ problem.mean)


def _footprint(mapping: Mapping, model: TileModel, problem: Problem) -> Footprint:
    """Of the whole layer."""
    recipe, (rows, tried) = mapping.recipe, mapping.targets.mean.shape
    columns = problem.all_outputs * recipe.column_copies
    totals = model.weights.totals * columns / tried
    if problem.looks_up:
        rows, totals = problem.all_inputs, totals * problem.all_inputs / rows
    gains = columns if model.path.has_column_gains else problem.all_outputs * recipe.centre
    if recipe.column_gains:
        gains = columns * (1 if problem.looks_up else len(model.path.row_tiles))
    serial = tuple(model.weights.serial)
    unsigned = model.path.dac.unsigned
    copies = problem.spec.hardware.copies or 1
    return Footprint(
        (rows, columns), serial, totals, unsigned, gains, mapping.encoding, problem.looks_up, copies=copies
    )
