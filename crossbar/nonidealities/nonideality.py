"""What every non-ideality says of itself. Each hook leaves the signal as it is, unless a subclass needs it."""

from abc import abstractmethod
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch

from crossbar.base_hardware import BaseHardware
from crossbar.programming.conductance_map import Block
from crossbar.programming.spec import Spec
from crossbar.tile import Moments, Tile
from devices import Device
from devices.settings import Settings
from devices.shapes.law import Floats


class Timing(Enum):
    DESIGN = "the same on every chip"
    CHIP = "fixed for a chip"
    READ = "fresh at each read"


class Setup(NamedTuple):
    device: Device
    hardware: Any  # a Hardware, which is made from these classes

    def with_hardware(self, **changes: Any) -> "Setup":
        return Setup(self.device, self.hardware.replace(**changes))


class Quantity(NamedTuple):
    """A row of `solve`'s sheet. `ladder` runs from the best value to the worst, in steps that about double the error's
    variance. The search starts at `usual`."""

    name: str
    unit: str
    ladder: tuple[float, ...]
    usual: float

    @property
    def more_is_better(self) -> bool:
        return self.ladder[0] > self.ladder[-1]


def ladder(best: float, worst: float, ratio: float = 2**0.5) -> tuple[float, ...]:
    steps = round(abs(np.log(worst / best) / np.log(ratio)))
    return tuple(float(f"{each:.3g}") for each in np.geomspace(best, worst, steps + 1))


def quartered_tiles(hardware: BaseHardware) -> dict[str, Any]:
    return {name: max((getattr(hardware, name) or 512) // 2, 1) for name in ("rows", "columns")}


class NonIdeality(Settings):
    """Its fields are settings of `Hardware`, and None switches each off.

    Each `on_` hook draws it for a chip or a read. The `expected_` hook beside it is its bias and variance, for the tile
    model.
    """

    name: ClassVar[str]  # in summaries
    term: ClassVar[str]  # in a textbook
    remedy: ClassVar[str]
    timing: ClassVar[Timing]
    # What else switches it off: shared settings, and fields of the card, as `section` or `section.field`.
    shared_off: ClassVar[dict[str, Any]] = {}
    card_off: ClassVar[dict[str, Any]] = {}
    quantity: ClassVar[Quantity | None] = None

    of_the_card: ClassVar[bool] = False  # without a quantity, `solve`'s sheet then tries it as it is
    is_modelled: ClassVar[bool] = True  # whether it shows in the outputs' means and variances at all
    adds_noise: ClassVar[bool] = False  # so that two reads of silent cells differ
    is_measurable: ClassVar[bool] = False  # as a gain and an offset for each column, which compensation takes out
    limits_stds: ClassVar[bool] = False  # that a cell can be given
    needs_ranges: ClassVar[bool] = False  # and so calibration inputs
    needs_whole_tiles: ClassVar[bool] = False  # when an array is programmed in parts
    shows_on_writing: ClassVar[bool] = False  # so that write-verify can make up for it
    seen_by_training: ClassVar[bool] = False
    within_adc: ClassVar[bool] = False  # and so after the currents that set its range
    in_aihwkit: ClassVar[bool] = True  # whether an exported tile can have it

    @classmethod
    def of(cls, hardware: BaseHardware) -> Self:
        return cls(**{name: getattr(hardware, name) for name in cls.model_fields})

    @classmethod
    def hardware_off(cls) -> dict[str, Any]:
        return dict.fromkeys(cls.model_fields) | cls.shared_off

    @classmethod
    def acts_on_reads(cls) -> bool:
        hooks = "on_inputs", "on_pulses", "on_currents"
        return any(getattr(cls, hook) is not getattr(NonIdeality, hook) for hook in hooks)

    @classmethod
    def changes_devices(cls) -> bool:
        """In the tile model."""
        return cls.expected_devices is not NonIdeality.expected_devices

    @abstractmethod
    def is_active(self, spec: Spec) -> bool: ...

    def check(self, spec: Spec, tile_size: tuple[int, int] = (1, 1)) -> None:
        """Refuse what it cannot simulate."""

    def has_known_bias(self, spec: Spec) -> bool:
        """Whether it moves the weights in a way that is known before a chip is programmed."""
        return False

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        return block

    def on_stored(self, conductance: Floats, passed: Floats, spec: Spec) -> tuple[Floats, Floats]:
        """Between the devices as they are stored and the tiles' edges: the conductances, and the factors on the
        noise."""
        return conductance, passed

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        return block

    def on_inputs(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        return x

    def expected_inputs(self, x: torch.Tensor, tile: Tile) -> torch.Tensor:
        return x

    def on_pulses(self, drive: torch.Tensor, tile: Tile) -> torch.Tensor:
        """The tile model calls it too, so it must pass gradients, and draw nothing."""
        return drive

    def on_currents(self, y: torch.Tensor, tile: Tile) -> torch.Tensor:
        """It may change y in place."""
        return y

    def expected_currents(self, y: Moments, tile: Tile) -> Moments:
        return y

    def eased(self, spec: Spec) -> dict[str, Any]:
        """Settings of the circuit that lessen it, where more copies are not the way."""
        return {}

    def share_of_devices(self, spec: Spec) -> float:
        """That carry its error. The rarer it is, the more chips differ."""
        return 1.0

    def amount(self, spec: Spec) -> float | None:
        """Of its `quantity`, in that setup. None where neither the card nor the hardware says."""
        return None

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        """An otherwise ideal `setup` with that much of it, in the form that it has in `spec`."""
        return setup
