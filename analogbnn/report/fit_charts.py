"""The charts of a fit."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from scipy import signal

from analogbnn.display.content import Chart, Series
from devices.fitting.fitting import Fit
from devices.fitting.histogram import spread_within_steps
from devices.fitting.likelihood import Fitted
from devices.shapes.law import Floats

MOST_STATES = 6
_Item = TypeVar("_Item")
_POINTS = 1500
_MOST_READS = 2_000_000


def shown(items: Sequence[_Item]) -> list[_Item]:
    """A few, evenly spread."""
    return [items[k] for k in np.linspace(0, len(items) - 1, min(len(items), MOST_STATES)).round().astype(int)]


def scale_of(fit: Fit) -> tuple[float, str]:
    """A factor for the readings, and the unit that it gives them."""
    return (1e6, "µS") if fit.measurements.in_siemens else (1.0, "no unit")


def traces(fit: Fit) -> list[Chart]:
    factor, unit = scale_of(fit)
    charts = []
    for state in shown([state for state in fit.states if state.traces[0].ordered]):
        values = state.traces[0].values
        baseline = state.trends[0].baseline
        step = state.interval or 1
        x, y = _envelope(values)
        series = [Series("as read", x * step, y * factor, "thin", 1)]
        if baseline is not None:
            x, y = _envelope(baseline)
            series.append(Series("removed baseline", x * step, y * factor, colour=2))
        charts.append(Chart(f"State {state.name}", "time (s)" if state.interval else "reading", unit, series))
    return charts


def densities(fit: Fit) -> list[Chart]:
    rng = np.random.default_rng(0)
    stride = max(1, sum(len(each.sample.values) for each in fit.states) // _MOST_READS)
    values = np.concatenate([spread_within_steps(state.sample, rng)[::stride] for state in fit.states])
    models = {
        each.name: each.fitted for each in (fit.chosen, *fit.ranking) if each.name in (fit.chosen.name, "gaussian")
    }

    def density(title: str, low: float, high: float, log_y: bool) -> Chart:
        counts, edges = np.histogram(values, int(np.clip(len(values) ** 0.5, 8, 120)), (low, high))
        heights = counts / len(values) / np.diff(edges)
        x = np.linspace(low, high, 600)
        series = [Series("readings", (edges[1:] + edges[:-1]) / 2, heights, "steps", 0)]
        series += [
            Series(name, x, each.shape.pdf((x - each.mean) / each.std) / each.std, *_look(fit, name))
            for name, each in models.items()
        ]
        limits = (heights[heights > 0].min() / 5, heights.max() * 5) if log_y else None
        return Chart(title, "standard deviations", "density", series, log_y=log_y, y_limits=limits)

    tail = np.geomspace(0.5 / len(values), 0.5, 60)
    levels = np.concatenate([tail, 1 - tail[::-1]])
    observed = np.quantile(values, levels)

    def quantiles(name: str, each: Fitted) -> Series:
        return Series(name, each.mean + each.std * each.shape.ppf(levels), observed, "points", _look(fit, name)[1])

    low, high = np.quantile(values, [0.002, 0.998])
    qq = [quantiles(name, each) for name, each in reversed(models.items())]
    return [
        density("Density", low - 0.3, high + 0.3, log_y=False),
        density("Density, with its tails", values.min(), values.max(), log_y=True),
        Chart("Q-Q plot", "the model's quantile", "the readings' quantile", qq, diagonal=True),
    ]


def correlations(fit: Fit) -> list[Chart]:
    states = [state for state in fit.states if len(state.correlated.acf) > 2]
    timed = all(state.interval for state in states)
    acfs = []
    spectra = []
    for colour, state in enumerate(shown(states), start=1):
        step = state.interval if timed and state.interval else 1.0
        acf = state.correlated.acf
        lags = np.unique(np.geomspace(1, min(len(acf) - 1, max(100, 5 * state.correlated.lag)), 150).astype(int))
        acfs.append(Series(state.name, lags * step, acf[lags], colour=colour))
        values = state.traces[0].values[:_MOST_READS] * scale_of(fit)[0]
        frequency, power = (
            each[1:-1] for each in signal.welch(values, 1 / step, nperseg=min(len(values), max(8, len(values) // 8)))
        )
        starts = np.unique(np.geomspace(1, max(1, len(power)), 100).astype(int) - 1)[: len(power)]
        sizes = np.diff(starts, append=len(power))
        means = (np.add.reduceat(each, starts) / sizes if len(starts) else each for each in (frequency, power))
        spectra.append(Series(state.name, next(means), next(means), colour=colour))
    if not acfs:
        return []
    per = "Hz" if timed else "cycles a read"
    return [
        Chart("Autocorrelation of the noise", "lag (s)" if timed else "lag (reads)", "correlation", acfs, log_x=True),
        Chart("Spectrum, as read", f"frequency ({per})", f"({scale_of(fit)[1]})² / ({per})", spectra, True, True),
    ]


def across_states(fit: Fit) -> list[Chart]:
    factor, unit = scale_of(fit)
    if fit.options.kind == "relaxation":
        return _by_age(fit)
    means = np.array([state.as_read.mean if state.target is None else state.target for state in fit.states]) * factor
    errors = fit.figures.get("programming_error")
    by_mean = fit.options.kind == "programming" or fit.device.kind == "intrinsic"
    try:
        x, x_label = (
            (means, f"{'target' if errors else 'mean'} ({unit})")
            if by_mean
            else (np.array([float(s.name) for s in fit.states]), "state")
        )
    except ValueError:
        x = np.arange(1, len(means) + 1)
        x_label = "state, in the order of the table"

    def chart(name: str, y_label: str, scale: float = 1.0) -> Chart:
        value, low, high = scale * np.array([list(vars(state.noise[name]).values()) for state in fit.states]).T
        series = [Series("", x, value, "points", 1, (low, high))]
        if (
            name == "std"
            and by_mean
            and fit.options.kind == "read-noise"
            and fit.device.read_noise
            and fit.device.read_noise.std
        ):
            series.append(
                Series("the card", np.sort(x), factor * fit.device.read_noise.std(np.sort(x) / factor), "dashed")
            )
        reach = np.ptp(value) + np.median(high - low) + 1e-30
        limits = max(low.min(), value.min() - reach) - 0.05 * reach, min(high.max(), value.max() + reach) + 0.05 * reach
        return Chart(y_label.capitalize().partition(" (")[0], x_label, y_label, series, y_limits=limits)

    charts = [chart("std", f"std ({unit})", factor), chart("skew", "skew"), chart("excess_kurtosis", "excess kurtosis")]
    if errors:
        bias = Series("", np.multiply(errors["targets"], factor), np.multiply(errors["bias"], factor), "markers", 1)
        charts.insert(0, Chart("Bias", x_label, f"programmed less target ({unit})", [bias]))
    return charts


def _by_age(fit: Fit) -> list[Chart]:
    bakes = sorted({(state.temperature or 0, state.age or 0.0) for state in fit.states})
    shifts, stds = [], []
    for colour, bake in enumerate(shown(bakes), start=1):
        states = [each for each in fit.states if (each.temperature or 0, each.age) == bake]
        rows = [(each.as_read.mean, each.traces[0].values.mean(), each.std) for each in states]
        mean, shift, std = 1e6 * np.array(sorted(rows, key=lambda row: row[0] - row[1])).T
        label = f"{bake[1]:g} s" + ("" if states[0].temperature is None else f", {bake[0]:g} °C")
        shifts.append(Series(label, mean - shift, shift, "markers", colour))
        stds.append(Series(label, mean - shift, std, "markers", colour))
    x_label = "first reading (µS)"
    charts = [Chart("Mean change", x_label, "µS", shifts), Chart("Std of the change", x_label, "µS", stds)]
    if "arrhenius" in fit.figures and (drift := fit.device.drift):
        series = []
        for colour, degrees in enumerate(fit.figures["arrhenius"]["temperatures"], start=1):
            states = [each for each in fit.states if each.temperature == degrees]
            ages = [(each.age or 0) * drift.acceleration(degrees) for each in states]
            sizes = [1e6 * np.sqrt(np.mean(each.traces[0].values ** 2)) for each in states]
            series.append(Series(f"{degrees:g} °C", ages, sizes, "points", colour))
        x_label = f"equivalent age at {drift.temperature:g} °C (s)"
        charts.append(Chart("The bakes on one time axis", x_label, "rms change (µS)", series, True, True))
    return charts


def _look(fit: Fit, name: str) -> tuple:
    return ("line", 2) if name == fit.chosen.name else ("dashed", None)


def _envelope(values: Floats) -> tuple[Floats, Floats]:
    """The lowest and the highest value of each stretch, so that thinning hides no spike."""
    if len(values) <= 2 * _POINTS:
        return np.arange(len(values), dtype=float), values
    starts = np.linspace(0, len(values), _POINTS, endpoint=False).astype(int)
    ends = np.stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)], axis=1)
    return np.repeat(starts, 2).astype(float), ends.ravel()
