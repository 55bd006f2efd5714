"""The error budget: a chip's distance, shared out among its non-idealities and layers.

The tile model gives each one's loss to first order, and the measured distance scales them. Where the two disagree, the
suspects are simulated.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from analogbnn.analyses.analysis import IDEAL, Analysis, Outcome, StudyContext
from analogbnn.analyses.measured_tiles import MEASURED_TILES, OFF_TARGET, MeasuredTiles, on_its_targets
from analogbnn.comparing.scorer import ChipResult
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.chip_layers import is_connected, maps_by_label
from analogbnn.deployment.design import Design, Losses, summed
from analogbnn.display.content import Heatmap, Panel, Table
from analogbnn.display.figures import roughly
from analogbnn.display.labels import non_ideality
from analogbnn.display.prose import Prose
from crossbar.engines import engine_named
from crossbar.mapping.search import Candidate
from crossbar.mapping.steps import Recipe
from crossbar.mapping.steps.spares import ColumnCopies
from crossbar.nonidealities import BY_NAME, NON_IDEALITIES, NonIdeality, Setup, active_anywhere, without
from crossbar.nonidealities.converter_errors import AdcQuantisation
from crossbar.nonidealities.nonideality import Timing
from crossbar.nonidealities.read_noise_errors import NoiseShape, ReadCorrelation
from crossbar.programming.spec import specify

_TRUSTED_WITHIN = 2.0  # the factor between the prediction and the measured distance
_LEADING_SHARE, _MOST_LEADING = 0.15, 2
_WORTH_SUGGESTING = 0.8  # of the distance is left, at most
_MOST_ROWS, _LEAST_SHARE = 24, 0.005


@dataclass(frozen=True)
class Suggestion:
    """Hardware `settings` to try, with the distance that they would leave, and their factor on the arrays' energy."""

    settings: dict[str, Any]
    distance: float
    energy_factor: float


@dataclass(frozen=True)
class ErrorBudget:
    """`causes` and `unexplained` add up to the distance on the outputs, largest first. `layers` shares each cause out,
    where the tile model sees it. `predicted` is the tile model's own distance, and `simulated` names the causes whose
    part is what a chip without them gained."""

    causes: Losses
    unexplained: float
    layers: dict[str, Losses]
    predicted: float
    simulated: tuple[str, ...]
    suggestion: Suggestion | None

    @property
    def total(self) -> float:
        return sum(self.causes.values()) + self.unexplained

    @property
    def explains_little(self) -> bool:
        return next(iter(self.causes.values()), 0.0) <= self.unexplained


def _run(study: StudyContext) -> ErrorBudget | None:
    if study.design is None:
        return None
    outcome = study.outcome
    given = study.bench, study.design, study.setup, outcome.analog
    if outcome.is_real:
        return _of_real_silicon(*given, outcome.record(MEASURED_TILES))
    ideal = outcome.chips.get(IDEAL)
    shape_may_show = ideal.comparison.outputs.verdict != "equivalent" if ideal else study.bench.is_stochastic
    return _of_simulated_silicon(*given, shape_may_show and engine_named(outcome.sampling.engine).draws_shape)


def _of_simulated_silicon(
    bench: Testbench, design: Design, setup: Setup, chip: ChipResult, shape_may_show: bool
) -> ErrorBudget:
    measured = chip.comparison.outputs
    bench.progress("The error budget", 0, 1)
    layers = design.losses_by_cause(setup)
    losses = summed(layers)
    predicted = sum(losses.values())
    low = measured.distance if measured.low is None else measured.low
    high = measured.distance if measured.high is None else measured.high
    distance = measured.distance if measured.distance > 0 else min(predicted, max(high, 0.0))  # by chance
    divergence = chip.scores.get("token_kl")  # for a language model, it is this that the tile model predicts
    least, most = (low, high) if divergence is None else (divergence, divergence)
    is_trusted = least / _TRUSTED_WITHIN <= predicted <= most * _TRUSTED_WITHIN
    gains = {}
    if measured.verdict != "equivalent" and low > 0 and not is_trusted:
        gains = _gains_without(
            bench, design, setup, _suspects(setup, losses, predicted < least, shape_may_show), distance
        )
    causes = _reconciled(losses, gains, distance)
    factors = {name: causes[name] / loss if loss else 0.0 for name, loss in losses.items()}
    budget = ErrorBudget(
        causes=causes,
        unexplained=max(distance - sum(causes.values()), 0.0),
        layers={label: {name: factors[name] * loss for name, loss in own.items()} for label, own in layers.items()},
        predicted=predicted,
        simulated=tuple(gains),
        suggestion=None,
    )
    if measured.verdict == "different" and losses:
        budget = replace(budget, suggestion=_suggestion(design, setup, budget, bench.sampling.optimise))
    bench.progress("The error budget", 1, 1)
    return budget


def _of_real_silicon(
    bench: Testbench, design: Design, setup: Setup, chip: ChipResult, tiles: MeasuredTiles | None
) -> ErrorBudget:
    """Measured conductances get what the chip gains on its targets. No other cause gets more than the tile model gives
    it, and what is left stays unexplained."""
    real = bench.subject.chip
    assert real is not None
    distance = max(chip.comparison.outputs.distance, 0.0)
    replaced = {kind.name for kind in NON_IDEALITIES if tiles and kind.timing is Timing.CHIP and kind.changes_devices()}
    of_the_card = {kind.name for kind in NON_IDEALITIES if kind.timing is not Timing.DESIGN}  # not known of real tiles
    maps = maps_by_label(real)
    layers = {
        label: {k: loss for k, loss in own.items() if k not in (of_the_card if is_connected(maps[label]) else replaced)}
        for label, own in design.losses_by_cause(setup).items()
    }
    predicted, gain = sum(summed(layers).values()), 0.0
    if tiles:
        left = bench.rounds.judge(on_its_targets(real), "chip on its targets", most=1)[1].outputs.distance
        gain = min(max(distance - left, 0.0), distance)
    factor = min((distance - gain) / predicted, 1.0) if predicted else 0.0
    layers = {label: {name: factor * loss for name, loss in own.items()} for label, own in layers.items()}
    for tile in tiles.tiles if tiles else ():
        own = layers.setdefault(tile.layer, {})
        own[OFF_TARGET] = own.get(OFF_TARGET, 0.0) + gain * tile.share
    causes = summed(layers)
    simulated = (OFF_TARGET,) if tiles else ()
    return ErrorBudget(causes, max(distance - sum(causes.values()), 0.0), layers, predicted, simulated, None)


def _suspects(setup: Setup, losses: Losses, is_missing_some: bool, shape_may_show: bool) -> list[type[NonIdeality]]:
    """The leading causes; and, if the prediction is too small, those of which the tile model sees nothing or too
    little."""
    leading = [name for name, loss in losses.items() if loss > _LEADING_SHARE * sum(losses.values())]
    ruled_out = [ReadCorrelation] if shape_may_show else [ReadCorrelation, NoiseShape]  # they change no distance
    hidden = [
        kind
        for kind in active_anywhere(*setup)
        if is_missing_some and (kind.is_measurable or not kind.is_modelled) and kind not in ruled_out
    ]
    return [*dict.fromkeys([*hidden, *(BY_NAME[name] for name in leading[:_MOST_LEADING])])]


def _gains_without(
    bench: Testbench, design: Design, setup: Setup, suspects: list[type[NonIdeality]], distance: float
) -> Losses:
    """On the same chip, with the same random numbers. Without its ADCs it has none of their errors either."""
    gains = {}
    for kind in suspects:
        chip = bench.variant(*without([kind], *setup), design)
        left = bench.rounds.judge(chip, f"chip without {kind.term}", most=1)[1].outputs
        del chip  # before the next is programmed
        gains[kind.name] = min(max(distance - (left.distance if left.high is None else left.high), 0.0), distance)
    if AdcQuantisation in suspects:
        of_errors = sum(gains[kind.name] for kind in suspects if kind.within_adc and kind is not AdcQuantisation)
        gains[AdcQuantisation.name] = max(gains[AdcQuantisation.name] - of_errors, 0.0)
    return gains


def _reconciled(losses: Losses, gains: Losses, distance: float) -> Losses:
    """A simulated cause has at least its gain. The rest goes by the prediction, as far as that can be trusted."""
    total_gain, predicted = sum(gains.values()), sum(losses.values())
    parts = {name: gain * min(1.0, distance / total_gain) for name, gain in gains.items() if gain}
    rest = distance - sum(parts.values())
    factor = rest / predicted if predicted else 0.0
    factor = min(factor, _TRUSTED_WITHIN) if gains else factor
    parts = {name: parts.get(name, 0.0) + factor * losses.get(name, 0.0) for name in parts | losses}
    return dict(sorted(parts.items(), key=lambda item: -item[1]))


def _suggestion(design: Design, setup: Setup, budget: ErrorBudget, optimises: bool) -> Suggestion | None:
    """The first cause's own settings, or else twice the energy. Doubling every array's columns stands for the latter,
    and the mapping will spend it better."""
    hardware = setup.hardware
    cause = next(iter(budget.causes))
    if settings := BY_NAME[cause].of(hardware).eased(specify(*setup)):
        own = {
            pattern: {k: v for k, v in each.items() if k not in settings} for pattern, each in hardware.layers.items()
        }
        after = design.outcomes(setup.with_hardware(**settings, layers=own))
    elif optimises and BY_NAME[cause].is_modelled and not hardware.tiles:
        spent = design.total("effort") / (sum(each.plain.effort for each in design.candidates.values()) or 1.0)
        settings = {"energy_allowance": min(math.ceil(2 * spent), 1000)}
        after = design.outcomes(setup, _with_twice_the_columns)
    else:
        return None
    before = [each.best for each in design.candidates.values()]
    gain = sum(each.loss for each in before) - sum(each.loss for each in after)
    share_left = max(1 - gain / (budget.predicted or 1.0), 0.0)
    energy_factor = sum(each.energy for each in after) / (sum(each.energy for each in before) or 1.0)
    distance = share_left * sum(budget.causes.values()) + budget.unexplained
    return Suggestion(settings, distance, energy_factor) if share_left <= _WORTH_SUGGESTING else None


def _with_twice_the_columns(candidate: Candidate) -> Recipe:
    now: Any = candidate.recipe.get(ColumnCopies)
    count = min(2 * now.count if now else 2, ColumnCopies.most(candidate.problem))
    return candidate.recipe.plus(ColumnCopies(count))


def _panels(budget: ErrorBudget, result: Outcome) -> list[Panel]:
    if not (total := budget.total):
        return []
    parts = {non_ideality(name): part for name, part in budget.causes.items()}
    parts |= {"unexplained": budget.unexplained} if budget.unexplained > _LEAST_SHARE * total else {}
    simulated = {non_ideality(name) for name in budget.simulated}
    rows = [
        (name, roughly(part), f"{part / total:.0%}", "simulated" if name in simulated else "")
        for name, part in parts.items()
    ]
    picture = _picture(budget, total)
    table = Table(("cause", "part", "share", ""), rows)
    return [Panel("Error budget", _TEMPLATE.text("panel", budget), [picture] if picture else [], [table])]


def _picture(budget: ErrorBudget, total: float) -> Heatmap | None:
    """Where layers are many, those that differ only in their block's number share a row."""
    rows: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(budget.causes)))
    for label, losses in budget.layers.items():
        row = re.sub(r"(?<![^.])\d+(?=\.)", "*", label) if len(budget.layers) > _MOST_ROWS else label
        rows[row] += [losses.get(name, 0.0) / total for name in budget.causes]
    largest = sorted(rows, key=lambda label: -rows[label].sum())[:_MOST_ROWS]
    labels = [label for label in rows if label in largest]
    shares = np.array([rows[label] for label in labels])
    if not (shown := shares.sum(0) > _LEAST_SHARE).any():
        return None
    causes = [non_ideality(name) for name, is_shown in zip(budget.causes, shown, strict=True) if is_shown]
    return Heatmap("Share of the distance", labels, causes, shares[:, shown])


def about_the_suggestion(suggestion: Suggestion) -> str:
    return _TEMPLATE.text("to_try", suggestion)


_TEMPLATE = Prose(
    """
% macro panel(budget)
  Each cause's part of the distance on the outputs.
  % if OFF_TARGET in budget.simulated
    The conductances' part is what the same chip gains on its targets. No other cause gets more than the tile model
    predicts for it.
  % else
    The tile model and one backward pass predict {{ budget.predicted | roughly }} in all, and the parts are scaled to
    the measured {{ budget.total | roughly }}.
    % if budget.simulated
      Those two are far apart, so the chip was also simulated without each leading cause.
    % endif
  % endif
% endmacro

% macro to_try(suggestion)
  % for name, value in suggestion.settings.items()
    {{ name }} = {{ value | digits }} {{ "and" if not loop.last }}
  % endfor
  in `hardware`, which is predicted to leave a distance of about {{ suggestion.distance | roughly }}, for
  {{ suggestion.energy_factor | digits(2) }} times the arrays' energy
% endmacro
""",
    OFF_TARGET=OFF_TARGET,
)

ERROR_BUDGET = Analysis("error_budget", _run, panels=_panels, needs_the_chip=False)
