"""The report and the summary of a fit to a pulse ramp, an I-V sweep, a few cells' drift or a chip's products."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from analogbnn.display.content import Chart, NextStep, Page, Panel, Report, Series, Table
from analogbnn.report.device_panel import device_panel, pulse_chart
from analogbnn.report.fit_charts import shown
from analogbnn.report.fit_page import SOLVE_NEXT, about_the_changes, common_summary, input_panel
from analogbnn.report.result_folder import hardware_file
from devices.cards.device import card_file
from devices.fitting.fitting import CurveFit

_MOST_POINTS = 600
_OF_A_RAMP = "label_up", "label_down", "spread"


class _Finding(NamedTuple):
    title: str
    headline: str
    table: Table
    panel: Panel


def report(fit: CurveFit) -> Report:
    kinds = {"pulse-ramp": _pulse_ramp, "iv-sweep": _iv_sweep, "products": _products, "relaxation": _power_law}
    found = kinds[fit.options.kind](fit)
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
        replace(found.panel, charts=others),
        *([device_panel(fit.device)] if fit.device else []),
        input_panel(fit),
    ]
    step = NextStep("deploy on this readout.", "study", {"hardware": Path(name)}, keeps_arguments=False)
    page = Page(
        title=found.title,
        headline=found.headline,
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


def _pulse_ramp(fit: CurveFit) -> _Finding:
    found = fit.figures["pulse_ramp"]
    assert fit.device and fit.device.pulses
    low, high, noise = (1e6 * found[name] for name in ("minimum", "maximum", "write_noise"))
    cycles = f" between its {found['cycles']} cycles" if found["cycles"] > 1 else ""
    headline = (
        f"A pulse ramp from {low:.3g} to {high:.3g} µS, with a write noise of {noise:.3g} µS{cycles}. "
        f"It has {found['levels']} levels."
    )
    balance = found["symmetry_point"] and 1e6 * found["symmetry_point"]
    table = Table(
        ("cells", "cycles", "states", "symmetry point (µS)", "label up", "label down", "spread"),
        [(found["cells"], found["cycles"], round(found["states"]), balance, *map(found.get, _OF_A_RAMP))],
    )
    text = (
        "Thin lines are ramps that the card simulates. The states are the range over the step at the symmetry point, "
        "where up and down cancel. The labels are NeuroSim's for non-linearity, and the spread is the std of ln(step) "
        f"between traces. Within one run the scatter is {1e6 * found['within_a_cycle']:.2g} µS, and the levels are "
        "where the pulses land, 6 times that apart."
    )
    ramps = replace(_charts(fit, "pulse", "µS", 1e6)[0], title="Readings, and simulated ramps")
    charts = [ramps, pulse_chart(fit.device)]
    return _Finding("A pulse ramp", headline, table, Panel("The ramp", text, charts, [table, *_directions(found)]))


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


def _iv_sweep(fit: CurveFit) -> _Finding:
    found = fit.figures["iv_sweep"]
    ends = dict.fromkeys(f"{1e6 * end(found['conductances']):.4g}" for end in (min, max))
    headline = f"An I-V sweep of {' to '.join(ends)} µS, "
    if found["coefficients"]:
        headline += f"with {found['nonlinearity']:+.1%} of the ohmic current at {found['largest_voltage']:g} V."
    else:
        headline += f"which is ohmic up to {found['largest_voltage']:g} V."
    rows = [(name, 1e6 * each) for (name, *_), each in zip(fit.curves.points, found["conductances"], strict=True)]
    table = Table(("sweep", "conductance at 0 V (µS)"), rows)
    text = "I = G (V + c2 V² + ... + c5 V⁵) and an offset, with only the powers that the readings need."
    return _Finding("An I-V sweep", headline, table, Panel("The sweep", text, _charts(fit, "V", "µA", 1e6), [table]))


def _power_law(fit: CurveFit) -> _Finding:
    found = fit.figures["power_law"]
    ends = dict.fromkeys(f"{end(found['exponents']):.2g}" for end in (min, max))
    headline = f"The cells drift as a power of their age, with an exponent of {' to '.join(ends)}."
    headline += " A negative one rises." * bool(min(found["exponents"]) < 0)
    names = [name for name, *_ in fit.curves.points]
    rows = [*zip(names, 1e6 * found["conductances"], found["exponents"], strict=True)]
    table = Table(("cell", f"conductance at {found['reference_age']:g} s (µS)", "exponent"), rows)
    charts = _charts(fit, "log10 of the age in s", "µS", 1e6)
    return _Finding(
        "Drift", headline, table, Panel("The drift", "G = G0 (age / first age)^-exponent.", charts, [table])
    )


def _products(fit: CurveFit) -> _Finding:
    found: dict[str, Any] = fit.figures["products"]
    gains, offsets = found["gains"], found["offsets"]
    compression = f"a compression of {found['compression']:.1%} at the largest output"
    headline = (
        f"The outputs have a noise of {found['output_noise']:.3g}, gains of {gains.min():.3g} to {gains.max():.3g}, "
        f"and {compression if found['saturation'] else 'no compression'}."
    )
    rows = [*zip(found["columns"], gains, found["gain_errors"], offsets, found["noises"], strict=True)]
    table = Table(("column", "gain", "its standard error", "offset", "noise"), rows)
    text = "Measured = gain x S tanh(ideal / S) + offset + noise, in the units of the ideal outputs."
    panel = Panel("Measured against ideal", text, _charts(fit, "ideal output", "measured output", 1), [table])
    return _Finding("A chip's products", headline, Table(table.header, shown(rows)), panel)


def _charts(fit: CurveFit, x_label: str, unit: str, factor: float) -> list[Chart]:
    curves, residuals = [], []
    for colour, (name, *values) in enumerate(shown(fit.curves.points), start=1):
        x, y, fitted = (each[np.argsort(values[0])][:: len(each) // _MOST_POINTS + 1] for each in values)
        curves += [Series(name, x, factor * y, "points", colour), Series("", x, factor * fitted, "thin", colour)]
        residuals.append(Series(name, x, factor * (y - fitted), "points", colour))
    return [Chart("Readings and the fit", x_label, unit, curves), Chart("Residuals", x_label, unit, residuals)]
