"""The report and the summary of a fit to a pulse ramp, an I-V sweep, a few cells' drift or a chip's products."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from analogbnn.display.content import Chart, NextStep, Page, Panel, Report, Series, Table
from analogbnn.display.prose import Prose
from analogbnn.report.device_panel import device_panel, pulse_chart
from analogbnn.report.fit_charts import shown
from analogbnn.report.fit_page import SOLVE_NEXT, about_the_changes, common_summary, input_panel
from analogbnn.report.result_folder import hardware_file
from devices.cards.device import card_file
from devices.fitting.fitting import CurveFit

_TEMPLATE = Prose.beside(__file__)
_MOST_POINTS = 600
_OF_A_RAMP = "label_up", "label_down", "spread"


class _Finding(NamedTuple):
    title: str
    table: Table
    panel: Panel


def report(fit: CurveFit) -> Report:
    kind = "power_law" if fit.options.kind == "relaxation" else fit.options.kind.replace("-", "_")
    figures = fit.figures[kind]
    finding_of = {"pulse_ramp": _pulse_ramp, "iv_sweep": _iv_sweep, "products": _products, "power_law": _power_law}
    found = finding_of[kind](fit, figures)
    if fit.device:
        name = "device.json"
        key = "card_sha256"
        content = card_file(fit.device)
    else:
        comment = f"The readout's errors, fitted to {fit.options.origin} products."
        name = "hardware.toml"
        key = "hardware_sha256"
        content = hardware_file(fit.hardware or {}, comment)
    picture, *others = found.panel.charts
    panels = [
        replace(found.panel, text=_TEMPLATE.text(kind, figures), charts=others),
        *([device_panel(fit.device)] if fit.device else []),
        input_panel(fit),
    ]
    step = NextStep("deploy on this readout.", "study", {"hardware": Path(name)}, keeps_arguments=False)
    page = Page(
        title=found.title,
        headline=_TEMPLATE.text(f"{kind}_headline", figures),
        tone="open" if fit.warnings else "good",
        warnings=fit.warnings,
        lead=about_the_changes(fit),
        next_step=_next_step(fit) if fit.device else step,
        picture=picture,
        panels=panels,
    )
    summary = common_summary(fit) | {"hardware": fit.hardware, key: hashlib.sha256(content).hexdigest()}
    return Report(page, summary, {name: content}, found.table)


def _next_step(fit: CurveFit) -> NextStep | None:
    assert fit.device
    card = {"device": Path("device.json")}
    if (pulses := fit.device.pulses) and pulses.up and pulses.down and fit.options.kind == "pulse-ramp":
        return NextStep("see what accuracy it trains to.", "learn", card, keeps_arguments=False)
    if fit.device.read_noise:
        return SOLVE_NEXT
    return NextStep("put a network on it.", "study", card, keeps_arguments=False) if fit.device.conductance else None


def _pulse_ramp(fit: CurveFit, found: dict[str, Any]) -> _Finding:
    assert fit.device
    balance = found["symmetry_point"] and 1e6 * found["symmetry_point"]
    table = Table(
        ("cells", "cycles", "states", "symmetry point (µS)", "label up", "label down", "spread"),
        [(found["cells"], found["cycles"], round(found["states"]), balance, *map(found.get, _OF_A_RAMP))],
    )
    ramps = replace(_charts(fit, "pulse", "µS", 1e6)[0], title="Readings, and simulated ramps")
    charts = [ramps, pulse_chart(fit.device)]
    return _Finding("A pulse ramp", table, Panel("The ramp", charts=charts, tables=[table, *_directions(found)]))


def _directions(found: dict[str, Any]) -> list[Table]:
    def cell(own: dict[str, Any], name: str) -> str | None:
        factor, interval = 1 if name == "spread" else 1e6, own["intervals"].get(name)
        if interval and own[name] is None:
            return f"under {factor * interval[1]:.2g}"
        return interval and f"{factor * own[name]:.3g} ({factor * interval[0]:.3g} to {factor * interval[1]:.3g})"

    names = "step", "write_noise", "read_noise", "spread"
    rows = [(way, *(cell(found[way], name) for name in names)) for way in ("up", "down") if way in found]
    header = "with 95% intervals", "mean step (µS)", "a pulse's noise (µS)", "read noise (µS)", "spread"
    return [Table(header, rows)] if rows else []


def _iv_sweep(fit: CurveFit, found: dict[str, Any]) -> _Finding:
    rows = [(name, 1e6 * each) for (name, *_), each in zip(fit.curves.points, found["conductances"], strict=True)]
    table = Table(("sweep", "conductance at 0 V (µS)"), rows)
    return _Finding("An I-V sweep", table, Panel("The sweep", charts=_charts(fit, "V", "µA", 1e6), tables=[table]))


def _power_law(fit: CurveFit, found: dict[str, Any]) -> _Finding:
    names = [name for name, *_ in fit.curves.points]
    rows = [*zip(names, 1e6 * found["conductances"], found["exponents"], strict=True)]
    table = Table(("cell", f"conductance at {found['reference_age']:g} s (µS)", "exponent"), rows)
    charts = _charts(fit, "log10 of the age in s", "µS", 1e6)
    return _Finding("Drift", table, Panel("The drift", charts=charts, tables=[table]))


def _products(fit: CurveFit, found: dict[str, Any]) -> _Finding:
    rows = [*zip(*(found[key] for key in ("columns", "gains", "gain_errors", "offsets", "noises")), strict=True)]
    table = Table(("column", "gain", "its standard error", "offset", "noise"), rows)
    panel = Panel("Measured against ideal", charts=_charts(fit, "ideal output", "measured output", 1), tables=[table])
    return _Finding("A chip's products", Table(table.header, shown(rows)), panel)


def _charts(fit: CurveFit, x_label: str, unit: str, factor: float) -> list[Chart]:
    curves, residuals = [], []
    is_alone = len(fit.curves.points) == 1  # then colours tell the readings from the fit, and not one cell from another
    for colour, (name, *values) in enumerate(shown(fit.curves.points), start=1):
        x, y, fitted = (each[np.argsort(values[0])][:: len(each) // _MOST_POINTS + 1] for each in values)
        curves.append(Series("readings" if is_alone else name, x, factor * y, "points", colour))
        curves.append(Series("the fit" if is_alone else "", x, factor * fitted, "thin", 2 if is_alone else colour))
        residuals.append(Series("" if is_alone else name, x, factor * (y - fitted), "points", colour))
    return [
        Chart("Readings and the fit", x_label, unit, curves, legend_below=True),
        Chart("Residuals", x_label, unit, residuals, legend_below=True),
    ]
