"""How far noise that is fresh at every read lies from one weight draw for each input."""

import math
from dataclasses import dataclass

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.rounds import Rounds
from analogbnn.comparing.testbench import Testbench
from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.chip_layers import has_correlated_reads
from analogbnn.display.content import Panel, Table
from analogbnn.display.figures import with_interval
from analogbnn.display.labels import LEVELS, score_name, show_score
from analogbnn.display.prose import Prose
from analogbnn.nn.held_weights import Held
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find
from analogbnn.tasks.scoring import scores_of

_GROUPS, _TOGETHER_FOR_SCORES = 10, 125


@dataclass(frozen=True)
class HeldComparison:
    """The scores of the software network that holds its draws, and each other network's distance from it."""

    scores: dict[str, float]
    comparisons: dict[str, Comparison]


def can_hold(bench: Testbench) -> bool:
    """Whether holding the weights for a whole input is possible, and would change anything."""
    is_possible = bool(find(bench.network, MeanFieldMap)) and (bench.task is None or bool(bench.task.bounded_measure))
    return is_possible and not bench.holds_weights and max(layer.reads for layer in bench.workload.layers.values()) > 1


def _run(study: StudyContext) -> HeldComparison | None:
    """To save time several inputs share a draw, which leaves each one's distribution as it is."""
    bench = study.bench
    if bench.saves_time or not can_hold(bench) or study.outcome.analog.comparison.uncertainty_kept is None:
        return None
    samples = {name: each for name, each in study.samples.items() if not has_correlated_reads(each.network)}
    seed = bench.seed("held")
    label = "network with held weights"
    held = Held(bench.network, math.ceil(len(bench.examples) / _GROUPS))
    rounds = Rounds(
        held,
        bench.examples,
        bench.sampling.samples,
        bench.prediction_samples,
        bench.task,
        seed,
        bench.progress,
        label,
        False,
    )
    scores = {}
    if bench.task and bench.scorer.scored:
        held = Held(bench.network, _TOGETHER_FOR_SCORES)
        scores = scores_of(bench.task, bench.scorer.statistics(held, bench.test, seed, "held weights for scores"))
    return HeldComparison(scores, {name: rounds.at(each.count).judge_samples(each) for name, each in samples.items()})


def _panels(held: HeldComparison, result: Outcome) -> list[Panel]:
    distances = [
        (name, LEVELS[level], distance.verdict, with_interval(distance))
        for name, comparison in held.comparisons.items()
        for level, distance in comparison.levels.items()
    ]
    scores = [
        (score_name(key, result.task), show_score(key, result.software.scores[key]), show_score(key, value))
        for key, value in held.scores.items()
    ]
    text = _TEMPLATE.text("panel")
    tables = [
        Table(("noise at every read", "level", "verdict", "distance (95% interval)"), distances),
        Table(("score in software", "a draw for each read", "a draw for each input"), scores),
    ]
    return [Panel("One draw for each input", text, tables=[table for table in tables if table.rows], folded=True)]


_TEMPLATE = Prose(
    """
% macro findings(held, result)
  % set distance = held.comparisons.software.outputs
  Arrays draw afresh for every patch, token and step, and so does the software network above. Most Bayesian software
  holds one draw for each input. Between those two ways, in software, the verdict is {{ distance.verdict }}:
  {{ distance | with_interval }}.
% endmacro

% macro panel()
  Most Bayesian software draws the weights once for a whole image or sequence. Errors then add up across its patches or
  steps, where fresh draws average out. These are the distances from the same network run that way.
% endmacro
""",
    with_interval,
)

HELD = Analysis("held", _run, panels=_panels, template=_TEMPLATE)
