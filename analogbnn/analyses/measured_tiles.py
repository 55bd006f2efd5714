"""A measured chip's tiles against their targets, and which of their errors matter to the network."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.deployment.chip_layers import NamedArray, named_arrays
from analogbnn.display.content import Chart, Drawing, ErrorMap, Panel, Series, Table
from analogbnn.display.prose import Prose
from crossbar.cell_kinds import cell_of
from crossbar.mapping.problem import MappingProblem
from crossbar.program import Calibration, Place
from crossbar.programming.conductance_map import Block, signed_sum
from crossbar.reference import target_devices
from devices.shapes.law import Floats

OFF_TARGET = "conductances off their targets"
_COLUMNS_NAMED, _MOST_READS, _TILES_DRAWN = 3, 512, 48
_MAPS_SHOWN, _MOST_POINTS, _MOST_ROWS = 4, 3000, 50


@dataclass(frozen=True)
class MeasuredTile:
    """`share` is its part of what all the tiles' errors do to the network, to first order, and `columns` are those of
    its own that do the most. `gain` is the slope of measured against target, and `scatter` the root mean square
    about that line, as a share of the conductance range."""

    name: str
    layer: str
    share: float
    columns: list[int]
    gain: float | None
    scatter: float


@dataclass(frozen=True)
class MeasuredTiles:
    """The worst first. `maps` has the first ones' target and measured G+ - G-, in siemens."""

    tiles: list[MeasuredTile]
    maps: dict[str, tuple[Floats, Floats]]


def _run(study: StudyContext) -> MeasuredTiles | None:
    if not study.outcome.is_real:
        return None
    chip = study.chip
    problems = study.bench.mapper.problems(*study.setup, study.bench.sampling)
    found: list[tuple[float, MeasuredTile, tuple[Floats, Floats]]] = []
    for named in (each for each in named_arrays(chip) if each.array.silicon.given and not each.array.is_transposed):
        array = named.array
        for number in range(array.silicon.count):
            targets = signed_sum(target_devices(array.program, array.silicon, number).conductance)
            held = signed_sum(array.silicon.devices(number).conductance)
            for name, place, _ in named.tiles:
                if name != named.tile_name(*place[:3], number) or place.bank >= len(held):
                    continue
                aim, real = (each[place.bank, place.rows, place.columns] for each in (targets, held))
                losses = _losses(named, problems[named.label][named.group], place, aim, real)
                gain = float((aim * real).sum() / (aim**2).sum()) if aim.any() else None
                scatter = float(np.sqrt(np.mean((real - (gain or 0.0) * aim) ** 2)) / array.spec.span)
                columns = np.argsort(-losses)[:_COLUMNS_NAMED].tolist()
                tile = MeasuredTile(name, named.label, 0.0, columns, gain, scatter)
                found.append((float(losses.sum()), tile, (aim, real)))
    found.sort(key=lambda each: -each[0])
    total = sum(loss for loss, *_ in found) or 1.0
    tiles = [replace(tile, share=loss / total) for loss, tile, _ in found]
    maps = {tile.name: (aim.copy(), real.copy()) for _, tile, (aim, real) in found[:_TILES_DRAWN]}
    return MeasuredTiles(tiles, maps) if found else None


def on_its_targets(chip: nn.Module) -> nn.Module:
    """The same chip, with the same noise, if its measured devices were exactly as the program asks."""
    other = copy.deepcopy(chip)
    every = named_arrays(other)
    for array in (each.array for each in every if each.array.silicon.given and not each.array.is_transposed):
        targets = [target_devices(array.program, array.silicon, number) for number in range(array.silicon.count)]
        blocks = (Block(each, each.conductance, 0, array.program.size[0]) for each in targets)
        array.silicon.take_over(
            array.silicon.with_devices([cell_of(array.spec).with_read_noise(b).devices for b in blocks])
        )
    for named in (each for each in every if each.array.silicon.given):
        named.put(named.array.on(named.array.silicon))
        named.array.load(named.array.program, Calibration.none(named.array.program))
    return other


def _losses(named: NamedArray, problem: MappingProblem, place: Place, aim: Floats, real: Floats) -> Floats:
    """Of each of a tile's columns, with the chip's own calibration."""
    program, spec = named.array.program.to(problem.mean), named.array.spec
    encoding, at = program.encoding, (place.down, place.columns)
    gains = named.array.calibration.gains[at].cpu().numpy()
    error = torch.from_numpy((real * gains - aim) * spec.banks[place.bank].gain / spec.span).to(problem.mean)
    error = error * program.full_scale[at] / encoding.column_copies
    reads = problem.fit.at_most(_MOST_READS)
    if not len(reads):
        return np.zeros(error.shape[1])
    if program.looks_up:
        rows = (reads.x == torch.arange(place.rows.start, place.rows.stop)).to(error)
    else:
        rows = encoding.rows(reads.x)[:, place.rows]
    sensitivity = problem.sensitivity.repeat_interleave(encoding.column_copies)[place.columns]
    return (problem.coherence * sensitivity * reads.mean_of((rows @ error).square())).double().numpy()


def _panels(found: MeasuredTiles, result: Outcome) -> list[Panel]:
    aims, reals = (1e6 * np.concatenate([pair[side].ravel() for pair in found.maps.values()]) for side in (0, 1))
    some = np.random.default_rng(0).permutation(len(aims))[:_MOST_POINTS]
    cells = Series("", aims[some], reals[some], "points", 1)
    against = Chart("Measured against target", "target G+ - G-, µS", "measured, µS", [cells], diagonal=True)
    maps: list[Drawing] = [
        ErrorMap(name, 1e6 * (real - aim), "measured less target, µS") for name, (aim, real) in found.maps.items()
    ]
    rows = [
        (tile.name, f"{tile.share:.0%}", ", ".join(map(str, tile.columns)), tile.gain, f"{tile.scatter:.1%}")
        for tile in found.tiles[:_MOST_ROWS]
    ]
    text = _TEMPLATE.text("panel")
    table = Table(("tile", "share of the harm", "worst columns", "gain", "scatter"), rows)
    further = [Panel("Further tiles' errors", charts=maps[_MAPS_SHOWN:], folded=True)] * (len(maps) > _MAPS_SHOWN)
    return [Panel("Measured conductances", text, [against, *maps[:_MAPS_SHOWN]], [table]), *further]


_TEMPLATE = Prose(
    """
% macro panel()
  The tiles whose errors do the most to the network come first. Columns count from 0 in each tile. The gain is the slope
  of measured against target, and the scatter about that line is a share of the conductance range. summary.json has
  every tile.
% endmacro
"""
)

MEASURED_TILES = Analysis("measured", _run, summary=lambda measured: measured.tiles, panels=_panels)
