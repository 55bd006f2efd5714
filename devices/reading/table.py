"""What every format is read into, and the choices that a user can make about it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from devices.cards.sections import Celsius
from devices.errors import InputError
from devices.reading.names import Heading, plain, read_heading, without_unit
from devices.settings import Settings
from devices.shapes.law import Floats

MAX_BYTES = 2 << 30
MAX_CELLS = 60_000_000
NO_TEXT = -1
_MOST_LISTED = 20


class Layout(Settings):
    """How to read a file. A column is given by its name or its number, from 1; what is not given is worked out."""

    value: tuple[str, ...] = ()
    state: str | None = None
    cell: str | None = None
    time: str | None = None
    counts: str | None = None
    unit: str | None = None
    read_voltage: float | None = None
    interval: float | None = Field(default=None, gt=0)
    rows: bool = False
    skip_columns: int | None = Field(default=None, ge=0)
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    kind: str = "read-noise"
    # One for each file
    targets: tuple[str, ...] = ()
    age: tuple[NonNegativeFloat, ...] = ()
    temperature: tuple[Celsius, ...] = ()
    # For readings in volts
    bias_current: float | None = None
    series_resistance: PositiveFloat | None = None
    across: Literal["cell", "resistor"] | None = None
    gain: float | None = None

    @field_validator("kind")
    @classmethod
    def _in_lower_case(cls, kind: str) -> str:
        return kind.strip().lower()

    @model_validator(mode="after")
    def _one_circuit(self) -> Self:
        if 0 in (self.bias_current, self.gain) or abs(self.bias_current or 0) > 1:
            raise InputError("`bias_current` is in amperes, as 10e-6, and neither it nor `gain` can be 0")
        if self.bias_current and self.series_resistance:
            raise InputError("a cell has a `bias_current` or a `series_resistance`, not both")
        if bool(self.series_resistance) != bool(self.across):
            raise InputError(
                "`series_resistance` goes with `across=cell` or `across=resistor`, where the volts were read"
            )
        if self.has_circuit and not (self.bias_current or self.read_voltage):
            raise InputError("`series_resistance` and `gain` need `read_voltage`, the voltage that is applied")
        return self

    @property
    def has_circuit(self) -> bool:
        return bool(self.bias_current or self.series_resistance or self.gain)


@dataclass(frozen=True, eq=False)
class Table:
    """`values` is (rows, columns), with NaN where there is no number.

    `codes`, if there is any text, indexes `texts` for each cell. A cell with both was a number with a unit: the value
    is in SI, and the text is the unit's symbol. `names` and `units` are by column, counted from 0.
    """

    part: str  # the sheet or group; empty if the file has one table
    values: Floats
    names: dict[int, str] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)
    codes: np.ndarray | None = None
    texts: list[str] = field(default_factory=list)
    lines: np.ndarray | None = None
    interval: float | None = None
    simulated: bool = False  # the file says so itself
    blocks: tuple[int, ...] = ()  # the lines at which an instrument began a new run

    def heading(self, column: int) -> Heading:
        return read_heading(self.names.get(column, ""), self.units.get(column, ""))

    def label(self, column: int) -> str:
        return f"{column + 1} {self.names[column][:60]!r}" if self.names.get(column) else str(column + 1)

    def listed(self, columns: list[int] | range) -> str:
        more = len(columns) - _MOST_LISTED
        return ", ".join(map(self.label, columns[:_MOST_LISTED])) + (f" and {more} more" if more > 0 else "")

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def starts_among(self, rows: np.ndarray) -> np.ndarray:
        """The places in those rows at which a new block begins."""
        if not self.blocks or self.lines is None:
            return np.empty(0, int)
        return np.flatnonzero(np.diff(np.searchsorted(self.blocks, self.lines[rows]))) + 1

    def find(self, wanted: str) -> int:
        """The column with this number, or else this name."""
        width = self.values.shape[1]
        if wanted.strip().isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        for form in (str.strip, plain, lambda name: plain(without_unit(name))):
            found = [k for k, name in self.names.items() if k < width and form(wanted) and form(name) == form(wanted)]
            if len(found) > 1:
                raise InputError(f"{wanted!r} could be column {self.listed(found)}; give its number")
            if found:
                return found[0]
        raise MissingColumnError(f"there is no column {wanted!r}; counted from 1 they are {self.listed(range(width))}")

    @cached_property
    def words(self) -> np.ndarray:
        """Which cells hold text and no number."""
        return np.zeros(self.values.shape, bool) if self.codes is None else (self.codes >= 0) & np.isnan(self.values)

    @cached_property
    def numeric(self) -> np.ndarray:
        """Which columns hold mostly numbers."""
        return (~np.isnan(self.values)).sum(0) > self.words.sum(0)

    def text(self, row: int, column: int) -> str:
        code = NO_TEXT if self.codes is None else self.codes[row, column]
        word = self.texts[code] if code >= 0 else ""
        value = self.values[row, column]
        return word if np.isnan(value) else f"{value:.12g} {word}".strip()


class MissingColumnError(InputError):
    pass


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"it holds more than the limit of {MAX_CELLS:,} values; split it, or keep fewer columns")


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES >> 30} GiB, unpacked; split it")
