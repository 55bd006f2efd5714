"""One chip against time, with and without recalibration."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.deployment.after_programming import aged, recalibrated
from analogbnn.display.content import Chart, Panel, Series, Table, on_log_axis
from analogbnn.display.figures import roughly
from analogbnn.display.labels import main_score, score_name, show_score
from analogbnn.display.prose import Prose

_OF_THE_NEW_CHIP = 2.0  # times its distance is allowed, if that is more than the margin
_UNITS = {"year": 365.25 * 86400, "day": 86400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Condition:
    """The distance is on the outputs, and `verdicts` go by level."""

    distance: float
    verdicts: Mapping[str, str]
    scores: dict[str, float]


@dataclass(frozen=True)
class AtAge:
    age: float
    as_it_was: Condition
    recalibrated: Condition


@dataclass(frozen=True)
class Lifetime:
    """A chip that is recalibrated only when its distance has passed `allowed` needs that at each of `recalibrations`.
    From the age `worn_out` on, that no longer brings it back. Both are among the ages that were tried."""

    ages: list[AtAge]
    allowed: float
    recalibrations: list[float]
    worn_out: float | None


def _run(study: StudyContext) -> Lifetime | None:
    if not (ages := study.options.ages):
        return None
    bench, chip = study.bench, study.chip
    new = study.outcome.analog.comparison.outputs
    typical = bench.subject.with_calibration().calibration
    allowed = max(new.margin, _OF_THE_NEW_CHIP * new.distance)

    def state(other: nn.Module, label: str) -> Condition:
        with warnings.catch_warnings(action="ignore"):
            found = bench.examine(other, label, most=USUAL_SAMPLES)[0]
        verdicts = {level: each.verdict for level, each in found.comparison.levels.items()}
        return Condition(found.comparison.outputs.distance, verdicts, found.scores)

    rows, recalibrations, worn_out = [], list[float](), None
    maintained = chip
    for age in sorted({*ages}):
        older = aged(chip, age)
        mended = recalibrated(older, typical)
        row = AtAge(age, state(older, f"chip at {age:g} s"), state(mended, f"recalibrated chip at {age:g} s"))
        rows.append(row)
        if worn_out is not None:
            continue
        now = row.as_it_was if maintained is chip else state(aged(maintained, age), f"maintained chip at {age:g} s")
        if now.distance > allowed and row.recalibrated.distance > allowed:
            worn_out = age
        elif now.distance > allowed:
            maintained = mended
            recalibrations.append(age)
    return Lifetime(rows, allowed, recalibrations, worn_out)


def _panels(found: Lifetime, result: Outcome) -> list[Panel]:
    margin, key = result.analog.comparison.outputs.margin, main_score(result.software.scores)
    level = result.leading[0]
    ages = [max(row.age, 1.0) for row in found.ages]
    sides = {
        "as it was calibrated": [row.as_it_was for row in found.ages],
        "recalibrated at that age": [row.recalibrated for row in found.ages],
    }

    def chart(title: str, value: Callable[[Condition], float], line: tuple[str, float], log_y: bool) -> Chart:
        series = [
            Series(name, ages, [*map(value, own)], "markers", k) for k, (name, own) in enumerate(sides.items(), 1)
        ]
        series.append(Series(line[0], ages, [line[1]] * len(ages), "dashed"))
        return Chart(title, "seconds since programming", "", series, log_x=True, log_y=log_y, legend_below=True)

    def cell(state: Condition) -> str:
        score = f"; {score_name(key, result.task)} {show_score(key, state.scores[key])}" if key else ""
        return f"{state.verdicts[level]}, {roughly(state.distance)}{score}"

    charts = [chart("Distance on the outputs", lambda s: on_log_axis(s.distance, margin), ("margin", margin), True)]
    if key:
        software = "software", result.software.scores[key]
        charts.append(chart(score_name(key, result.task), lambda state: state.scores[key], software, False))
    rows = [(show_age(row.age), cell(row.as_it_was), cell(row.recalibrated)) for row in found.ages]
    text = _TEMPLATE.text("panel", found, result)
    return [Panel("Lifetime", text, charts, [Table(("age", *sides), rows)])]


def show_age(seconds: float) -> str:
    unit = next((name for name, length in _UNITS.items() if seconds >= 0.995 * length), "second")
    count = f"{seconds / _UNITS[unit]:.3g}"
    return f"{count} {unit}{'s' * (count != '1')}"


_TEMPLATE = Prose(
    """
% macro losses(life, result)
  % set level, new = result.leading
  % set failed = life.ages | selectattr("as_it_was.verdicts." ~ level, "eq", "different") | list
  % if failed and new.verdict != "different"
    By {{ failed[0].age | show_age }} it is different.
  % endif
% endmacro

% macro lead(life, result)
  % set within = "a distance of " ~ life.allowed | roughly
  % if life.recalibrations
    To stay within {{ within }}, recalibrate it before {{ life.recalibrations | map("show_age") | join(", ") }}.
  % endif
  % if life.worn_out is not none
    By {{ life.worn_out | show_age }}, recalibration no longer keeps it within {{ within }}; program it again.
  % elif not life.recalibrations
    It stays within {{ within }} for {{ life.ages[-1].age | show_age }}, with no recalibration.
  % endif
% endmacro

% macro panel(life, result)
  The same silicon at each age. {{ lead(life, result) }} Only these ages were tried. {{ LOG_AXIS_NOTE }}
% endmacro
""",
    show_age,
)

LIFETIME = Analysis("lifetime", _run, panels=_panels, template=_TEMPLATE)
