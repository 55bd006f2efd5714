"""The report of a stress test."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path

from analogbnn.display.content import (
    LOG_AXIS_NOTE,
    Chart,
    NextStep,
    Page,
    Panel,
    Report,
    Series,
    Table,
    Tone,
    on_log_axis,
)
from analogbnn.display.figures import show, show_distance
from analogbnn.display.prose import Prose
from analogbnn.report.result_folder import csv_file
from analogbnn.serialising import versions
from analogbnn.stats.divergences import FEWEST_POOLED, MARGIN, TAIL_MARGIN
from analogbnn.studies.grids.stress import Row, StressTest
from devices import Shape

_TEMPLATE = Prose.beside(__file__, FEWEST_POOLED=FEWEST_POOLED, MARGIN=MARGIN, TAIL_MARGIN=TAIL_MARGIN)


def report(result: StressTest) -> Report:
    files = {"results.csv": csv_file([asdict(row) for row in result.rows])}
    return Report(_page(result), result.summary, files)


def _page(result: StressTest) -> Page:
    rows, settings = result.rows, result.settings
    cases = {
        "all": len(rows),
        "equivalent": sum(row.verdict == row.tail_verdict == "equivalent" for row in rows),
        "bulk": sum(row.verdict == "different" for row in rows),
        "tails": sum(row.tail_verdict == "different" for row in rows),
        "unclear": sum("inconclusive" in (row.verdict, row.tail_verdict) for row in rows),
    }
    charts = _charts(rows) if result.safe_widths else []
    target = Shape(settings["networks"]["target"]["family"], tuple(settings["networks"]["target"]["parameters"]))
    stated = [
        (name, show(value))
        for name, value in (
            settings["networks"] | {"target": target, "first seed": settings["seed"]} | versions("torch")
        ).items()
    ]
    panels = [
        Panel("Against width", LOG_AXIS_NOTE, charts[1:]) if charts else None,
        Panel("Every case", _TEMPLATE.text("cases"), tables=[_table(rows)]),
        Panel("Settings", tables=[Table(("", ""), stated)], folded=True),
    ]
    step = NextStep(
        "try the shapes under a real network.",
        "stress",
        {"model": "digits", "width": None, "depth": None, "full": False, "seeds": None, "out": Path("digits")},
    )
    if model := settings["networks"]["model"]:
        data = settings["networks"]["data"]
        step = NextStep(
            "add a device's limits and the circuit.", "study", {"model": model, "data": data and str(data)}, False
        )
    tone: Tone = "good" if cases["equivalent"] == len(rows) else "bad" if cases["bulk"] or cases["tails"] else "open"
    title = f"Noise shapes under {settings['networks']['model'] or 'small networks'}"
    return Page(
        title=title,
        headline=_TEMPLATE.text("headline", cases),
        tone=tone,
        table=_short_table(result),
        warnings=_TEMPLATE.paragraphs("warnings", result),
        lead=_TEMPLATE.paragraphs("lead", result),
        next_step=step,
        picture=charts[0] if charts else None,
        panels=[*filter(None, panels)],
    )


def _short_table(result: StressTest) -> Table:
    if not result.safe_widths:
        return _table(result.rows, short=True)
    never = f"none to {max(result.settings['widths'])}"
    rows = dict[str, list[object]]()
    depths = dict.fromkeys(each["depth"] for each in result.safe_widths)
    for each in result.safe_widths:
        rows.setdefault(each["shape"], [each["shape"]]).extend(each[part] or never for part in ("bulk", "tails"))
    header = ["equivalent from width", *(f"{part}, depth {depth}" for depth in depths for part in ("bulk", "tails"))]
    return Table(header, [*rows.values()])


def _table(rows: list[Row], short: bool = False) -> Table:
    def cells(row: Row) -> list[object]:
        shift = (
            None if row.tail_shift is None else f"{row.tail_shift:z.0%} ({row.tail_low:z.0%} to {row.tail_high:z.0%})"
        )
        found: list[object] = [
            row.shape,
            row.verdict,
            show_distance(row.distance, row.low, row.high),
            row.tail_verdict,
            shift,
        ]
        return (
            found if short else [row.depth, row.width, round(row.effective_fan_in, 1), *found, show_distance(row.floor)]
        )

    header = ["shape", "bulk", "distance", "tails", "tail shift"]
    return Table(
        header if short else ["depth", "width", "effective fan-in", *header, "floor"], [cells(row) for row in rows]
    )


def _charts(rows: list[Row]) -> list[Chart]:
    shapes, charts = list(dict.fromkeys(row.shape for row in rows)), []
    for depth in dict.fromkeys(row.depth for row in rows):
        bulk, tails = [], []
        for colour, shape in enumerate(shapes):
            own = [row for row in rows if (row.shape, row.depth) == (shape, depth)]
            widths = [row.width or 0 for row in own]
            value, low, high = (
                [on_log_axis(getattr(row, end), MARGIN) for row in own] for end in ("distance", "low", "high")
            )
            bulk.append(Series(shape, widths, value, "markers", colour, (low, high)))
            value, low, high = (
                [math.nan if row.tail_shift is None else 100 * getattr(row, end) for row in own]
                for end in ("tail_shift", "tail_low", "tail_high")
            )
            tails.append(Series(shape, widths, value, "markers", colour, (low, high)))
        ends = [min(row.width or 0 for row in rows), max(row.width or 0 for row in rows)]
        bulk.append(Series("margin", ends, [MARGIN] * 2, "dashed"))
        tails += [
            Series(label, ends, [side * 100 * TAIL_MARGIN] * 2, "dashed") for label, side in (("margin", 1), ("", -1))
        ]
        chart = partial(Chart, log_x=True, legend_below=True)
        charts.append(chart(f"Bulk, depth {depth}", "width", "distance", bulk, log_y=True))
        charts.append(chart(f"Tails, depth {depth}", "width", "shift of a 0.1% quantile (%)", tails))
    return charts
