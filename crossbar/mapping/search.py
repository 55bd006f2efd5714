"""The search: each layer starts from all the steps that apply, and drops those that do not help it. Then all layers
share out the spares, each where it takes off the most distance for its cost."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from crossbar.mapping.draft import Step
from crossbar.mapping.judging import Outcome, judged
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps import FITTED, SPARES, Recipe
from crossbar.mapping.steps.means import Compensation
from crossbar.mapping.steps.ranges import FittedRanges
from crossbar.mapping.steps.spares import ExtraReads
from crossbar.programming.spec import Spec

MARGIN = 0.005  # on the distance; analogbnn's verdicts have the same
_SURELY_WITHIN = 0.7 * MARGIN  # as for those verdicts, whose confidence intervals need the rest
HELPS = 0.98  # a step that costs anything must leave at most this share of its layer's loss; trials are no finer
_BEYOND_THE_MODEL = Compensation, FittedRanges  # they guard against what no trial shows: the silicon, and rare inputs
_NEGLIGIBLE = 1e-9
# A move must take off this much distance for as much energy again as the chip with its steps takes: the first, or the
# second once the distance is well within the margin. A loss that goes as 1 / energy then ends at the root of its start,
# so that better hardware both spends less and ends better. At a fixed target, the order would be left to chance.
_LEAST_GAIN, _LEAST_GAIN_WITHIN, _WELL_WITHIN = MARGIN / 500, MARGIN / 50, MARGIN / 10
# Once the chip is surely within the margin, 1% more cost must take this percentage off its distance. Otherwise an error
# that no spare shrinks, such as a DAC's, would keep the distance up, and the whole allowance would go on the others.
_LEAST_RETURN = 0.7
_USUAL_ALLOWANCE, _TO_REACH_THE_MARGIN = 2.0, 8.0  # times that energy
# Tiles, beyond which a chip takes only the usual allowance: 16 times HERMES's 64, and over a gigabyte to simulate.
_LARGE_CHIP = 1024
_OF_A_TILE = 0.25  # twice the tiles count as this much more energy, so that a layer that is seldom read stays small
_MOST_LOOK_UPS = 8  # reads of an embedding. They take next to no energy, and the mapping does not count their latency
_CHEAPEST_MOVE = 0.05  # of a layer's cost, which bounds a move's worth before it is tried


class StepTaken(NamedTuple):
    """The distance that a step takes off, by the tile model, and the joules that it adds to one sample."""

    step: Step
    gain: float | None = None
    energy: float = 0.0

    @property
    def name(self) -> str:
        return self.step.name


@dataclass(eq=False)
class Candidate:
    """One array, or a layer's `count` like it, with the steps that it has `taken`. Those of `given` come from the
    hardware and the options, and make its plain chip."""

    problem: MappingProblem
    count: float = 1
    given: Recipe = field(default_factory=Recipe)
    taken: dict[type[Step], StepTaken] = field(default_factory=dict)
    _outcomes: dict[Recipe, Outcome] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.given.plus(*(each.step for each in self.taken.values()))

    @property
    def steps(self) -> list[StepTaken]:
        return [self.taken.get(type(step), StepTaken(step)) for step in self.recipe]

    @property
    def best(self) -> Outcome:
        return self.tried(self.recipe)

    @property
    def plain(self) -> Outcome:
        return self.tried(self.given)

    @property
    def with_all_steps(self) -> Outcome:
        """What it costs does not depend on how good the hardware is."""
        return self.tried(self.fixed_recipe)

    @property
    def fixed_recipe(self) -> Recipe:
        """All the steps that apply, each as it is first proposed."""
        proposed = (step for kind in FITTED for step in kind.proposals(self.problem, None)[:1])
        return Recipe(proposed).plus(*self.given)

    def on(self, spec: Spec) -> "Candidate":
        """With the same steps, on another chip."""
        return Candidate(replace(self.problem, spec=spec), self.count, self.given, dict(self.taken))

    def tried(self, recipe: Recipe) -> Outcome:
        if recipe not in self._outcomes:
            self._outcomes[recipe] = judged(self.problem, recipe).times(self.count)
        return self._outcomes[recipe]

    def moves(self, kind: type[Step]) -> list[Outcome]:
        """Those of one kind that help."""
        now = self.recipe.get(kind)
        steps = [step for step in kind.proposals(self.problem, now) if step != now]
        outcomes = (self.tried(self.recipe.plus(step)) for step in steps if self.best.loss > _NEGLIGIBLE)
        return [each for each in outcomes if each.loss < HELPS * self.best.loss]

    def take(self, outcome: Outcome) -> None:
        """Of a recipe that differs in one step."""
        before = self.best
        step = next(each for each in outcome.recipe if each not in before.recipe)
        _, gain, energy = self.taken.get(type(step), StepTaken(step))
        gain = (gain or 0.0) + before.loss - outcome.loss
        self.taken[type(step)] = StepTaken(step, gain, energy + outcome.energy - before.energy)

    def choose_steps(self, kinds: Sequence[type[Step]] = FITTED) -> None:
        """Backward elimination. A step may help only beside others, as balancing does with a rotation, so each is
        judged with all the rest."""
        self.taken = {}
        may_need_calibration = Compensation().fits_columns(self.problem.spec.at_age(None))
        if self.plain.loss < _NEGLIGIBLE and not may_need_calibration:
            return
        best = self.tried(Recipe(step for step in self.fixed_recipe if type(step) in kinds).plus(*self.given))
        least = best.loss
        for kind in sorted(kinds, key=lambda kind: not kind.costs_energy):
            if self.given.get(kind) or not (now := best.recipe.get(kind)):
                continue
            others = (self.tried(best.recipe.plus(step)) for step in kind.proposals(self.problem, now) if step != now)
            best = min([best, *others], key=lambda each: each.loss)
            least = min(least, best.loss)
            if kind in _BEYOND_THE_MODEL:
                self.taken[kind] = StepTaken(now)
                continue
            lesser = self.tried(best.recipe.less(kind))
            if lesser.loss * (HELPS if kind.costs_energy else 1.0) <= least:
                best, least = lesser, min(least, lesser.loss)
            elif step := best.recipe.get(kind):
                self.taken[kind] = StepTaken(step, lesser.loss - best.loss, best.energy - lesser.energy)
        self.problem.kept.clear()
        if self.plain.loss * HELPS < best.loss and not may_need_calibration:
            self.taken = {}


class Move(NamedTuple):
    candidate: Candidate
    outcome: Outcome
    worth: float


def climb(
    candidates: Sequence[Candidate],
    kinds: Callable[[Candidate], Sequence[type[Step]]],
    cost: Callable[[Outcome], float],
    is_allowed: Callable[[Candidate, Outcome], bool],
) -> Iterator[Move]:
    """The moves, from the most distance for their cost on. Each is made when the next is asked for.

    A move is tried only once it could be the best: none is worth more after another move than it was before.
    """

    def worth(before: Outcome, after: Outcome) -> float:
        return (before.loss - after.loss) / max(cost(after) - cost(before), 1e-3 * cost(before), 1e-30)

    waiting: list[tuple[float, int, int, Outcome | None]] = [
        (-each.best.loss / max(_CHEAPEST_MOVE * cost(each.best), 1e-30), number, k, None)
        for number, each in enumerate(candidates)
        for k in range(len(kinds(each)))
    ]
    heapq.heapify(waiting)
    set_aside: dict[int, list[int]] = {}  # they may help after another kind of move
    while waiting:
        bound, number, k, tried_from = heapq.heappop(waiting)
        candidate = candidates[number]
        before = candidate.best
        allowed = [each for each in candidate.moves(kinds(candidate)[k]) if is_allowed(candidate, each)]
        if not allowed:
            set_aside.setdefault(number, []).append(k)
            continue
        after = max(allowed, key=lambda each: worth(before, each))
        if tried_from is not before:
            heapq.heappush(waiting, (-worth(before, after), number, k, before))
            continue
        yield Move(candidate, after, worth(before, after))
        candidate.take(after)
        for again in (k, *set_aside.pop(number, ())):
            heapq.heappush(waiting, (bound, number, again, None))


def share_out(
    candidates: Sequence[Candidate], allowance: float | str, room: float, advance: Callable[[float], None]
) -> None:
    """Within the tiles that there is `room` for. `advance` gets the share of the allowance that is spent.

    A number as the `allowance` is the most energy, over the plain chip's; and without a limit of tiles, the most tiles.
    Otherwise no step is given up, and the spares may double the chip. A small chip may take more, if that brings it
    within the margin.
    """

    def total(name: str, of: str = "best") -> float:
        return sum(getattr(getattr(each, of), name) for each in candidates)

    start = "with_all_steps" if isinstance(allowance, str) else "plain"
    energy, tiles = total("effort", start) or 1.0, total("tiles", start)
    for_its_size = min(max(_LARGE_CHIP / max(tiles, 1), _USUAL_ALLOWANCE), _TO_REACH_THE_MARGIN)
    most = for_its_size if isinstance(allowance, str) else allowance
    most_tiles = room if math.isfinite(room) else most * tiles
    cannot_afford_its_steps = total("effort") > most * energy
    if cannot_afford_its_steps:
        for each in candidates:
            each.choose_steps([kind for kind in FITTED if not kind.costs_energy])

    def kinds(candidate: Candidate) -> list[type[Step]]:
        hardware = candidate.problem.spec.hardware
        spares = [kind for kind in SPARES if getattr(hardware, kind.setting) == "auto"]
        return [*FITTED, *spares] if cannot_afford_its_steps else [*spares]

    def cost(outcome: Outcome) -> float:
        return outcome.effort / energy + _OF_A_TILE * outcome.tiles / tiles

    def is_allowed(candidate: Candidate, after: Outcome) -> bool:
        before = candidate.best
        reads = after.recipe.count_of(ExtraReads)
        if candidate.problem.looks_up and reads > max(_MOST_LOOK_UPS, before.recipe.count_of(ExtraReads)):
            return False
        spent = (total("effort") + after.effort - before.effort) / energy
        can_reach_the_margin = total("loss") * total("effort") / (most * energy) < MARGIN
        limit = most if can_reach_the_margin or not isinstance(allowance, str) else _USUAL_ALLOWANCE
        return spent <= limit and total("tiles") + after.tiles - before.tiles <= most_tiles

    def least_worth() -> float:
        loss = total("loss")
        least = _LEAST_GAIN_WITHIN if loss < _WELL_WITHIN else _LEAST_GAIN
        if loss > _SURELY_WITHIN:
            return least
        return max(least, _LEAST_RETURN * loss / sum(cost(each.best) for each in candidates))

    # Spares shrink some errors and not others, so a step that a layer dropped may pay afterwards.
    for kinds_of in (kinds, lambda _: FITTED):
        for move in climb(candidates, kinds_of, cost, is_allowed):
            if move.worth < least_worth():
                break
            advance(min((total("effort") / energy - 1) / max(most - 1, 1e-9), 1.0))
    for each in candidates:
        each.problem.kept.clear()
