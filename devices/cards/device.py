"""The card itself."""

from os import PathLike
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from devices.cards.pulses import Pulses
from devices.cards.sections import (
    Conductance,
    Correlation,
    NoiseRange,
    Nonlinearity,
    PowerLaw,
    Programming,
    ReadNoise,
    Relaxation,
    Section,
)
from devices.cards.spectrum import Spectrum
from devices.errors import InputError
from devices.files import as_path, write_whole
from devices.settings import Extended
from devices.shapes.shape import Shape

VERSION = 4


class Device(Extended):
    """A device card. A section that is None sets no limit.

    A `tunable` weight is a pair for the mean, and a separate cell for the noise. In an `intrinsic` one the pair's own
    devices are noisy, by an amount that follows their conductance.
    """

    newer = ("spectrum", "nonlinearity", "pulses")

    format: Literal["analogbnn-device"] = "analogbnn-device"
    version: Literal[1, 2, 3, 4] = 2
    name: str
    description: str = ""
    kind: Literal["tunable", "intrinsic"] = "tunable"
    read_noise: ReadNoise | None = None
    conductance: Conductance | None = None
    noise_range: NoiseRange | None = None
    programming: Programming | None = None
    drift: PowerLaw | Relaxation | None = Field(default=None, discriminator="model")
    correlation: Correlation | None = None
    spectrum: Spectrum | None = None
    nonlinearity: Nonlinearity | None = None
    pulses: Pulses | None = None

    @model_validator(mode="before")
    @classmethod
    def _model_of_the_drift(cls, given: Any) -> Any:
        """It follows from the drift's fields."""
        if isinstance(given, dict) and isinstance(drift := given.get("drift"), dict):
            model = str(drift.get("model", "relaxation" if "ages" in drift else "power-law"))
            return given | {"drift": drift | {"model": model.strip().lower().replace("_", "-").replace(" ", "-")}}
        return given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "intrinsic" and not (self.conductance and self.read_noise and self.read_noise.std):
            raise InputError("an intrinsic card needs conductance and read_noise.std")
        if self.kind == "intrinsic" and self.noise_range:
            raise InputError("noise_range belongs to tunable cards; an intrinsic one has no separate noise cell")
        if (self.programming or self.pulses) and not self.conductance:
            raise InputError(f"{'programming' if self.programming else 'pulses'} needs a conductance range")
        if self.uses_newer or any(part.uses_newer for part in self.sections.values()):
            self.__dict__["version"] = max(self.version, 2)
        if self.programming and self.programming.failures and self.programming.failures.uses_newer:
            self.__dict__["version"] = max(self.version, 3)
        is_uneven, is_signed = self.conductance and self.conductance.positions, getattr(self.drift, "signed", False)
        if self.pulses or is_uneven or is_signed or (self.programming and self.programming.basis != "writes"):
            self.__dict__["version"] = 4
        return self

    @property
    def shape(self) -> Shape:
        """The shape of the read noise."""
        if self.read_noise is None:
            raise InputError(f"the card {self.name!r} has no read noise; fit some onto it, with `card`")
        return self.read_noise.shape

    @property
    def sections(self) -> dict[str, Section]:
        return {name: value for name, value in self if isinstance(value, Section)}

    @property
    def origins(self) -> set[str]:
        shape_origin = self.programming and self.programming.shape_origin
        return {section.origin for section in self.sections.values()} | ({shape_origin} if shape_origin else set())

    def save(self, path: str | PathLike[str]) -> None:
        write_whole({as_path(path): card_file(self)})


def card_file(device: Device) -> bytes:
    return f"{device.model_dump_json(indent=2, exclude_none=True)}\n".encode()
