"""Panels about one chip's own silicon: what was measured on it, and how it ages."""

from collections.abc import Callable

import numpy as np

from analogbnn.report.content import LOG_AXIS_NOTE, Chart, Drawing, ErrorMap, Panel, Series, Table, on_log_axis
from analogbnn.report.figures import roughly
from analogbnn.report.labels import main_score, score_name, show_score
from analogbnn.studies.lifetime import Lifetime, State
from analogbnn.studies.measured_tiles import MeasuredTiles
from analogbnn.studies.results import Study

_MAPS_SHOWN, _MOST_POINTS, _MOST_ROWS = 4, 3000, 50
_UNITS = {"year": 365.25 * 86400, "day": 86400, "hour": 3600, "minute": 60, "second": 1}


def measured_panels(found: MeasuredTiles) -> list[Panel]:
    aims, reals = (1e6 * np.concatenate([pair[side].ravel() for pair in found.maps.values()]) for side in (0, 1))
    some = np.random.default_rng(0).permutation(len(aims))[:_MOST_POINTS]
    cells = Series("", aims[some], reals[some], "points", 1)
    against = Chart("Measured against target", "target G+ - G-, µS", "measured, µS", [cells], diagonal=True)
    maps: list[Drawing] = [
        ErrorMap(name, 1e6 * (real - aim), "measured less target, µS") for name, (aim, real) in found.maps.items()
    ]
    rows = [
        (tile.name, f"{tile.share:.0%}", ", ".join(map(str, tile.columns)), tile.gain, f"{tile.scatter:.1%}")
        for tile in found.tiles[:_MOST_ROWS]
    ]
    text = (
        "The tiles whose errors do the most to the network come first. Columns count from 0 in each tile. The gain is "
        "the slope of measured against target, and the scatter about that line is a share of the conductance range. "
        "summary.json has every tile."
    )
    table = Table(("tile", "share of the harm", "worst columns", "gain", "scatter"), rows)
    further = [Panel("Further tiles' errors", charts=maps[_MAPS_SHOWN:], folded=True)] * (len(maps) > _MAPS_SHOWN)
    return [Panel("Measured conductances", text, [against, *maps[:_MAPS_SHOWN]], [table]), *further]


def about_the_lifetime(found: Lifetime) -> str:
    within = f"a distance of {roughly(found.allowed)}"
    parts = []
    if found.recalibrations:
        parts.append(f"To stay within {within}, recalibrate it before {', '.join(map(_age, found.recalibrations))}.")
    if found.worn_out is not None:
        parts.append(f"By {_age(found.worn_out)}, recalibration no longer keeps it within {within}; program it again.")
    return " ".join(parts) or f"It stays within {within} for {_age(found.ages[-1].age)}, with no recalibration."


def lifetime_panel(result: Study, found: Lifetime) -> Panel:
    margin, key = result.analog.comparison.outputs.margin, main_score(result.software.scores)
    level = result.leading[0]
    ages = [max(row.age, 1.0) for row in found.ages]
    sides = {
        "as it was calibrated": [row.as_it_was for row in found.ages],
        "recalibrated at that age": [row.recalibrated for row in found.ages],
    }

    def chart(title: str, value: Callable[[State], float], line: tuple[str, float], log_y: bool) -> Chart:
        series = [
            Series(name, ages, [*map(value, own)], "markers", k) for k, (name, own) in enumerate(sides.items(), 1)
        ]
        series.append(Series(line[0], ages, [line[1]] * len(ages), "dashed"))
        return Chart(title, "seconds since programming", "", series, log_x=True, log_y=log_y, legend_below=True)

    def cell(state: State) -> str:
        score = f"; {score_name(key, result.task)} {show_score(key, state.scores[key])}" if key else ""
        return f"{state.verdicts[level]}, {roughly(state.distance)}{score}"

    charts = [chart("Distance on the outputs", lambda s: on_log_axis(s.distance, margin), ("margin", margin), True)]
    if key:
        software = "software", result.software.scores[key]
        charts.append(chart(score_name(key, result.task), lambda state: state.scores[key], software, False))
    rows = [(_age(row.age), cell(row.as_it_was), cell(row.recalibrated)) for row in found.ages]
    text = f"The same silicon at each age. {about_the_lifetime(found)} Only these ages were tried. {LOG_AXIS_NOTE}"
    return Panel("Lifetime", text, charts, [Table(("age", *sides), rows)])


def _age(seconds: float) -> str:
    unit = next((name for name, length in _UNITS.items() if seconds >= 0.995 * length), "second")
    count = f"{seconds / _UNITS[unit]:.3g}"
    return f"{count} {unit}{'s' * (count != '1')}"
