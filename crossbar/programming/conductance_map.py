"""What an array's devices are asked to hold, and what they hold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from devices.shapes.law import Floats


@dataclass(frozen=True, eq=False)
class Targets:
    """Each weight's mean and std, as (rows, columns), in shares of its column's full scale. One wire has one gain, so
    the two have the same unit."""

    mean: Floats
    std: Floats

    @classmethod
    def without_noise(cls, mean: Floats) -> Self:
        return cls(mean, np.broadcast_to(np.zeros((), mean.dtype), mean.shape))

    @property
    def has_noise(self) -> bool:
        return bool(self.std[0, 0] or (any(self.std.strides) and self.std.any()))

    def __getitem__(self, index: object) -> "Targets":
        return Targets(self.mean[index], self.std[index])  # type: ignore[call-overload]

    def __deepcopy__(self, _: dict) -> Self:
        return self


@dataclass(frozen=True)
class ConductanceMap:
    """All in siemens.

    conductance: (slices, 2, rows, columns), G+ and then G-. Offset mapping has 1 for 2.
    noise_std: the read noise. Like `conductance` for intrinsic cells, and (rows, columns) for tunable ones.
    cell_offset: (rows, columns), the tunable cells' slow noise, which is a fixed error.
    """

    conductance: Floats
    noise_std: Floats
    cell_offset: Floats | None = None

    @classmethod
    def joined(cls, parts: list["ConductanceMap"]) -> Self:
        """Of blocks of rows."""
        return cls(**{name: np.concatenate([part.maps[name] for part in parts], axis=-2) for name in parts[0].maps})

    @property
    def maps(self) -> dict[str, Floats]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def of_rows(self, rows: slice) -> "ConductanceMap":
        return ConductanceMap(**{name: values[..., rows, :] for name, values in self.maps.items()})

    def astype(self, dtype: np.dtype | type) -> "ConductanceMap":
        return ConductanceMap(**{name: values.astype(dtype, copy=False) for name, values in self.maps.items()})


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
