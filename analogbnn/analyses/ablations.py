"""Ablations of each non-ideality and of each layer, which check the error budget by simulation."""

from dataclasses import dataclass

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.chip_layers import maps_by_label, with_one_layer_on_chip
from analogbnn.display.content import Panel, Table
from analogbnn.display.figures import distance_chart, with_interval
from analogbnn.display.labels import non_ideality
from analogbnn.display.prose import Prose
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
    return [Panel("Ablations", _TEMPLATE.text("panel", budget), charts, tables)]


_TEMPLATE = Prose(
    """
% macro panel(budget)
  Each non-ideality alone on otherwise perfect hardware, and the whole chip without it, with 95% intervals. One that
  matters is large alone, and leaving it out helps. They do not add up. {{ LOG_AXIS_NOTE }}
  % if budget.effects | selectattr("alone.effective_samples") | list
    Correlated reads keep each sample's distribution, so their harm shows in a check of their own.
  % endif
% endmacro

% macro findings(budget, result)
  % set whole = result.analog.comparison.outputs
  % if not budget.effects
    There is no non-ideality to leave out.
  % elif whole.verdict == "equivalent"
    The ablations have no gap to explain: all effects together stay within the margin.
  % else
    % set worst = budget.effects[0]
    % set cures = budget.effects | selectattr("left_out.outputs.distance", "lt", whole.distance / 4) | list
    % if whole.verdict == "different" and cures | length > 1 and worst.alone.outputs.distance < whole.distance / 4
      The harm comes from effects that act together: most of it goes without either
      % for cure in cures
        {{ cure.effect | non_ideality }}
        ({{ cure.left_out.outputs.distance | show_distance }}){{ "." if loop.last else " or" }}
      % endfor
    % endif
    % if worst.alone.outputs.verdict == "different"
      The largest effect alone is {{ worst.effect | non_ideality }}: {{ worst.alone.outputs | with_interval }}, and
      without it the chip lies at {{ worst.left_out.outputs | with_interval }}.
    % else
      No effect alone is shown to take the outputs past the margin.
    % endif
    % set layer, alone = budget.layers.items() | first
    % if alone.outputs.verdict == "different"
      The worst layer is {{ layer }}, at {{ alone.outputs | with_interval }}.
    % endif
  % endif
% endmacro
""",
    non_ideality,
    with_interval,
)

ABLATIONS = Analysis("budget", _run, panels=_panels, template=_TEMPLATE)
