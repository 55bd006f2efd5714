"""The settings that turn counts into energy, area and time."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from devices.settings import Settings

# Each of these takes the place of a circuit model, but only where it is given.
OVERRIDES = ("read_time", "dac_energy", "adc_energy", "digital_mac_energy", "digital_random_energy")
REFERENCE_NODE = 28.0


class Constants(Settings):
    """In SI units, but for the node in nanometres and a cell's area in squares of it. circuits.py has the models.

    `overrides` lists which of `OVERRIDES` were given. It fills itself, so that it lasts through a file.
    """

    read_voltage: NonNegativeFloat = 0.2
    read_time: NonNegativeFloat = 100e-9  # one pulse and its conversions
    activity: NonNegativeFloat = 0.25  # the mean of (input / its range)^2
    noise_cell_energy: NonNegativeFloat = 10e-15  # a tunable noise cell, each read
    dac_energy: NonNegativeFloat = 10e-15  # each bit of each conversion
    adc_energy: NonNegativeFloat = 5e-15  # each step of each conversion, so that a bit more doubles it
    digital_mac_energy: NonNegativeFloat = 0.5e-12  # an 8-bit multiply and add, with its weight from on-chip memory
    digital_random_energy: NonNegativeFloat = 2e-12  # one Gaussian number
    digital_mac_time: NonNegativeFloat = 1e-12  # 1,000 units at 1 GHz
    node: float = Field(default=REFERENCE_NODE, ge=3, le=350)
    supply_voltage: float = Field(default=0.9, gt=0, le=10)
    adc: Literal["sar", "ramp"] = "sar"
    columns_per_adc: int = Field(default=8, ge=1)  # the median of 22 published non-volatile chips
    pulse_time: PositiveFloat = 10e-9
    cell_area: PositiveFloat = 20.0
    word_line_capacitance: NonNegativeFloat = 1.45e-15  # of one device's gate and wire, at 28 nm
    column_bias_current: NonNegativeFloat = 50e-6  # of the amplifier that holds a column's voltage
    write_energy: NonNegativeFloat = 100e-12  # to bring one device to its target, with all its pulses
    pulse_energy: NonNegativeFloat = 10e-12  # of one write pulse to one cell, in training
    write_time: NonNegativeFloat = 10e-6  # likewise one row of a tile; tiles are written at once
    samples: int | None = Field(default=None, ge=1)  # Monte Carlo samples in a prediction
    overrides: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _note_the_overrides(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(noted := given.get("overrides", [*given]), list | tuple):
            return given
        changed = [name for name in OVERRIDES if name in given and given[name] != cls.model_fields[name].default]
        return given | {"overrides": tuple(name for name in OVERRIDES if name in noted or name in changed)}

    @field_validator("samples", mode="before")
    @classmethod
    def _auto_is_none(cls, samples: Any) -> Any:
        return None if isinstance(samples, str) and samples.strip().lower() == "auto" else samples

    def replace(self, **changes: Any) -> "Constants":
        return super().replace(**{"overrides": (*self.overrides, *changes)} | changes)
