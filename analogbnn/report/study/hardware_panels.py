"""The panels on a chip's ablations, mitigation and yield."""

from functools import partial

from analogbnn.report.content import LOG_AXIS_NOTE, Chart, Panel, Series, Table, on_log_axis
from analogbnn.report.figures import show_distance, show_estimate
from analogbnn.report.labels import non_ideality, score_name, show_change, show_score
from analogbnn.studies.ablations import Ablations
from analogbnn.studies.chip_yield import Yield
from analogbnn.studies.results import Mitigation
from analogbnn.studies.sides import Chip
from analogbnn.studies.verdicts import Comparison, Distance

AIMS = {"nll": 0.02, "calibration_error": 0.01}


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


def ablations_panel(budget: Ablations) -> Panel:
    def cells(*comparisons: Comparison) -> list[str]:
        return [with_interval(getattr(each, level)) for level in ("outputs", "predictive") for each in comparisons]

    effects, layers = budget.effects, budget.layers
    groups = {
        "alone": [each.alone.outputs for each in effects],
        "left out": [each.left_out.outputs for each in effects],
    }
    charts = (
        [distance_chart("Non-idealities", [non_ideality(each.effect) for each in effects], groups)] if effects else []
    )
    charts.append(distance_chart("Layers", list(layers), {"alone on the chip": [c.outputs for c in layers.values()]}))
    header = ("non-ideality", "outputs: alone", "outputs: left out", "predictive: alone", "predictive: left out")
    tables = [
        Table(header, [(non_ideality(each.effect), *cells(each.alone, each.left_out)) for each in effects]),
        Table(("layer alone on the chip", "outputs", "predictive"), [(name, *cells(c)) for name, c in layers.items()]),
    ]
    text = (
        "Each non-ideality alone on otherwise perfect hardware, and the whole chip without it, with 95% "
        "intervals. One that matters is large alone, and leaving it out helps. They do not add up. " + LOG_AXIS_NOTE
    )
    if any(each.alone.effective_samples for each in effects):
        text += " Correlated reads keep each sample's distribution, so their harm shows in a check of their own."
    return Panel("Ablations", text, charts, tables)


def ablations_finding(budget: Ablations, whole: Distance) -> str:
    if not budget.effects:
        return "There is no non-ideality to leave out."
    if whole.verdict == "equivalent":
        return "The ablations have no gap to explain: all effects together stay within the margin."
    worst = budget.effects[0]
    layer, alone = next(iter(budget.layers.items()))
    text = "No effect alone is shown to take the outputs past the margin."
    if worst.alone.outputs.verdict == "different":
        text = (
            f"The largest effect alone is {non_ideality(worst.effect)}: {with_interval(worst.alone.outputs)}, and "
            f"without it the chip lies at {with_interval(worst.left_out.outputs)}."
        )
    cures = [each for each in budget.effects if each.left_out.outputs.distance < whole.distance / 4]
    if whole.verdict == "different" and len(cures) > 1 and worst.alone.outputs.distance < whole.distance / 4:
        without = " or ".join(
            f"{non_ideality(each.effect)} ({show_distance(each.left_out.outputs.distance)})" for each in cures
        )
        text = f"The harm comes from effects that act together: most of it goes without either {without}. {text}"
    if alone.outputs.verdict == "different":
        text += f" The worst layer is {layer}, at {with_interval(alone.outputs)}."
    return text


def mitigation_finding(mitigation: Mitigation) -> str:
    parts = [
        f"its {score_name(name)} changes by {show_change(name, change)}, "
        f"which {'meets' if change.change <= aim else 'misses'} the aim of at most {show_score(name, aim)}"
        for name, aim in AIMS.items()
        if name in mitigation.changes
        for change in [mitigation.changes[name]]
    ]
    if not parts:
        return f"Before mitigation the chip lay at {with_interval(mitigation.before.comparison.outputs)}."
    return f"The chip after mitigation, against the unconstrained software network: {'; '.join(parts)}."


def mitigation_panel(mitigation: Mitigation, after: Chip) -> Panel:
    sides = mitigation.software, mitigation.before, after
    rows: list[tuple] = [
        (score_name(key), *(show_score(key, side.scores[key], change) for side in sides), show_change(key, change))
        for key, change in mitigation.changes.items()
    ]
    distances = (with_interval(chip.comparison.outputs) for chip in (mitigation.before, after))
    rows.append(("distance from its own software network", "", *distances, ""))
    header = ("", "unconstrained software", "chip before", "chip after", "after less software (95% interval)")
    text = "Before is the unconstrained network; after is with hardware-aware training or recalibration."
    return Panel("Before and after", text, tables=[Table(header, rows)])


def yield_finding(chips: Yield) -> str:
    interval = f"95% interval {chips.good_low:.0%} to {chips.good_high:.0%}"
    text = f"Of {len(chips.distances)} chips, {chips.good:.0%} have a distance within the margin ({interval})."
    if unclear := sum(each.verdict == "inconclusive" for each in chips.distances):
        text += f" The verdict on {unclear} of them is inconclusive, so more samples may move them across it."
    return text


def yield_panel(chips: Yield) -> Panel:
    shown = chips.distances[:25]
    chart = distance_chart("Chips", [str(k + 1) for k in range(len(shown))], {"": shown})
    rows = [
        (score_name(key), show_estimate(each.mean, each.low, each.high), f"{each.std:.2g}")
        for key, each in chips.spreads.items()
    ]
    text = f"{yield_finding(chips)} Each is programmed afresh; the other panels show the first."
    table = Table(("", "mean (95% interval)", "std between chips"), rows)
    return Panel("Chip-to-chip variation and yield", f"{text} {LOG_AXIS_NOTE}", [chart], [table])
