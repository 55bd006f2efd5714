"""The pipeline: each array takes the steps that help it, and then all share out the copies that the chip can afford."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from crossbar.mapping.judging import Outcome, judged
from crossbar.mapping.mapping import LastFeedbacks
from crossbar.mapping.mapping_steps import COPIES, STEPS, Recipe, Step, with_given_copies
from crossbar.mapping.problem import Problem
from crossbar.programming.spec import Spec

WORTH_IT = 0.98  # a step must leave at most this share of its array's loss
NEGLIGIBLE = 1e-9
# Doubling the plain chip must win at least this distance, which is a tenth of the margin, and this share of the loss.
_LEAST_GAIN, _LEAST_SHARE = 0.0005, 0.2
_COSTLY = 0.005  # of the plain chip's energy


class StepTaken(NamedTuple):
    """The distance that a step took off, by the tile model, and the joules that it added to one sample."""

    name: str
    gain: float | None
    energy: float


@dataclass
class Candidate:
    """One array, or a layer's `count` like it, on its way from the nearest levels to its recipe."""

    problem: Problem
    count: int = 1
    changes: dict[str, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0.0, 0.0]))
    feedbacks: LastFeedbacks | None = None  # while copies are shared out, since they take memory

    def __post_init__(self) -> None:
        self.plain = self.best = self.tried(Recipe())

    def tried(self, recipe: Recipe, spec: Spec | None = None) -> Outcome:
        """On its own chip, or on another."""
        return judged(self.on(spec) if spec else self.problem, recipe, self.feedbacks).times(self.count)

    def on(self, spec: Spec) -> Problem:
        return replace(self.problem, spec=spec)

    def take_given_copies(self) -> None:
        """Those that the hardware names are part of its plain chip."""
        for step in COPIES:
            if (recipe := with_given_copies(step, self.problem, self.best.recipe)) != self.best.recipe:
                self.take(step, self.tried(recipe))
        self.plain = self.best

    def best_with(self, step: Step) -> Outcome | None:
        """None unless it helps."""
        if self.best.loss < NEGLIGIBLE:
            return None
        found = min(
            map(self.tried, step.proposals(self.problem, self.best.recipe)), key=lambda each: each.loss, default=None
        )
        return found if found and found.loss < WORTH_IT * self.best.loss else None

    def take(self, step: Step, outcome: Outcome) -> None:
        self.changes[step.name][0] += self.best.loss - outcome.loss
        self.changes[step.name][1] += outcome.energy - self.best.energy
        self.best = outcome

    def take_all_that_help(self) -> None:
        """A step may help only beside a later one, as balancing does with a rotation. So one that did not is tried
        again if the loss has halved since."""
        tried_at = dict.fromkeys(STEPS, math.inf)
        for step in (*STEPS, *STEPS):
            if step.is_in(self.best.recipe) or 2 * self.best.loss > tried_at[step]:
                continue
            tried_at[step] = self.best.loss
            if found := self.best_with(step):
                self.take(step, found)

    @property
    def steps(self) -> list[StepTaken]:
        return [
            StepTaken(step.name, *self.changes[step.name]) for step in (*STEPS, *COPIES) if step.is_in(self.best.recipe)
        ]


def share_out(candidates: Sequence[Candidate], allowance: float, room: float, advance: Callable[[float], None]) -> None:
    """Within `allowance` times the plain chip's energy, and the tiles that there is `room` for; or if that is infinite,
    `allowance` times its tiles. `advance` gets the share that is spent.

    Copies go where they take off the most distance for their cost. A costly step that does less for its energy than
    the next copy would is then given up for more of them.
    """
    for each in candidates:
        each.feedbacks = LastFeedbacks()
    budget = _Budget(candidates, allowance, room, advance)
    budget.give_up_steps(until_within=True)
    if budget.give_up_steps(worth=budget.buy_copies()):
        budget.buy_copies()
    for each in candidates:  # copies change what rounding and noise are left
        each.feedbacks = None
        if any(step.is_in(each.best.recipe) for step in COPIES):
            budget.take_free_steps(each)


class _Offer(NamedTuple):
    """One kind of copy for one candidate. `rank` is minus its worth, or a bound on that unless the candidate is still
    at `start`."""

    rank: float
    number: int
    kind: int
    start: Outcome | None = None
    outcome: Outcome | None = None


class _Budget:
    def __init__(
        self, candidates: Sequence[Candidate], allowance: float, room: float, advance: Callable[[float], None]
    ) -> None:
        self.candidates, self.allowance, self.advance = candidates, allowance, advance
        self.plain_energy = sum(each.plain.energy for each in candidates) or 1.0
        self.plain_tiles = sum(each.plain.tiles for each in candidates)
        self.most_tiles = room if math.isfinite(room) else allowance * self.plain_tiles

    @property
    def _energy(self) -> float:
        return sum(each.best.energy for each in self.candidates) / self.plain_energy

    @property
    def _least_worth(self) -> float:
        least = max(_LEAST_GAIN, _LEAST_SHARE * sum(each.best.loss for each in self.candidates))
        return least / max(1.0, self._energy / 2)

    def buy_copies(self) -> float:
        """Gives the worth of the best that it had to leave."""
        # A step is tried only once it could be the best. At most, twice the energy halves the loss; and a step is worth
        # no more after a further copy than it was before.
        offers = [
            _Offer(-each.best.loss * self.plain_energy / max(2 * each.best.energy, 1e-30), number, kind)
            for number, each in enumerate(self.candidates)
            for kind in range(len(COPIES))
        ]
        heapq.heapify(offers)
        shelved: dict[int, list[_Offer]] = defaultdict(list)  # they may help after another kind of copy
        left = 0.0
        while offers and -offers[0].rank > self._least_worth:
            offer = heapq.heappop(offers)
            candidate, step = self.candidates[offer.number], COPIES[offer.kind]
            outcome = offer.outcome if offer.start is candidate.best else candidate.best_with(step)
            worth = self._worth(candidate.best, outcome) if outcome else 0.0
            if not (outcome and self._is_affordable(candidate.best, outcome)):
                left = max(left, worth)
                shelved[offer.number].append(offer)
            elif outcome is not offer.outcome:
                heapq.heappush(offers, offer._replace(rank=-worth, start=candidate.best, outcome=outcome))
            else:
                candidate.take(step, outcome)
                self.advance((self._energy - 1) / max(self.allowance - 1, 1e-9))
                for again in (offer, *shelved.pop(offer.number, ())):
                    heapq.heappush(offers, again._replace(rank=offer.rank))
                if self._energy > self.allowance - _COSTLY:
                    return max(left, worth)
        return max(left, self._least_worth)

    def give_up_steps(self, worth: float = math.inf, until_within: bool = False) -> bool:
        """Those that are worth less, from the least on; or only as many as the allowance asks for."""
        # Two steps may share an operation, so one that added nothing may still keep it.
        least_cost = -math.inf if until_within else _COSTLY * self.plain_energy
        costly = [
            (each.changes[step.name][0] / max(each.changes[step.name][1], 1e-30), number, step)
            for number, each in enumerate(self.candidates)
            for step in STEPS
            if step.costs_energy and step.is_in(each.best.recipe) and each.changes[step.name][1] > least_cost
        ]
        any_given_up = False
        for _, number, step in sorted(costly, key=lambda each: each[0]):
            if until_within and self._energy <= self.allowance:
                break
            candidate = self.candidates[number]
            lesser = candidate.tried(step.taken_out(candidate.best.recipe))
            if lesser.loss > candidate.plain.loss:
                lesser = candidate.plain
            if self._worth(lesser, candidate.best) < worth or until_within:
                candidate.take(step, lesser)
                any_given_up = True
        return any_given_up

    def take_free_steps(self, candidate: Candidate) -> None:
        for step in STEPS:
            found = None if step.is_in(candidate.best.recipe) or step.costs_energy else candidate.best_with(step)
            if found and self._is_affordable(candidate.best, found):
                candidate.take(step, found)

    def _worth(self, before: Outcome, after: Outcome) -> float:
        """The distance that it takes off, for the share of the plain chip that it adds: of the energy, or of the
        tiles."""
        cost = max((after.energy - before.energy) / self.plain_energy, (after.tiles - before.tiles) / self.plain_tiles)
        return (before.loss - after.loss) / max(cost, 1e-9)

    def _is_affordable(self, before: Outcome, after: Outcome) -> bool:
        tiles = sum(each.best.tiles for each in self.candidates) + after.tiles - before.tiles
        energy = self._energy + (after.energy - before.energy) / self.plain_energy
        return energy <= max(self.allowance - _COSTLY, self._energy) and tiles <= self.most_tiles
