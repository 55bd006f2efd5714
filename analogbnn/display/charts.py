"""Drawing a chart."""

import io
import itertools
import math
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from analogbnn.display.content import Chart, Drawing, ErrorMap, FloorPlan, Heatmap, Picture, Series

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_PALETTE = ("#222222", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^Dv<>"
_TILE = 0.92  # of its place in a floor plan


def png(chart: Drawing) -> bytes:
    # Labels may be the user's own text, in which a dollar sign is not the start of a formula.
    looks = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9})
    with looks, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the tables show such a name in full
        if isinstance(chart, Picture):
            height = 0.3 + 4.1 * np.shape(chart.pixels)[0] / np.shape(chart.pixels)[1]
        elif isinstance(chart, Heatmap):
            height = 1.7 + 0.24 * len(chart.rows)
        elif isinstance(chart, ErrorMap | FloorPlan):
            height = 3.1 if isinstance(chart, ErrorMap) else 4.2
        else:
            height = max(3.1, 1.3 + 0.24 * len(chart.categories))
        figure = Figure(figsize=(4.2, height), layout="constrained")
        axes = figure.add_subplot()
        axes.set_title(_short(chart.title), fontsize=10)
        if isinstance(chart, Picture):
            axes.imshow(chart.pixels, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
            axes.set_axis_off()
        elif isinstance(chart, Heatmap):
            _draw_heatmap(axes, chart)
        elif isinstance(chart, ErrorMap):
            _draw_error_map(axes, chart)
        elif isinstance(chart, FloorPlan):
            _draw_floor_plan(axes, chart)
        else:
            _draw(axes, chart)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=150)
    return image.getvalue()


def _draw(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        _draw_series(axes, series, sideways=bool(chart.categories))
    axes.set(xlabel=_short(chart.x_label), ylabel=_short(chart.y_label))
    for logarithmic, set_scale, axis in (
        (chart.log_x, axes.set_xscale, axes.xaxis),
        (chart.log_y, axes.set_yscale, axes.yaxis),
    ):
        if logarithmic:
            set_scale("log")
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    if not chart.log_x and not chart.categories:
        whole = all(np.asarray(series.x).dtype.kind == "i" for series in chart.series[:1])
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=whole, steps=[1, 2, 5, 10], min_n_ticks=1 if whole else 3))
    if chart.y_limits:
        axes.set_ylim(chart.y_limits)
    if chart.categories:
        axes.set_yticks(range(len(chart.categories)), map(_short, chart.categories))
        axes.set_ylim(len(chart.categories) - 0.5, -0.5)
    if chart.diagonal:
        ends = [min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])]
        axes.plot(ends, ends, color="#999999", linewidth=0.8, zorder=0)
        axes.set(xlim=ends, ylim=ends)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    if labelled := [line for line in axes.get_lines() if line.get_gid()]:
        names = [_short(str(line.get_gid())) for line in labelled]
        if chart.legend_below or chart.categories or len(names) > 5:
            across = min(3, max(1, 60 // (max(map(len, names)) + 8)))
            axes.figure.legend(labelled, names, loc="outside lower center", ncols=across, fontsize=8, frameon=False)
        else:
            axes.legend(labelled, names, fontsize=8, framealpha=0.6)


def _draw_heatmap(axes: Axes, chart: Heatmap) -> None:
    shares = np.asarray(chart.shares)
    axes.imshow(shares, cmap="Blues", vmin=0, aspect="auto")
    axes.set_yticks(
        range(len(chart.rows)), [label if len(label) <= 26 else f"...{label[-23:]}" for label in chart.rows]
    )
    axes.set_xticks(range(len(chart.columns)), chart.columns, rotation=35, ha="right", rotation_mode="anchor")
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.005:
            colour = "white" if share > 0.6 * shares.max() else "black"
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", fontsize=8, color=colour)


def _draw_error_map(axes: Axes, chart: ErrorMap) -> None:
    reach = float(np.quantile(np.abs(chart.values), 0.995)) or 1.0
    image = axes.imshow(chart.values, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image, label=chart.unit)
    axes.set(xlabel="column", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))


def _draw_floor_plan(axes: Axes, chart: FloorPlan) -> None:
    across = math.ceil(len(chart.tiles) ** 0.5)
    labels = dict.fromkeys(label for label, *_ in chart.tiles)
    colours = dict(zip(labels, itertools.cycle(_PALETTE[1:])))
    corners = [divmod(number, across)[::-1] for number in range(len(chart.tiles))]
    axes.add_collection(PatchCollection([Rectangle(corner, _TILE, _TILE) for corner in corners], color="#E4E4E4"))
    used = [
        Rectangle(corner, _TILE * max(columns, 0.02), _TILE * max(rows, 0.02))
        for corner, (_, rows, columns) in zip(corners, chart.tiles, strict=True)
    ]
    axes.add_collection(PatchCollection(used, facecolor=[colours[label] for label, *_ in chart.tiles]))
    axes.set(xlim=(0, across), ylim=(corners[-1][1] + 1, 0), aspect="equal")
    axes.set_axis_off()
    if len(labels) < len(_PALETTE):
        marks = [Rectangle((0, 0), 1, 1, color=colour) for colour in colours.values()]
        axes.figure.legend(
            marks, [*map(_short, labels)], loc="outside lower center", ncols=3, fontsize=8, frameon=False
        )


def _draw_series(axes: Axes, series: Series, sideways: bool) -> None:
    colour = "#888888" if series.colour is None else _PALETTE[series.colour % len(_PALETTE)]
    marker = _MARKERS[(series.colour or 0) % len(_MARKERS)]
    x, y = np.asarray(series.x, dtype=float), np.asarray(series.y, dtype=float)
    looks: dict[str, dict] = {
        "line": {"linewidth": 1.3},
        "thin": {"linewidth": 0.4},
        "dashed": {"linewidth": 1.1, "linestyle": "--"},
        "steps": {"linewidth": 1.0, "drawstyle": "steps-mid"},
        "points": {
            "linestyle": "",
            "marker": marker,
            "markersize": 2 if len(x) > 50 else 5,
            "alpha": 0.4 if len(x) > 200 else 0.8,
        },
        "markers": {"linewidth": 0.9, "marker": marker, "markersize": 3.5},
    }
    axes.plot(*((y, x) if sideways else (x, y)), color=colour, gid=series.label, **looks[series.style])
    if series.interval is not None:
        low, high = (np.asarray(end, dtype=float) for end in series.interval)
        (axes.hlines if sideways else axes.vlines)(x, low, high, color=colour, linewidth=1.2)


def _short(text: str) -> str:
    return text if len(text) <= 52 else f"{text[:24]}...{text[-25:]}"
