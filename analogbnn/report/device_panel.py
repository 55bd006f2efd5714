"""The panel that shows a device card."""

from typing import Any

import numpy as np

from analogbnn.display.content import Chart, Panel, Series, Table
from analogbnn.display.figures import show
from devices import Device, Shape
from devices.cards.sections import Curve, Section
from devices.cards.spectrum import Spectrum
from devices.settings import Settings

_KINDS = {
    "intrinsic": "Its read noise is intrinsic: it comes from the devices that hold the weights.",
    "tunable": "Its read noise is tunable: it comes from a cell of its own beside each weight.",
}


def device_panel(device: Device) -> Panel:
    text, charts = device.description, []
    if device.read_noise:
        shape = device.shape
        charts = _shape_charts(device.shape)
        text += (
            f" {_KINDS[device.kind]} The noise has the shape {shape}, with skew {show(shape.skew)} and "
            f"excess kurtosis {show(shape.excess_kurtosis)}."
        )
    charts += [pulse_chart(device)] if device.pulses else []
    return Panel("The device", text.strip(), charts, [card_table(device)], folded=True)


def pulse_chart(device: Device) -> Chart:
    assert device.pulses and device.conductance
    ends = device.conductance.minimum, device.conductance.maximum
    places, series = np.linspace(*ends, 41), []
    for colour, (name, steps) in enumerate((("up", device.pulses.up), ("down", device.pulses.down)), start=1):
        if steps:
            mean, std = 1e6 * steps.mean(places), 1e6 * steps.std(places)
            series.append(Series(name, 1e6 * places, mean, "line", colour, (mean - std, mean + std)))
    if (balance := device.pulses.symmetry_point(*ends)) is not None:
        series.append(Series("symmetry point", [1e6 * balance], [0.0], "points", 0))
    return Chart("One pulse's change, and its std", "conductance, µS", "µS", series)


def card_table(device: Device) -> Table:
    rows = [(name.replace("_", " "), _values(part), part.origin, part.note) for name, part in device.sections.items()]
    return Table(("part", "values (SI)", "origin", "note"), rows)


def spectrum_table(spectrum: Spectrum) -> Table:
    rows: list[tuple] = [("white", spectrum.white, "")]
    if band := spectrum.one_over_f:
        rows.append((f"1/f, exponent {band.exponent:.2f}", band.variance, f"{band.shortest:.3g} to {band.longest:.3g}"))
    for trap in spectrum.telegraph:
        name = f"telegraph, amplitude {trap.amplitude:.3g}, in {trap.share:.0%} of the cells"
        rows.append((name, trap.lorentzian.variance, f"dwells {trap.dwell_low:.3g} low, {trap.dwell_high:.3g} high"))
    rows += [("Lorentzian", each.variance, f"{each.time:.3g}") for each in spectrum.lorentzians]
    rows += [("slow, of unknown times", spectrum.untimed, "")] if spectrum.untimed else []
    return Table(("part", "variance", "time constants (s)"), rows)


def origin_caution(device: Device) -> list[str]:
    unmeasured = [
        f"{name.replace('_', ' ')} {part.origin}" for name, part in device.sections.items() if part.origin != "measured"
    ]
    return [f"These parts of the device card are not measurements: {', '.join(unmeasured)}."] if unmeasured else []


def _values(section: Section) -> str:
    def text(value: object) -> str:
        if isinstance(value, tuple):
            ends = [f"[{text(each)}]" for each in (value if len(value) < 3 else (value[0], value[-1]))]
            return ", ".join(ends) if len(value) < 3 else f"from {ends[0]} to {ends[1]}"
        if isinstance(value, Settings) and not isinstance(value, Curve):
            return ", ".join(f"{name.replace('_', ' ')} {text(each)}" for name, each in value)
        return show(value)

    own = [(name, value) for name, value in section if name not in Section.model_fields and value not in (None, ())]
    return "; ".join(f"{name.replace('_', ' ')} {text(value)}" for name, value in own)


def _shape_charts(shape: Shape) -> list[Chart]:
    x = np.linspace(-6, 6, 1201)
    gaussian = Shape("gaussian")

    def both(title: str, y_label: str, formula: str, **axes: Any) -> Chart:
        series = [
            Series("device", x, getattr(shape, formula)(x), colour=1),
            Series("Gaussian", x, getattr(gaussian, formula)(x), "dashed"),
        ]
        return Chart(title, "standard deviations", y_label, series, **axes)

    if shape.atoms is not None:
        return [both("Distribution of the read noise", "cumulative probability", "cdf")]
    return [
        both("Shape of the read noise", "density", "pdf"),
        both("Its tails", "density", "pdf", log_y=True, y_limits=(1e-6, 3)),
    ]
