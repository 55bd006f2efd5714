"""The conductances of an array's devices, and the digital gains that turn them into weights."""

from dataclasses import dataclass, replace

import numpy as np

from devices.shapes.law import Floats

BY_ROW = ("conductance", "device_std", "cell_std", "cell_offset")


@dataclass(frozen=True)
class Targets:
    """What a mapping asks programming for. `mean` and `std` are (rows, columns), and go to their nearest levels.

    For each column, `largest` is the mean that takes the whole conductance range, and `ceiling` the std of a tunable
    cell's loudest level.
    """

    mean: Floats
    std: Floats
    largest: Floats
    ceiling: Floats

    def of_columns(self, columns: slice) -> "Targets":
        return Targets(self.mean[:, columns], self.std[:, columns], self.largest[columns], self.ceiling[columns])


@dataclass(frozen=True)
class ConductanceMap:
    """A weight is the sum over slices of `gain * trim * (G+ - G-)`, less `offset`; offset mapping has no G-.

    conductance: (slices, 2 or 1, rows, columns), in siemens.
    gain: (slices, columns), weight per siemens.
    offset: (columns,), in weight units, taken off digitally.
    trim: (slices, rows of tiles, columns), the drift compensation.
    device_std: like conductance; each device's read noise. For intrinsic cells only.
    cell_std: (rows, columns), in siemens, and noise_gain: (columns,); the tunable noise cells.
    cell_offset: like cell_std; their slow noise, which is a fixed error.
    """

    conductance: Floats
    gain: Floats
    offset: Floats
    trim: Floats
    device_std: Floats | None = None
    cell_std: Floats | None = None
    noise_gain: Floats | None = None
    cell_offset: Floats | None = None

    @property
    def noise_std(self) -> Floats:
        """Of whichever devices make the read noise."""
        std = self.cell_std if self.device_std is None else self.device_std
        assert std is not None
        return std

    @property
    def totals(self) -> Floats:
        """The number of devices, how many noise cells are on, and the sum of the conductances."""
        noise = np.empty(0) if self.cell_std is None else self.cell_std
        return np.array([self.conductance.size + noise.size, np.count_nonzero(noise), self.conductance.sum()])

    def of_noise_cells(self, siemens: Floats | None) -> Floats:
        """`cell_std` or `cell_offset`, in weight units. It is 0 where there is none."""
        if siemens is None or self.noise_gain is None:
            return np.zeros(self.conductance.shape[2:])
        return siemens * self.noise_gain

    def with_noise_std(self, std: Floats) -> "ConductanceMap":
        return replace(self, cell_std=std) if self.device_std is None else replace(self, device_std=std)

    def weight_gains(self, row_tiles: list[slice]) -> Floats:
        """Weight per siemens, as (slices, rows, columns)."""
        return np.repeat(self.trim, [tile.stop - tile.start for tile in row_tiles], axis=1) * self.gain[:, None]

    def part(self, rows: slice, tiles: slice) -> "ConductanceMap":
        cut = {name: values[..., rows, :] for name in BY_ROW if (values := getattr(self, name)) is not None}
        return replace(self, trim=self.trim[:, tiles], **cut)


@dataclass(frozen=True)
class Block:
    """Some rows of an array, from `first_row` of its `array_rows`, while they are programmed.

    `target` is each device's target conductance. `below_floor` and `above_ceiling` count the weights whose std is
    outside the device's range, and `clipped_at_zero` counts devices.

    In the tile model the conductances are means over chips, with that `variance`. Each std is then a root mean square,
    and so is `cell_offset`.
    """

    devices: ConductanceMap
    target: Floats
    first_row: int
    array_rows: int
    stuck: np.ndarray | np.bool = np.False_
    variance: Floats | float = 0.0
    stuck_share: tuple[float, float, float] = (0.0, 0.0, 0.0)  # with their conductance's mean and variance
    below_floor: int = 0
    above_ceiling: int = 0
    clipped_at_zero: int = 0

    def with_devices(self, **changes: Floats | None) -> "Block":
        return replace(self, devices=replace(self.devices, **changes))  # type: ignore[arg-type]


def signed_sum(conductance: Floats) -> Floats:
    """G+ - G- of (..., 2 or 1, rows, columns)."""
    return conductance[..., 0, :, :] - conductance[..., 1:, :, :].sum(-3)
