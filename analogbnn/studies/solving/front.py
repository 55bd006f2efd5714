"""The front of cost against error, by the tile model: from the cheapest circuit on, each step buys the most for its
cost."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from analogbnn.deployment.deployment_plan import TiedLayers
from analogbnn.deployment.prediction import outcomes
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.testbench import Testbench
from crossbar import Hardware
from crossbar.base_hardware import names_layer
from crossbar.mapping.judging import Outcome
from crossbar.mapping.mapping_steps import COPIES, STEPS, Recipe, Step
from crossbar.mapping.problem import Problem
from crossbar.mapping.sharing import WORTH_IT, Candidate
from crossbar.nonidealities import Setup
from crossbar.programming.spec import specify
from devices import Device

_FEWEST_BITS, _MOST_BITS, _MOST_SLICES, _MOST_CODES = 2, 12, 3, 2**30
_TILES = (512, 256, 128, 64, 32)
_SCALINGS = "fixed", "per-read", "per-tile"
_MOST_COST = 200  # times that of the cheapest circuit
_TO_BREAK_TIES = 0.01  # the weight of energy beside area or latency
_A_NEW_POINT, _OTHER_TILES, _NEARLY = 0.9, 0.9, 1.15  # factors on the loss
_FALL_TO_SEEK_AGAIN = 4.0
_COSTLY = 0.1  # of a design's cost
_TOGETHER = 0.5  # moves that are worth this share of the best one are made with it


class _Choice(NamedTuple):
    """One layer's searched settings, and what they give."""

    settings: dict[str, Any]
    outcome: Outcome


@dataclass(frozen=True, eq=False)
class Point:
    """One design. `common` is its hardware without the searched settings."""

    common: Hardware
    choices: dict[TiedLayers, _Choice]
    states_copies: bool

    def total(self, name: str) -> float:
        """`loss`, `area` or `tiles`; or the `energy` or `latency` of one sample."""
        return sum(getattr(each.outcome, name) for each in self.choices.values())

    @cached_property
    def loss(self) -> float:
        return self.total("loss")

    @cached_property
    def hardware(self) -> Hardware:
        """What most layers share is stated once."""
        own = {tied.first.label: choice.settings | self._copies(tied) for tied, choice in self.choices.items()}
        names = dict.fromkeys(name for each in own.values() for name in each)
        usual = {
            name: Counter(each[name] for each in own.values() if name in each).most_common(1)[0][0] for name in names
        }
        if self.states_copies:  # a layer that the calibration never reached takes none
            usual["row_copies"] = 1.0
        layers = {label: {k: v for k, v in each.items() if v != usual[k]} for label, each in own.items()}
        given = {pattern: layers.pop(pattern, {}) | each for pattern, each in self.common.layers.items()}
        return self.common.replace(**usual, layers={label: each for label, each in layers.items() if each} | given)

    def _copies(self, tied: TiedLayers) -> dict[str, Any]:
        if not self.states_copies:
            return {}
        recipe = self.choices[tied].outcome.recipe
        inputs = tied.rows
        places = math.ceil(math.log10(inputs)) + 1
        row_copies = round((recipe.rows or inputs) / inputs, places)
        return {"row_copies": row_copies, "column_copies": recipe.column_copies, "reads": recipe.reads}


class Front:
    """`points` run from the cheapest. They are found as far as they are asked for."""

    def __init__(self, bench: Testbench, device: Device, hardware: Hardware, goal: Goal) -> None:
        self.device = device
        self.goal = goal
        self.progress = bench.progress
        self.optimises = bench.sampling.optimise
        self.searches_copies = self.optimises and "spares" not in goal.keep
        self.given = bench.as_mapped(hardware)
        if self.optimises and "input_scaling" not in goal.keep:
            self.given = self.given.replace(input_scaling="auto")
        to_search = {step.setting: 1 for step in COPIES if step.setting and getattr(hardware, step.setting) == "auto"}
        bits = {name: getattr(hardware, name) or 8 for name in ("dac_bits", "adc_bits")}
        start = self.given.replace(**bits, **(to_search if self.searches_copies else {}))
        self.design = bench.design(device, start)
        self.given = self.given.replace(**self._best_tiles(start))
        self.points: list[Point] = []
        self._helping: dict[TiedLayers, tuple[float, list[Step]]] = {}
        self._path = self._walk()

    def cheapest(self, allowed: float) -> Point | None:
        """Of those with at most that loss."""
        while not (self.points and self.points[-1].loss <= allowed) and (point := next(self._path, None)):
            self.points.append(point)
        number = next((k for k, point in enumerate(self.points) if point.loss <= allowed), None)
        if not number:
            return None if number is None else self.points[0]
        return self._between(self.points[number - 1], self.points[number], allowed)

    def nearest(self) -> Point:
        """The cheapest that is nearly as good as any."""
        self.cheapest(0.0)
        return next(point for point in self.points if point.loss <= _NEARLY * self.points[-1].loss)

    def with_finer_converters(self, point: Point) -> Point:
        """Or the same point, if they cannot be."""
        choices = {}
        for tied, choice in point.choices.items():
            finer = {
                name: min(bits + 3, _MOST_BITS) for name, bits in choice.settings.items() if name.endswith("_bits")
            }
            choices[tied] = self._tried(tied, choice.settings | finer, choice.outcome.recipe)
        is_same = all(choices[tied].settings == each.settings for tied, each in point.choices.items())
        return point if is_same else replace(point, choices=choices)

    def _between(self, fails: Point, passes: Point, allowed: float) -> Point:
        """If one layer's step to the point that `passes` was a costly one, its cheaper steps may be enough."""
        added = {
            tied: self._cost(choice.outcome) - self._cost(fails.choices[tied].outcome)
            for tied, choice in passes.choices.items()
        }
        tied = max(added, key=added.__getitem__)
        if added[tied] < _COSTLY * sum(self._cost(each.outcome) for each in passes.choices.values()):
            return passes
        dearest = passes.choices[tied].outcome
        choice = fails.choices[tied]
        while better := self._next(tied, choice, dearest.tiles, self._cost(dearest)):
            choice = better
            if (point := replace(passes, choices=passes.choices | {tied: choice})).loss <= allowed:
                self.points.insert(self.points.index(passes), point)
                return point
        return passes

    def _best_tiles(self, start: Hardware) -> dict[str, int]:
        """By cost times loss, since copies halve the one for twice the other."""
        if "tiles" in self.goal.keep or start.tiles:
            return {}

        def merit(size: dict[str, int]) -> float:
            found = outcomes(self.design, Setup(self.device, start.replace(**size)))
            return sum(each.loss for each in found) * sum(getattr(each, self.goal.minimise) for each in found)

        sizes = [{"rows": size, "columns": size} for size in _TILES]
        merits = [*map(merit, sizes)]
        return sizes[merits.index(min(merits))] if min(merits) < _OTHER_TILES * merit({}) else {}

    def _walk(self) -> Iterator[Point]:
        layers = [*self.design.candidates]
        chosen = {
            tied: self._tried(tied, self._least(tied), self.design.candidates[tied].best.recipe) for tied in layers
        }
        first = last = Point(self.given, dict(chosen), self.searches_copies)
        yield first
        self._units = {name: first.total(name) or 1.0 for name in ("energy", self.goal.minimise)}
        # A layer is tried only once it could be the best: at most, a twentieth of its cost takes all of its loss.
        offers: list[tuple[float, int, _Choice | None]] = [
            (-20 * chosen[tied].outcome.loss / self._cost(chosen[tied].outcome), k, None)
            for k, tied in enumerate(layers)
        ]
        heapq.heapify(offers)
        while offers and sum(self._cost(each.outcome) for each in chosen.values()) < _MOST_COST:
            _, number, offer = heapq.heappop(offers)
            tied = layers[number]
            room = (self.given.tiles or math.inf) - sum(
                chosen[each].outcome.tiles for each in layers if each is not tied
            )
            if offer and offer.outcome.tiles <= room:
                chosen[tied] = offer
                if (point := Point(self.given, dict(chosen), self.searches_copies)).loss < _A_NEW_POINT * last.loss:
                    self.progress("Finding the front", len(self.points), max(60, len(self.points) + 1))
                    yield (last := point)
            if better := self._next(tied, chosen[tied], room):
                heapq.heappush(offers, (-self._worth(chosen[tied], better), number, better))
        if (point := Point(self.given, dict(chosen), self.searches_copies)).loss < last.loss:
            yield point

    def _least(self, tied: TiedLayers) -> dict[str, Any]:
        """The settings that are searched for that layer, at their cheapest."""
        least: dict[str, Any] = {"adc_bits": _FEWEST_BITS, "dac_bits": _FEWEST_BITS}
        if specify(self.device, self.given).levels:
            least["slices"] = 1
        if not (self.optimises or tied.looks_up):
            least["input_scaling"] = _SCALINGS[0]
        given = {
            name for pattern, own in self.given.layers.items() if names_layer(pattern, tied.first.label) for name in own
        }
        return {name: value for name, value in least.items() if name not in {*self.goal.keep, *given}}

    def _next(self, tied: TiedLayers, now: _Choice, room: float, most_cost: float = math.inf) -> _Choice | None:
        """Within `room` tiles. None if no move helps. A converter's one more bit may not, where two do."""
        for bits in (1, 2):
            tried = [self._tried(tied, *move) for move in self._moves(tied, now, bits)]
            helpful = [each for each in tried if each.outcome.loss < WORTH_IT * now.outcome.loss]
            helpful = [each for each in helpful if each.outcome.tiles <= room and self._cost(each.outcome) < most_cost]
            if helpful:
                break
        else:
            return None
        best = max(helpful, key=lambda each: self._worth(now, each))
        near = [each for each in helpful if self._worth(now, each) >= _TOGETHER * self._worth(now, best)]
        raised = {k: v for each in near for k, v in each.settings.items() if v != now.settings[k]}
        if now.settings | raised == best.settings:
            return best
        together = self._tried(tied, now.settings | raised, best.outcome.recipe)
        is_better = together.outcome.loss < best.outcome.loss and self._cost(together.outcome) < most_cost
        return together if is_better else best

    def _moves(self, tied: TiedLayers, now: _Choice, bits: int) -> Iterator[tuple[dict[str, Any], Recipe]]:
        settings, recipe = now.settings, now.outcome.recipe
        for name in ("adc_bits", "dac_bits"):
            if settings.get(name, _MOST_BITS) + bits <= _MOST_BITS:
                yield settings | {name: settings[name] + bits}, recipe
        if bits > 1:
            return
        slices = settings.get("slices", _MOST_SLICES) + 1
        if slices <= _MOST_SLICES and (specify(self.device, self.given).levels or 0) ** slices <= _MOST_CODES:
            yield settings | {"slices": slices}, recipe
        for scaling in _SCALINGS[_SCALINGS.index(settings.get("input_scaling", _SCALINGS[-1])) + 1 :]:
            yield settings | {"input_scaling": scaling}, recipe
        problem = self._problem(tied)
        for step in COPIES if self.searches_copies else ():
            yield from ((settings, each) for each in step.proposals(problem, recipe))
        for step in self._steps_that_help(tied, now) if self.optimises else ():
            proposals = [] if step.is_in(recipe) else step.proposals(problem, recipe)
            yield from ((settings, each) for each in proposals if self._is_allowed(tied, settings, each))

    def _steps_that_help(self, tied: TiedLayers, now: _Choice) -> list[Step]:
        """Of those that a cheaper circuit could not afford, or had no use for. They are sought again as the loss
        falls."""
        loss, recipe = now.outcome.loss, now.outcome.recipe
        if tied not in self._helping or _FALL_TO_SEEK_AGAIN * loss < self._helping[tied][0]:
            problem = self._problem(tied)
            helping = [
                step
                for step in STEPS
                if not step.is_in(recipe)
                and any(
                    self._tried(tied, now.settings, each).outcome.loss < WORTH_IT * loss
                    for each in step.proposals(problem, recipe)
                )
            ]
            self._helping[tied] = loss, helping
        return self._helping[tied][1]

    def _problem(self, tied: TiedLayers) -> Problem:
        return self._candidate(tied).on(tied.spec_on(self.device, self.given))

    def _is_allowed(self, tied: TiedLayers, settings: dict[str, Any], recipe: Recipe) -> bool:
        only_copies = Recipe(**{step.field: getattr(recipe, step.field) for step in COPIES})
        energy, plain = (self._tried(tied, settings, each).outcome.energy for each in (recipe, only_copies))
        return energy <= self.given.energy_allowance * plain

    def _candidate(self, tied: TiedLayers) -> Candidate:
        return self.design.candidates[tied]

    def _tried(self, tied: TiedLayers, settings: dict[str, Any], recipe: Recipe) -> _Choice:
        spec = tied.spec_on(self.device, self.given.for_layer(tied.first.label).replace(**settings))
        return _Choice(settings, self._candidate(tied).tried(recipe, spec))

    def _cost(self, outcome: Outcome) -> float:
        """As a share of the cheapest circuit's."""
        name = self.goal.minimise
        return getattr(outcome, name) / self._units[name] + _TO_BREAK_TIES * outcome.energy / self._units["energy"]

    def _worth(self, before: _Choice, after: _Choice) -> float:
        added = self._cost(after.outcome) - self._cost(before.outcome)
        return (before.outcome.loss - after.outcome.loss) / max(added, 1e-3 * self._cost(before.outcome))
