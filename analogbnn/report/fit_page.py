"""The report and the summary of a fit."""

import hashlib
import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Any

from analogbnn.display.content import Highlight, NextStep, Page, Panel, Report, Table
from analogbnn.display.figures import plural, rounded, show, show_estimate, span
from analogbnn.display.prose import Prose
from analogbnn.report import fit_charts
from analogbnn.report.device_panel import device_panel, spectrum_table
from analogbnn.serialising import versions
from devices.cards.device import card_file
from devices.cards.sections import Section
from devices.fitting.fitting import CurveFit, Fit
from devices.fitting.moments import Estimate
from devices.fitting.states import State
from devices.fitting.trend import default_window

_SUBJECTS = {"read-noise": "read noise", "programming": "programming scatter", "relaxation": "relaxation scatter"}
_TEMPLATE = Prose.beside(__file__, default_window, MOST_STATES=fit_charts.MOST_STATES)
_MOST_PRINTED = 6
SOLVE_NEXT = NextStep(
    "see whether this device is good enough, and what to improve.", "solve", {"device": Path("device.json")}, False
)


def report(fit: Fit) -> Report:
    card = card_file(fit.device)
    summary = _summary(fit) | {"card_sha256": hashlib.sha256(card).hexdigest()}
    return Report(_page(fit), summary, {"device.json": card}, _short_table(fit))


def _page(fit: Fit) -> Page:
    subject = _SUBJECTS[fit.options.kind]
    density, *tails = fit_charts.densities(fit)
    panels = [
        Panel("Shape", _TEMPLATE.text("shape", fit), tails),
        _ranking(fit),
        Panel("Traces", _TEMPLATE.text("traces", fit), fit_charts.traces(fit)),
        Panel("Correlation", "", fit_charts.correlations(fit)),
        _spectrum(fit),
        _states(fit),
        device_panel(fit.device),
        input_panel(fit),
    ]
    return Page(
        title=f"The {subject} of {fit.device.name}",
        headline=_TEMPLATE.text("headline", fit, subject),
        tone="open" if fit.warnings else "good",
        highlights=_highlights(fit),
        warnings=fit.warnings,
        lead=_TEMPLATE.paragraphs("lead", fit),
        next_step=SOLVE_NEXT if fit.device.read_noise else None,
        picture=density,
        panels=[panel for panel in panels if panel.charts or panel.tables],
    )


def _highlights(fit: Fit) -> list[Highlight]:
    factor, unit = fit_charts.scale_of(fit)
    states = fit.states

    about = f"{fit.options.origin}, in {plural(len(states), 'state')}"
    if fit.options.kind != "relaxation":
        about += f"; worth {sum(state.effective for state in states):,.0f} independent"
    moments = f"skew {rounded(fit.shape.skew, 2)}, excess kurtosis {rounded(fit.shape.excess_kurtosis, 2)}"
    means = f"at a mean of {span([state.as_read.mean for state in states], 3, factor)}"
    return [
        Highlight("Shape", fit.family, moments),
        Highlight(f"Std ({unit})", span([state.std for state in states], 3, factor), means),
        Highlight("Readings", f"{sum(state.as_read.n for state in states):,}", about),
    ]


def _short_table(fit: Fit) -> Table:
    factor, unit = fit_charts.scale_of(fit)
    last = "mean change" if fit.options.kind == "relaxation" else "lag 1"
    rows: list[tuple] = []
    for s in fit.states[:_MOST_PRINTED]:
        change = factor * s.traces[0].values.mean() if s.age else s.as_read.lag1
        rows.append((s.name, s.as_read.n, s.as_read.mean * factor, s.as_read.std * factor, s.std * factor, change))
    if len(fit.states) > _MOST_PRINTED:
        rows.append((f"and {len(fit.states) - _MOST_PRINTED} more",))
    return Table(("state", "readings", f"mean ({unit})", "std of all readings", "std of the noise", last), rows)


def common_summary(fit: Fit | CurveFit) -> dict[str, Any]:
    intervals = [trace.interval for trace in fit.measurements.traces if trace.interval and trace.ordered]
    return {
        "format": "analogbnn-fit-summary",
        "version": 1,
        "kind": fit.options.kind,
        **fit.figures,
        "interval": statistics.median(intervals) if intervals and fit.options.kind != "relaxation" else None,
        "warnings": fit.warnings,
        "unit": "S" if fit.measurements.in_siemens and fit.device else None,
        "taken": fit.measurements.taken,
        "dropped": fit.measurements.dropped,
        "options": fit.options.model_dump(),
        "versions": versions(),
    }


def _summary(fit: Fit) -> dict[str, Any]:
    def state(each: State, gap: float) -> dict[str, Any]:
        interval, time, moved = each.interval, each.correlated.time, each.traces[0].values
        return {
            "state": each.name,
            **asdict(each.as_read),
            "cells": len(each.traces),
            "age": each.age,
            "temperature": each.temperature,
            "target": each.target,
            "change": {"mean": moved.mean(), "std": moved.std(ddof=1)} if each.age else None,
            "noise": {name: asdict(estimate) for name, estimate in each.noise.items()},
            "effective_n": each.effective,
            "sampling_interval": interval,
            "correlation_reads": time,
            "correlation_time": time * interval if time and interval else None,
            "independent_rate": 1 / (each.correlated.lag * interval) if interval else None,
            "resolution": each.step or None,
            "jumps": sum(len(trend.jumps) for trend in each.trends),
            "removed_share": each.removed_share,
            "spread": each.spread,
            "shape_distance": gap,
        }

    return common_summary(fit) | {
        "family": fit.family,
        "shape": asdict(fit.shape),
        "parameters": [asdict(parameter) for parameter in fit.parameters],
        "cell_kind": fit.device.kind,
        "one_shape": fit.one_shape,
        "spread": fit.device.read_noise and fit.device.read_noise.spread,
        "spectrum": fit.device.spectrum and fit.device.spectrum.model_dump(exclude={*Section.model_fields}),
        "states": [state(each, gap) for each, (gap, _) in zip(fit.states, fit.shape_gaps, strict=True)],
        "ranking": [
            {"name": each.name, "family": each.fitted.shape.family, "gain": each.gain, "error": each.error}
            | {"tied": each.tied, "distance": each.distance}
            for each in fit.ranking
        ],
    }


def about_the_changes(fit: Fit | CurveFit) -> list[str]:
    return _TEMPLATE.paragraphs("changes", fit)


def _spectrum(fit: Fit) -> Panel:
    if fit.options.kind != "read-noise" or not fit.device.spectrum:
        return Panel("")
    text = _TEMPLATE.text("spectrum")
    return Panel("Spectrum", text, tables=[spectrum_table(fit.device.spectrum)])


def _ranking(fit: Fit) -> Panel:
    rows = [
        (
            each.name,
            show_estimate(each.gain, each.gain - 2 * each.error, each.gain + 2 * each.error),
            each.tied,
            f"{each.distance:.2g}",
            "chosen" if each.name == fit.chosen.name else "",
        )
        for each in fit.ranking
    ]
    tables = [Table(("family", "gain in nats a reading (95% interval)", "ties with the best", "KS distance", ""), rows)]
    if fit.parameters:
        found = [
            (each.name, show_estimate(each.value, each.low, each.high), each.identified) for each in fit.parameters
        ]
        tables.append(Table(("parameter", "value (95% interval)", "identified"), found))
    text = _TEMPLATE.text("ranking")
    return Panel("Ranking of the families", text, tables=tables, folded=True)


def _states(fit: Fit) -> Panel:
    factor, unit = fit_charts.scale_of(fit)

    def with_interval(estimate: Estimate, scale: float = 1.0) -> str:
        return show_estimate(scale * estimate.value, scale * estimate.low, scale * estimate.high)

    def noise(state: State, differs: bool) -> list[object]:
        std, skew, kurtosis = state.noise.values()
        figures = with_interval(std, factor), with_interval(skew), with_interval(kurtosis)
        return [state.name, state.as_read.n, state.as_read.mean * factor, *figures, not differs]

    def in_time(state: State) -> list[object]:
        time = state.correlated.time
        shown = time and f"{time * (state.interval or 1):.3g} {'s' if state.interval else 'reads'}"
        return [
            state.name,
            len(state.traces),
            state.spread,
            round(state.effective),
            shown,
            f"{state.removed_share:.0%}",
        ]

    header = ("state", "readings", f"mean ({unit})", f"std ({unit})", "skew", "excess kurtosis", "has the pooled shape")
    tables = [Table(header, [noise(s, differs) for s, (_, differs) in zip(fit.states, fit.shape_gaps, strict=True)])]
    if fit.options.kind == "read-noise":
        names = ("state", "cells", "spread of ln std", "independent readings", "correlation time", "variance removed")
        tables.append(Table(names, [in_time(state) for state in fit.states]))
    text = _TEMPLATE.text("states")
    return Panel("States", text, fit_charts.across_states(fit) if len(fit.states) > 1 else (), tables)


def input_panel(fit: Fit | CurveFit) -> Panel:
    rows = [("read", line) for line in fit.measurements.taken]
    rows += [("sha256", f"{source.sha256} {source.name}") for source in fit.measurements.sources]
    for label, values in (("options", fit.options.model_dump()), ("versions", versions())):
        rows.append((label, ", ".join(f"{name} = {show(value)}" for name, value in values.items())))
    return Panel("What was read", tables=[Table(("", ""), rows)], folded=True)
