"""Ablations of each non-ideality and of each layer, which check the error budget by simulation."""

from dataclasses import dataclass

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.chip_layers import maps_by_label, with_one_layer_on_chip
from analogbnn.display.content import LOG_AXIS_NOTE, Panel, Table
from analogbnn.display.distances import distance_chart, with_interval
from analogbnn.display.figures import show_distance
from analogbnn.display.labels import non_ideality
from crossbar.nonidealities import Setup, active_anywhere, with_only, without


@dataclass(frozen=True)
class Ablation:
    """The chip with only this effect, and with every effect but this one."""

    effect: str
    alone: Comparison
    left_out: Comparison


@dataclass(frozen=True)
class Ablations:
    """Both are in order of falling distance on the outputs. In `layers`, one layer is on the chip at a time."""

    effects: list[Ablation]
    layers: dict[str, Comparison]


def _run(study: StudyContext) -> Ablations | None:
    """Every chip has the recipes of the study's design."""
    if not study.options.budget:
        return None
    bench, chip, design, setup = study.bench, study.chip, study.design, study.setup

    def judge(other: Setup, label: str) -> Comparison:
        return bench.rounds.judge(bench.variant(*other, design), label, USUAL_SAMPLES)[1]

    effects = [
        Ablation(
            kind.name,
            judge(with_only(kind, *setup), f"chip with {kind.name} alone"),
            judge(without([kind], *setup), f"chip without {kind.name}"),
        )
        for kind in active_anywhere(*setup)
    ]
    layers = {
        label: bench.rounds.judge(
            with_one_layer_on_chip(bench.network, chip, array_map), f"layer {label} alone", USUAL_SAMPLES
        )[1]
        for label, array_map in maps_by_label(chip).items()
    }
    return Ablations(
        sorted(effects, key=lambda ablation: -ablation.alone.outputs.distance),
        dict(sorted(layers.items(), key=lambda item: -item[1].outputs.distance)),
    )


def _panels(budget: Ablations, result: Outcome) -> list[Panel]:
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
    return [Panel("Ablations", text, charts, tables)]


def _findings(budget: Ablations, result: Outcome) -> list[str]:
    whole = result.analog.comparison.outputs
    if not budget.effects:
        return ["There is no non-ideality to leave out."]
    if whole.verdict == "equivalent":
        return ["The ablations have no gap to explain: all effects together stay within the margin."]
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
    return [text]


ABLATIONS = Analysis("budget", _run, panels=_panels, findings=_findings)
