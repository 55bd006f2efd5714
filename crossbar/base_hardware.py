"""The settings that the tiles, the converters and the non-idealities share."""

import fnmatch
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

from crossbar.circuits import Constants
from devices import Shape
from devices.cards.sections import Celsius
from devices.errors import InputError, mistakes_in
from devices.settings import Settings, plain_numbers, unknown

BY_LAYER = (
    *("rows", "columns", "dac_bits", "adc_bits", "bit_serial", "input_scaling", "unsigned_inputs"),
    *("range_percentile", "range_headroom", "mapping", "slices", "levels", "column_scaling", "std_quantile"),
    *("row_copies", "column_copies", "reads"),
)
MOST_COPIES = 64
# For these, None leaves the card's figure, which a file says as "card". So "off" is a value of its own.
OF_THE_CARD = "conductance_range", "levels", "noise_ratio", "programming_error", "noise_spread", "correlation_time"
Off = Literal["off"]


class BaseHardware(Settings):
    """The settings of tiles, converters and the mapping, and those that take the place of a card's figures.

    `Hardware` adds each non-ideality's own. docs/hardware.md describes them all. "off" switches a setting off, as
    does None unless a card has a figure for it. "auto" leaves it to the optimised mapping.
    """

    # Tiles and converters
    rows: int | None = Field(default=256, ge=1)
    columns: int | None = Field(default=256, ge=1)
    tiles: int | None = Field(default=None, ge=1)
    dac_bits: int | None = Field(default=8, ge=2, le=24)
    adc_bits: int | None = Field(default=8, ge=2, le=24)
    bit_serial: bool = False
    noise_pulse: Literal["analog", "bit-serial"] = "analog"
    input_scaling: Literal["auto", "fixed", "per-read", "per-tile"] = "auto"
    unsigned_inputs: bool | Literal["auto"] = "auto"
    range_percentile: float | None = Field(default=None, ge=50, le=100)
    range_headroom: float | None = Field(default=None, ge=0.01, le=100)
    # Mapping
    device_limits: bool = True
    mapping: Literal["differential", "offset"] = "differential"
    slices: int | None = Field(default=None, ge=1, le=16)
    column_scaling: bool = False
    std_quantile: float | None = Field(default=None, gt=0, le=1)
    energy_allowance: Annotated[float, Field(ge=1, le=1000)] | Literal["auto"] = "auto"
    row_copies: Annotated[float, Field(ge=1, le=MOST_COPIES)] | Literal["auto"] = "auto"
    column_copies: Annotated[int, Field(ge=1, le=MOST_COPIES)] | Literal["auto"] = "auto"
    reads: Annotated[int, Field(ge=1, le=MOST_COPIES)] | Literal["auto"] = "auto"
    copies: int | None = Field(default=None, ge=2, le=1000)
    # In place of the card's figures, and with or without device_limits
    conductance_range: tuple[NonNegativeFloat, float] | None = None
    levels: Annotated[int, Field(ge=2, le=2**24)] | Off | None = None
    noise_ratio: Annotated[float, Field(ge=1)] | Off | None = None
    noise_ceiling: float | None = Field(default=None, ge=1e-4, le=100)
    programming_error: Annotated[float, Field(ge=0, le=1)] | Off | None = None
    programming_shape: Shape = Shape("gaussian")
    noise_spread: Annotated[float, Field(ge=0, le=3)] | Off | None = None
    correlation_time: Annotated[float, Field(gt=0)] | Off | None = None
    # Time
    age: NonNegativeFloat | None = None
    temperature: Celsius | None = None
    drift_compensation: bool = True
    slow_noise: bool = True
    read_interval: float | None = Field(default=None, gt=0)
    prediction_time: float | None = Field(default=None, ge=1e-12)
    cost: Constants = Constants()
    layers: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(tuple(value for value in vars(self).values() if not isinstance(value, dict)))

    @model_validator(mode="before")
    @classmethod
    def _in_words(cls, given: Any) -> Any:
        return _from_words(given) if isinstance(given, dict) else given

    @field_validator("layers", mode="before")
    @classmethod
    def _by_dotted_name(cls, layers: Any) -> Any:
        return _layer_tables(layers) if isinstance(layers, dict) else layers or {}

    @field_validator("input_scaling", mode="before")
    @classmethod
    def _with_a_hyphen(cls, scaling: Any) -> Any:
        return re.sub(r"[\s_]+", "-", scaling) if isinstance(scaling, str) else scaling or "fixed"

    @field_validator("programming_shape", mode="before")
    @classmethod
    def _written_as_text(cls, shape: Any) -> Any:
        return Shape.parse(shape) if isinstance(shape, str) else shape

    @field_validator(
        *("bit_serial", "column_scaling", "device_limits", "drift_compensation", "unsigned_inputs", "slow_noise"),
        mode="before",
    )
    @classmethod
    def _off_is_false(cls, switch: Any) -> Any:
        return switch.strip().lower() if isinstance(switch, str) else False if switch is None else switch

    @field_validator("row_copies", "column_copies", "reads", "energy_allowance", mode="before")
    @classmethod
    def _off_is_one(cls, count: Any) -> Any:
        return count.strip().lower() if isinstance(count, str) else 1 if count is None else count

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.conductance_range and self.conductance_range[1] <= self.conductance_range[0]:
            raise InputError("conductance_range must run from a minimum to a larger maximum")
        if self.bit_serial and self.dac_bits is None:
            raise InputError("bit_serial needs dac_bits")
        if self.copies and (self.reads not in ("auto", 1) or self.read_interval):
            raise InputError("a prediction reads each of the `copies` once, so they go with no reads or read_interval")
        if self.copies and self.cost.samples not in (None, self.copies):
            raise InputError("a prediction takes one sample from each of the `copies`; leave out cost.samples")
        for pattern, settings in self.layers.items():
            with mistakes_in(f"layers.{pattern}"):
                if strange := [name for name in settings if name not in BY_LAYER]:
                    raise InputError(unknown("setting of a layer", strange[0], list(BY_LAYER)))
                self.replace(layers={}, **settings)
        return self

    def for_layer(self, name: str) -> Self:
        """With the settings of each entry of `layers` that names it, or a module around it. Later entries win."""
        settings: dict[str, Any] = {}
        for pattern, own in self.layers.items():
            settings |= own if names_layer(pattern, name) else {}
        return self.replace(layers={}, **settings) if self.layers else self

    @property
    def variants(self) -> list[Self]:
        """The settings of a layer that has none of its own, and of each entry of `layers`."""
        return [self.replace(layers={}, **own) for own in ({}, *self.layers.values())] if self.layers else [self]

    @property
    def scaling(self) -> str:
        """The input scaling of an array that no mapping has chosen one for."""
        return "fixed" if self.input_scaling == "auto" else self.input_scaling


def names_layer(pattern: str, name: str) -> bool:
    """In any letter case, since a file's keys are read in lower case."""
    pattern, name = (each.lower().replace("-", "_") for each in (pattern, name))
    return name == pattern or fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def _layer_tables(tables: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads [layers.block.head] as a table within a table."""
    found: dict[str, Any] = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"each layer takes a table of settings, as in layers.{prefix}NAME.{name}")
        if own := {key: value for key, value in table.items() if not isinstance(value, dict)}:
            found[f"{prefix}{name}"] = plain_numbers(_from_words(own))
        found |= _layer_tables({key: value for key, value in table.items() if key not in own}, f"{prefix}{name}.")
    return found


def is_off(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in ("off", "none")


def _from_words(settings: dict[str, Any]) -> dict[str, Any]:
    """TOML has no None."""
    if is_off(settings.get("conductance_range")):
        raise InputError('a device always has a conductance_range, so it cannot be "off"; "card" takes the card\'s')
    values = dict(settings)
    for name, value in settings.items():
        if is_off(value):
            values[name] = "off" if name in OF_THE_CARD else None
        elif name in OF_THE_CARD and isinstance(value, str) and value.strip().lower() == "card":
            values[name] = None
    return values


def in_words(settings: dict[str, Any]) -> dict[str, Any]:
    """The other way, for a file."""
    words = dict.fromkeys(OF_THE_CARD, "card") | {"samples": "auto"}
    tables = {name: in_words(value) for name, value in settings.items() if isinstance(value, dict)}
    return settings | tables | {name: words.get(name, "off") for name, value in settings.items() if value is None}
