"""What an array is made of, and what it clipped."""

from dataclasses import dataclass

from crossbar.array import Array
from crossbar.cells import Cells
from crossbar.engines.engine import EngineUse
from crossbar.read_cost import Footprint


@dataclass(frozen=True)
class Usage:
    """Counts of parts and of weights, and the shares of the conversions so far that clipped.

    `tiles` and `cells` are those of all slices and programmed copies, noise cells included. A transposed read has none
    of its own. `engine` and the next three are those of `EngineUse`. `rows` and `columns` count spares too, and each
    input vector takes `reads` reads.
    """

    inputs: int
    outputs: int
    tiles: int
    cells: int
    stds_below_floor: int
    stds_above_ceiling: int
    conductances_clipped_at_zero: int
    dac_clipped: float | None
    adc_clipped: float | None
    engine: str
    least_fan_in: int | None
    exact_share: float | None
    bound: float | None
    rows: int
    columns: int
    reads: int
    input_scaling: str


def footprint(array: Array) -> Footprint:
    return Footprint.of(array.program, array.is_transposed)


def usage(array: Array) -> Usage:
    program, parts = array.program, footprint(array)
    tiles, cells = parts.tiles(program.spec.hardware), parts.cells
    below, above, at_zero = array.silicon.unreached
    clipped = program.dac.clipped_share, program.adc.clipped_share
    return Usage(
        *(array.inputs, array.outputs, tiles, cells, below, above, at_zero, *clipped),
        **_engine_use(array)._asdict(),
        rows=program.size[0],
        columns=program.size[1],
        reads=program.encoding.reads,
        input_scaling=program.spec.hardware.scaling,
    )


def _engine_use(array: Array) -> EngineUse:
    """Of the first bank that has noise. An embedding's read is a single term, which no Gaussian stands for."""
    for cells, engine in zip(array.cells, array.readout.engines, strict=True):
        if not cells.kept(Cells.are_silent):
            return EngineUse("exact") if array.program.looks_up and engine.draws_shape else engine.use
    return EngineUse("noiseless")
