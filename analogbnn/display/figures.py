"""Figures and distances as text, rounded to what their intervals support, and distances as points of a chart."""

import math
from collections.abc import Sequence
from functools import partial

from analogbnn.comparing.verdicts import Distance
from analogbnn.display.content import Chart, Series, on_log_axis

_MOST_DIGITS = 5


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(share: float, places: int = 0) -> str:
    return f"{share:,.{places}%}"


def digits(value: float, count: int = 6) -> str:
    return f"{value:.{count}g}"


def span(values: Sequence[float], count: int, factor: float = 1.0) -> str:
    """From the least to the largest, each to `count` digits; or one figure, if they round to the same."""
    return " to ".join(dict.fromkeys(digits(factor * end(values), count) for end in (min, max)))


def show(value: object) -> str:
    """A table cell as text."""
    if value is None or value != value:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def decimals(low: float, high: float) -> int:
    """The decimal places that give an interval's half-width one digit, or two if the first is 1 or 2."""
    size = max(abs(low), abs(high))
    if not 0 < size < math.inf:
        return 0
    half_width = (high - low) / 2 or size / 20
    return min(-math.floor(math.log10(abs(half_width) / 3)), _MOST_DIGITS - 1 - math.floor(math.log10(size)))


def rounded(value: float | None, places: int, sign: str = "") -> str:
    if value is None or not math.isfinite(value):
        return show(value)
    number = round(value, places) + 0.0  # never -0
    if places > 9 or abs(number) >= 1e9:
        return f"{number:{sign}.2g}"
    return f"{number:{sign if number else ''},.{max(places, 0)}f}"


def show_interval(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return "-"
    return " to ".join(rounded(end, decimals(low, high)) for end in (low, high))


def show_estimate(value: float, low: float | None, high: float | None, sign: str = "") -> str:
    """`sign` is "+" for a change."""
    if low is None or high is None:
        return f"{value:{sign}.2g}"
    return f"{rounded(value, decimals(low, high), sign)} ({show_interval(low, high)})"


def show_distance(distance: float, low: float | None = None, high: float | None = None) -> str:
    """At most to the fourth decimal, which is finer than any margin, with the interval if there is one."""
    if low is None or high is None:
        return rounded(distance, 4 if abs(distance) < 0.01 else min(4, decimals(distance, distance)))
    value, *ends = (rounded(each, min(4, decimals(low, high)) if low < high else 4) for each in (distance, low, high))
    return f"{value} ({' to '.join(ends)})"


def roughly(distance: float) -> str:
    """Two digits, for a distance that has no interval."""
    return f"{float(f'{distance:.2g}'):g}" if abs(distance) >= 0.001 else show_distance(distance)


def show_si(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    power = min(0, max(-5, math.floor(math.log10(value) / 3))) if value else 0
    scaled = value / 1000**power
    places = 0 if round(scaled, 1) >= 100 else 1 if round(scaled, 2) >= 10 else 2
    return f"{scaled:,.{places}f} {('', *'mµnpf')[-power]}{unit}"


def with_interval(distance: Distance | None) -> str:
    return "-" if distance is None else show_distance(distance.distance, distance.low, distance.high)


def distance_chart(title: str, names: list[str], groups: dict[str, list[Distance]]) -> Chart:
    margin = next(iter(groups.values()))[0].margin
    shown = partial(on_log_axis, margin=margin)
    series = [
        Series(
            label,
            [k + 0.24 * (colour - (len(groups) + 1) / 2) for k in range(len(found))],
            [shown(each.distance) for each in found],
            "points",
            colour,
            ([shown(each.low) for each in found], [shown(each.high) for each in found]),
        )
        for colour, (label, found) in enumerate(groups.items(), start=1)
    ]
    series.append(Series("margin", [-0.5, len(names) - 0.5], [margin, margin], "dashed"))
    return Chart(title, "distance on the outputs", "", series, log_x=True, categories=names)
