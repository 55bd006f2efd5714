"""What an array is made of, and what it clipped."""

from dataclasses import dataclass

from crossbar.array import Array
from crossbar.cells import Cells
from crossbar.engines.engine import EngineUse
from crossbar.transposed import Transposed


@dataclass(frozen=True)
class Usage:
    """Counts of parts and of weights, and the shares of the conversions so far that clipped.

    `tiles` counts the blocks that the matrix is split into; `cells` counts every device, noise cells included. Both are
    of all programmed copies.
    A transposed read has none of its own. `engine` and the next three are those of `EngineUse`. `rows` and `columns`
    count copies too, and each input vector takes `reads` reads.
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


def usage(array: Array) -> Usage:
    readout = array.readout
    copies = array.spec.hardware.copies or 1
    cells = 0 if isinstance(array, Transposed) else copies * int(array.store.totals[0])
    tiles = copies * len(readout.row_tiles) * len(readout.column_tiles) if cells else 0
    below, above, at_zero = array.unreached.tolist()
    clipped = readout.dac.clipped_share, readout.adc.clipped_share
    return Usage(
        *(array.inputs, array.outputs, tiles, cells, below, above, at_zero, *clipped),
        **_engine_use(array)._asdict(),
        rows=array.size[0],
        columns=array.size[1],
        reads=array.encoding.reads if array.encoding else 1,
        input_scaling=readout.hardware.scaling,
    )


def _engine_use(array: Array) -> EngineUse:
    """Of the first bank that has noise. An embedding's read is a single term, which no Gaussian stands for."""
    for cells, engine in zip(array.cells, array.readout.engines, strict=True):
        if not cells.kept(Cells.are_silent, slice(None)):
            return EngineUse("exact") if array.readout.rows_looked_up and engine.draws_shape else engine.use
    return EngineUse("noiseless")
