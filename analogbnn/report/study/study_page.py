"""The report of a study."""

import math
from dataclasses import replace

import numpy as np

from analogbnn.analyses.analysis import IDEAL, NEAREST
from analogbnn.analyses.shape_risk import worst_of_each_layer
from analogbnn.comparing.verdicts import NO_VERDICT, Distance
from analogbnn.deployment.digital_cost import WAITING
from analogbnn.display.content import Chart, Page, Panel, Report, Series, Table, listed
from analogbnn.display.cost_panel import cost_panel
from analogbnn.display.figures import show, show_distance, show_estimate, with_interval
from analogbnn.display.labels import LEVELS, score_name, show_change, show_score
from analogbnn.display.prose import Prose
from analogbnn.report.card_gaps import further_limits
from analogbnn.report.device_panel import device_panel
from analogbnn.report.study import first_screen, layer_panels
from analogbnn.report.study.advice import LARGE_ERROR, next_step
from analogbnn.report.study.samples_file import samples_file
from analogbnn.report.study.task_panels import task_panels
from analogbnn.studies.results import Study
from crossbar.cell_kinds import cell_of

_TEMPLATE = Prose.beside(
    __file__,
    cell_of,
    score_name,
    show_score,
    with_interval,
    worst_of_each_layer,
    IDEAL=IDEAL,
    LARGE_ERROR=LARGE_ERROR,
    NEAREST=NEAREST,
    NO_VERDICT=NO_VERDICT,
    WAITING=WAITING,
)
_MOST_POINTS = 1500
_UNSET = {"analog": "all", "bayesian": "all", "rank": "full", "train": "none", "validation": "none"}
_FROM_THE_CARD = "conductance_range", "levels", "noise_ratio", "programming_error", "noise_spread", "correlation_time"


def report(result: Study) -> Report:
    return Report(study_page(result), result.summary, {"samples.h5": samples_file([result])})


def study_page(result: Study) -> Page:
    scored = bool(result.software.scores)
    limits = [*further_limits(result.spec, result.has_hardware), *_TEMPLATE.paragraphs("limits", result)]
    details = [
        _means_and_spreads(result),
        layer_panels.mapping_panel(result),
        layer_panels.layers_panel(result),
        device_panel(result.device),
    ]
    panels = [
        *listed("Findings", [*_TEMPLATE.paragraphs("findings", result), *result.paragraphs("findings")]),
        *listed("Assumptions and limits", limits),
        _scores(result) if scored else None,
        *(panel for analysis in result.analyses for panel in analysis.panels(result.record(analysis), result)),
        *(task_panels(result.task, result) if scored and result.task else ()),
        cost_panel(result.analog.cost, result.analog.hardware.cost) if result.has_hardware else None,
        _distances(result),
        _checks(result),
        *(replace(panel, folded=True) for panel in details if panel),
        _settings(result),
    ]
    return Page(
        title=f"{result.provenance.name} on {result.device.name}",
        headline=first_screen.headline(result),
        tone=first_screen.tone(result),
        highlights=first_screen.verdicts(result),
        warnings=first_screen.warnings(result),
        lead=first_screen.lead(result),
        next_step=next_step(result),
        picture=first_screen.picture(result),
        panels=[panel for panel in panels if panel],
    )


def _distances(result: Study) -> Panel:
    def row(level: str, name: str, d: Distance) -> tuple[object, ...]:
        beside = (None if each is None else show_distance(each) for each in (d.floor, d.yardstick))
        return LEVELS[level], name, d.verdict, with_interval(d), d.margin, *beside

    header = ("level", "chip", "verdict", "distance (95% interval)", "margin", "floor", "yardstick")
    rows = [
        row(level, name, getattr(chip.comparison, level))
        for level in result.analog.comparison.levels
        for name, chip in result.chips.items()
    ]
    text = _TEMPLATE.text("distances", result)
    return Panel("Distances", text, tables=[Table(header, rows)], folded=True)


def _checks(result: Study) -> Panel:
    rows = [
        (LEVELS[level], c.name, c.meaning, c.verdict, show_estimate(c.value, c.low, c.high), f"{c.margin:.3g}")
        for level, distance in result.analog.comparison.levels.items()
        for c in distance.checks
    ]
    text = _TEMPLATE.text("checks", result)
    header = "level", "check", "what it measures", "verdict", "value (95% interval)", "margin"
    return Panel("The checks behind each verdict", text, tables=[Table(header, rows)], folded=True)


def _scores(result: Study) -> Panel:
    def row(key: str) -> list[str]:
        change = result.analog.changes.get(key)
        values = (show_score(key, side.scores[key], change) for side in result.sides.values())
        return [score_name(key, result.task), *values, show_change(key, change) if change else "-"]

    header, rows = ["", *result.sides, "change (95% interval)"], [*map(row, result.software.scores)]
    return Panel("Scores", _TEMPLATE.text("scores", result), tables=[Table(header, rows)])


def _means_and_spreads(result: Study) -> Panel:
    inputs = math.ceil(_MOST_POINTS / result.software.draws["outputs"].shape[2])
    outputs = {name: side.draws["outputs"][:inputs].astype(float) for name, side in result.sides.items()}
    shown = np.all([each.min(1) > first_screen.MASKS_BELOW for each in outputs.values()], axis=0)
    shown &= shown.cumsum().reshape(shown.shape) % (shown.sum() // (2 * _MOST_POINTS) + 1) == 0
    means, stds = (
        {name: figure(each, axis=1)[shown] for name, each in outputs.items()} for figure in (np.mean, np.std)
    )

    def chart(title: str, values: dict[str, np.ndarray]) -> Chart:
        series = [Series(name, values["software"], values[name], "points", k) for k, name in enumerate(result.chips, 1)]
        return Chart(title, "software", "chip", series, diagonal=True)

    deterministic = result.analog.comparison.uncertainty_kept is None
    unit = np.ones(shown.sum()) if deterministic else stds["software"]
    shifts = [
        Series(name, *_density((means[name] - means["software"])[unit > 0] / unit[unit > 0]), "steps", colour)
        for colour, name in enumerate(result.chips, start=1)
    ]
    x_label = "chip less software" if deterministic else "chip less software, in standard deviations"
    charts = [
        chart("Mean of each output", means),
        chart("Standard deviation of each output", stds),
        Chart("Shift of the mean", x_label, "density", shifts),
    ]
    text = _TEMPLATE.text("means_and_spreads", result.analog.comparison)
    return Panel("Software against chip", text, charts)


def _density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    density, edges = np.histogram(values if len(values) else [0], 30, density=True)
    return (edges[1:] + edges[:-1]) / 2, density


def _settings(result: Study) -> Panel:
    hardware = {name: value for name, value in result.analog.hardware if name != "cost" and value != {}}
    if result.analog.hardware.device_limits:
        hardware |= {name: "the card's" for name in _FROM_THE_CARD if hardware[name] is None}

    def stated(name: str, value: object) -> str:
        return f"{name} = {_UNSET.get(name, 'off') if value is None else show(value)}"

    groups = result.settings | {"hardware": hardware}
    rows = [(group, ", ".join(stated(*each) for each in values.items())) for group, values in groups.items() if values]
    history, charts = result.provenance.history, []
    if len(history) > 1:
        curve = Series("", [each.epoch for each in history], [each.validation["nll"] for each in history], "markers", 0)
        charts.append(Chart("Training", "epoch", "validation NLL", [curve]))
    return Panel("Settings", result.provenance.description, charts, [Table(("", "values"), rows)], folded=True)
