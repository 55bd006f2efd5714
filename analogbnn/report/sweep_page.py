"""The report of a sweep."""

import math
from collections import defaultdict
from typing import Any

from analogbnn.display.content import (
    Chart,
    NextStep,
    Page,
    Panel,
    Report,
    Series,
    Table,
    listed,
    on_log_axis,
)
from analogbnn.display.cost_panel import ENERGY_NOTE
from analogbnn.display.figures import show, show_distance
from analogbnn.display.labels import LEVELS, score_name, show_score
from analogbnn.display.prose import Prose
from analogbnn.report.device_panel import origin_caution
from analogbnn.report.result_folder import csv_file
from analogbnn.serialising import versions
from analogbnn.stats.divergences import MARGIN
from analogbnn.studies.grids.grid import is_number
from analogbnn.studies.grids.sweep import Sweep
from crossbar.engines import ENGINES

_MOST_CURVES, _MOST_PRINTED, _MOST_ANSWERS = 7, 12, 3


def report(result: Sweep) -> Report:
    table = _table(result, result.rows[:_MOST_PRINTED], full=False)
    if more := len(result.rows[_MOST_PRINTED:]):
        table = Table(table.header, [*table.rows, [f"and {more} more"]])
    return Report(_page(result), result.summary, {"results.csv": csv_file(result.rows)}, table)


def _page(result: Sweep) -> Page:
    grid, rows = result.grid, result.rows
    good = sum(row.get(grid.find.verdict if grid.find else "verdict") == "equivalent" for row in rows)
    origins = [f"{name}: {text}" for name, card in grid.cards.items() for text in origin_caution(card)]
    engines = map(str, grid.axes.get("engine", [grid.fixed.get("engine")]))
    has_gaussian_engine = any(name in ENGINES and not ENGINES[name].draws_shape for name in engines)
    charts = [
        chart for axis in grid.axes if sum(map(is_number, grid.axes[axis])) > 1 for chart in _charts(result, axis)
    ]
    stated = [(name, show(value)) for name, value in (grid.fixed | versions("torch")).items()]
    panels = [
        *([Panel("Along each axis", _TEMPLATE.text("curves"), charts[1:])] if charts[1:] else []),
        *listed("Assumptions", origins),
        Panel("Every point", "results.csv has every score and cost too.", tables=[_table(result, rows, full=True)]),
        Panel("Fixed settings", tables=[Table(("", ""), stated)], folded=True),
    ]
    same: dict[str, object] = {name: str(grid.fixed[name]) for name in ("model", "data") if grid.fixed.get(name)}
    same["device"] = [*grid.cards] if len(grid.cards) > 1 else next(iter(grid.cards))
    return Page(
        title=f"A sweep of {', '.join(map(short, grid.axes)) or 'one point'}",
        headline=_TEMPLATE.text("headline", result, good),
        tone="good" if good == len(rows) else "open",
        warnings=[*result.warnings, *_TEMPLATE.paragraphs("warnings", result, has_gaussian_engine)],
        lead=_TEMPLATE.paragraphs("lead", result, good),
        next_step=NextStep("search all of the circuit's settings at once.", "solve", same, keeps_arguments=False),
        picture=charts[0] if charts else None,
        panels=panels,
    )


def place(row: dict[str, Any], axes: dict[str, list]) -> str:
    return ", ".join(f"{short(name)} = {show(row[name])}" for name in axes if name in row)


def short(name: str) -> str:
    return name.removeprefix("hardware.").removeprefix("card.")


def _table(result: Sweep, rows: list[dict[str, Any]], full: bool) -> Table:
    metrics = dict.fromkeys(
        key.removesuffix("_change_low") for row in rows for key in row if key.endswith("_change_low")
    )
    more = ["accuracy", "mae", "nll", *metrics, *(["software_nll", "effective_samples", "error"] if full else [])]
    more = [name for name in more if any(row.get(name) is not None for row in rows)]

    def cells(row: dict[str, Any]) -> list[object]:
        ends = (row["low"], row["high"]) if full and not row["error"] else ()
        distance = None if row["error"] else show_distance(row["distance"], *ends)
        verdicts = row.get("verdict", "failed"), distance, row.get("predictive_verdict")
        return [*(row[name] for name in result.grid.axes), *verdicts, *(show_score(key, row.get(key)) for key in more)]

    header = [*map(short, result.grid.axes), "outputs", "distance", "predictive", *map(score_name, more)]
    return Table(header, [cells(row) for row in rows])


def _charts(result: Sweep, axis: str) -> list[Chart]:
    others = [name for name in result.grid.axes if name != axis]
    curves = defaultdict(list)
    for row in sorted(
        (row for row in result.rows if is_number(row[axis]) and not row["error"]), key=lambda row: row[axis]
    ):
        curves[", ".join(show(row[name]) for name in others)].append(row)
    distances, scores = [], []
    values = [value for value in result.grid.axes[axis] if is_number(value) and math.isfinite(value)]
    for colour, (label, rows) in enumerate(list(curves.items())[:_MOST_CURVES]):
        x = [row[axis] for row in rows]
        value, low, high = ([on_log_axis(row[end], MARGIN) for row in rows] for end in ("distance", "low", "high"))
        distances.append(Series(label, x, value, "markers", colour, (low, high)))
        if "nll" in rows[0]:
            scores.append(Series(label, x, [row["nll"] for row in rows], "markers", colour))
    distances.append(Series("margin", [min(values), max(values)], [MARGIN] * 2, "dashed"))
    wide = min(values) > 0 and max(values) > 20 * min(values)
    by = f", by {', '.join(map(short, others))}" if others else ""
    charts = [Chart(f"Distance{by}", short(axis), "distance on the outputs", distances, log_x=wide, log_y=True)]
    if scores:
        charts.append(Chart(f"NLL{by}", short(axis), "NLL on the chip", scores, log_x=wide))
    return charts


_TEMPLATE = Prose.beside(
    __file__, place, short, ENERGY_NOTE=ENERGY_NOTE, LEVELS=LEVELS, MOST_ANSWERS=_MOST_ANSWERS, MOST_CURVES=_MOST_CURVES
)
