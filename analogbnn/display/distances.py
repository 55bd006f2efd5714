"""Distances in tables and charts."""

from functools import partial

from analogbnn.comparing.verdicts import Distance
from analogbnn.display.content import Chart, Series, on_log_axis
from analogbnn.display.figures import show_distance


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
