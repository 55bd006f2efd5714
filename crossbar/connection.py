"""Real tiles in the place of simulated ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from crossbar.converters import largest_code
from crossbar.program import Place, Program
from crossbar.reference import dac_top
from crossbar.silicon import Silicon
from crossbar.tile import Tile
from devices.errors import InputError

ReadRealTile = Callable[[str, np.ndarray], object]


@dataclass(frozen=True)
class RealTiles:
    """A readout's connection. `names` has those that are real, by their place's numbers and their copy's."""

    program: Program
    silicon: Silicon
    names: dict[tuple[int, int, int, int], str]
    read: ReadRealTile

    def __call__(self, tile: Tile, drive: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """`drive` holds the rows' voltages, or the numbers of the rows that look-ups drive."""
        for place in (each for each in self.program.places if each.bank == tile.bank):
            if not (name := self.names.get((*place[:3], self.silicon.present % self.silicon.count))):
                continue
            if isinstance(tile.number, int) and tile.number == place.down:
                codes = drive * (dac_top(self.program, place.bank) / tile.voltage)
                y[:, place.columns] = self._currents(name, place, codes).to(y)
            elif not isinstance(tile.number, int) and (own := tile.number == place.down).any():
                codes = torch.nn.functional.one_hot(drive[own] - place.rows.start, place.rows.stop - place.rows.start)
                y[own, place.columns] = self._currents(name, place, codes.double()).to(y)
        return y

    def _currents(self, name: str, place: Place, codes: torch.Tensor) -> torch.Tensor:
        try:
            answer = self.read(name, as_codes(codes, self.program.dac.bits))
        except Exception as error:
            raise InputError(f"`read` failed for tile {name}, with {type(error).__name__}: {error}") from error
        found = np.asarray(answer)
        size = len(codes), place.columns.stop - place.columns.start
        if found.shape != size or found.dtype.kind not in "iuf":
            got = f"{found.dtype} of shape {found.shape}" if found.ndim else type(answer).__name__
            raise InputError(
                f"`read` gave tile {name} {got}; its ADC codes are numbers of shape (reads, columns), {size}"
            )
        found = found.astype(float)
        if not np.isfinite(found).all():
            raise InputError(f"`read` gave tile {name} NaN or infinite codes")
        if (bits := self.program.adc.bits) and np.abs(found).max() > largest_code(bits) + 1:  # as two's complement has
            raise InputError(
                f"`read` gave tile {name} codes from {found.min():g} to {found.max():g}; those of its {bits}-bit ADCs "
                f"are signed, from {-largest_code(bits)} to {largest_code(bits)}"
            )
        return torch.from_numpy(found * self.program.adc_steps[place[:3]])


def as_codes(values: torch.Tensor, bits: int | None) -> np.ndarray:
    """Whole numbers, unless the converter is off."""
    return (values.round().int() if bits else values.double()).cpu().numpy()


def has_tile(read: ReadRealTile, name: str, place: Place, bits: int | None) -> bool:
    """By one read of zeros. Any other failure shows again, and is reported, when the tile is used."""
    try:
        return read(name, as_codes(torch.zeros(1, place.rows.stop - place.rows.start), bits)) is not None
    except Exception as error:
        return not (isinstance(error, KeyError) and error.args == (name,))
