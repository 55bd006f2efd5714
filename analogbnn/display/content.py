"""What a report shows, as plain data. prose.py fills in its sentences, and charts.py and page.html draw it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

Style = Literal["line", "thin", "dashed", "points", "markers", "steps"]
Tone = Literal["good", "bad", "open"]
TONES: dict[str, Tone] = {"equivalent": "good", "different": "bad", "inconclusive": "open"}
LOG_AXIS_NOTE = "On the log axis, no distance is drawn lower than a fiftieth of the margin."


@dataclass(frozen=True)
class Series:
    """`colour` indexes the palette, so that one network keeps its colour across charts; None is grey."""

    label: str
    x: ArrayLike
    y: ArrayLike
    style: Style = "line"
    colour: int | None = None
    interval: tuple[ArrayLike, ArrayLike] | None = None


@dataclass(frozen=True)
class Chart:
    """With `categories`, a series' x values are positions in that list, and run down the chart."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    diagonal: bool = False
    y_limits: tuple[float, float] | None = None
    categories: Sequence[str] = ()
    legend_below: bool = False


@dataclass(frozen=True)
class Picture:
    """A grey image, with 0 as white and 1 as black."""

    title: str
    pixels: ArrayLike


@dataclass(frozen=True)
class Heatmap:
    """`shares` is (rows, columns), and each cell shows its own as a percentage."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    shares: ArrayLike


@dataclass(frozen=True)
class ErrorMap:
    """`values` is (rows, columns), in `unit`. Blue is too low, and red too high."""

    title: str
    values: ArrayLike
    unit: str


@dataclass(frozen=True)
class FloorPlan:
    """Each tile is its layer's label, and the shares of a whole tile's rows and columns that it uses."""

    title: str
    tiles: Sequence[tuple[str, float, float]]


Drawing = Chart | Picture | Heatmap | ErrorMap | FloorPlan


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Panel:
    """`points` is a list under the text. A `folded` panel is rarely needed, and stands closed at the page's end."""

    title: str
    text: str = ""
    charts: Sequence[Drawing] = ()
    tables: Sequence[Table] = ()
    points: Sequence[str] = ()
    folded: bool = False


@dataclass(frozen=True)
class Highlight:
    """A verdict or a figure, in large type."""

    label: str
    value: str
    note: str = ""
    tone: Tone | None = None


@dataclass(frozen=True)
class NextStep:
    """A `call` of analogbnn with these `arguments`, beside the last call's own if it `keeps_arguments`. A path among
    them is in the report's folder, and None leaves a command's option out. A command sets `command_line`."""

    purpose: str
    call: str
    arguments: Mapping[str, object]
    keeps_arguments: bool = True
    command_line: str | None = None

    @property
    def code(self) -> str:
        given = (
            f"hardware=hardware.replace(copies={value})"
            if key == "copies"
            else f"{key}={str(value) if isinstance(value, Path) else value!r}"
            for key, value in self.arguments.items()
            if value is not None
        )
        return self.command_line or f"analogbnn.{self.call}({', '.join(['...', *given])})"


@dataclass(frozen=True, kw_only=True)
class Page:
    """All but the `panels` is the first screen, which the terminal shows too. `warnings` are what the reader must know
    before using the result, and `lead` is the finding in a sentence or two."""

    title: str
    headline: str
    tone: Tone
    highlights: Sequence[Highlight] = ()
    table: Table | None = None
    warnings: Sequence[str] = ()
    lead: Sequence[str] = ()
    next_step: NextStep | None = None
    picture: Drawing | None = None
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Report:
    """`files` holds the content of the data files, by name; None removes one. `table` is for the terminal, in place of
    the page's."""

    page: Page
    summary: dict[str, Any]
    files: Mapping[str, bytes | None]
    table: Table | None = None


def listed(title: str, points: Sequence[str]) -> list[Panel]:
    """A panel of those points, if there are any."""
    return [Panel(title, points=points)] if points else []


def on_log_axis(distance: float | None, margin: float) -> float:
    """Distances run over decades. Those that cannot be told from 0 stand at a fiftieth of the margin."""
    return math.nan if distance is None or distance == math.inf else max(distance, margin / 50)
