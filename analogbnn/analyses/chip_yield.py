"""Chip-to-chip variation and yield."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy import stats

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.verdicts import Distance
from analogbnn.display.content import Panel, Table
from analogbnn.display.figures import distance_chart, show_estimate
from analogbnn.display.labels import LEVELS, score_name
from analogbnn.display.prose import Prose
from analogbnn.stats.tally import Spread, spread

_GOOD_YIELD = 0.9


@dataclass(frozen=True)
class Yield:
    """`good` is the yield: the share of chips whose distance at the study's level is within the margin, and that
    no check finds `different`."""

    distances: list[Distance]
    spreads: dict[str, Spread]
    good: float
    good_low: float
    good_high: float


def _run(study: StudyContext) -> Yield | None:
    if study.options.chips == 1:
        return None
    bench = study.bench
    chips = [study.outcome.analog]
    for number in range(1, study.options.chips):
        further = bench.examine(bench.program(*study.setup, number), f"chip {number + 1}", most=USUAL_SAMPLES)[0]
        chips.append(replace(further, draws={}, statistics={}))
    distances = [chip.comparison.leading(study.outcome.level)[1] for chip in chips]
    spreads = {"distance": spread([each.distance for each in distances])}
    spreads |= {name: spread([chip.scores[name] for chip in chips]) for name in chips[0].scores}
    return Yield(distances, spreads, *share_within_the_margin(distances))


def share_within_the_margin(distances: Sequence[Distance]) -> tuple[float, float, float]:
    """With its 95% interval, by Clopper and Pearson."""
    passed = sum(each.distance <= each.margin and each.verdict != "different" for each in distances)
    good = stats.binomtest(passed, len(distances))
    low, high = good.proportion_ci()
    return float(good.statistic), float(low), float(high)


def _panels(chips: Yield, result: Outcome) -> list[Panel]:
    shown = chips.distances[:25]
    chart = distance_chart("Chips", [str(k + 1) for k in range(len(shown))], {"": shown})
    rows = [
        (score_name(key), show_estimate(each.mean, each.low, each.high), f"{each.std:.2g}")
        for key, each in chips.spreads.items()
    ]
    table = Table(("", "mean (95% interval)", "std between chips"), rows)
    return [Panel("Chip-to-chip variation and yield", _TEMPLATE.text("panel", chips, result), [chart], [table])]


_TEMPLATE = Prose(
    """
% macro losses(chips, result)
  % if chips.good < GOOD_YIELD and result.leading[1].verdict != "different"
    But only {{ chips.good | percent }} of such chips pass.
  % endif
% endmacro

% macro lead(chips, result)
  The yield is {{ chips.good | percent }} (95% interval {{ chips.good_low | percent }} to
  {{ chips.good_high | percent }}): that share of {{ chips.distances | length }} chips are within the margin on
  the {{ LEVELS[result.level] }}.
  % set unclear = chips.distances | selectattr("verdict", "eq", "inconclusive") | list | length
  % if unclear
    {{ unclear }} of them lie so near it that more `samples` could change the yield.
  % endif
% endmacro

% macro panel(chips, result)
  {{ lead(chips, result) }} Each is programmed afresh; the other panels show the first. {{ LOG_AXIS_NOTE }}
% endmacro
""",
    GOOD_YIELD=_GOOD_YIELD,
    LEVELS=LEVELS,
)

YIELD = Analysis("chips", _run, panels=_panels, template=_TEMPLATE)
