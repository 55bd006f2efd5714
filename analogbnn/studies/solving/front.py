"""The front of cost against error, by the tile model: from the cheapest circuit on, each move buys the most for its
cost. It is the mapping's own search, with each layer's bits and slices among its steps."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.deployment_plan import TiedLayers
from analogbnn.deployment.design import Design
from analogbnn.studies.solving.goal import Goal
from crossbar import Hardware
from crossbar.base_hardware import names_layer
from crossbar.circuits import Constants
from crossbar.mapping.draft import Step
from crossbar.mapping.judging import Outcome
from crossbar.mapping.search import Candidate, StepTaken, climb
from crossbar.mapping.steps import CIRCUIT, FITTED, SPARES, Recipe
from crossbar.mapping.steps.inputs import InputScaling
from crossbar.mapping.steps.spares import AdcBits, Counted, DacBits, RowCopies, Slices
from crossbar.nonidealities import Setup
from devices import Device

_FEWEST_BITS, _MOST_BITS = 2, 12
_TILES = (512, 256, 128, 64, 32)
_SHARING = (1, 2, 4, 16, 32, 64)  # columns for each ADC
_MOST_COST = 200  # times that of the cheapest circuit
# Their weights beside what is minimised. A look-up takes next to no energy, so without the last two an embedding
# would take most of the chip's area, or of its time, to save a hundredth of its energy.
_TO_BREAK_TIES = {"energy": 0.01, "area": 0.05, "latency": 0.01}
_OTHER_TILES, _NEARLY = 0.9, 1.15  # factors on the loss
_WORTH_A_TRIAL = 0.97  # of the cost is left, at most


@dataclass(frozen=True, eq=False)
class Point:
    """One design. `common` is its hardware without the searched settings, and `searched` says which those are."""

    common: Hardware
    outcomes: dict[TiedLayers, Outcome]
    searched: dict[TiedLayers, list[type[Step]]]

    def total(self, name: str) -> float:
        """`loss`, `area` or `tiles`; or the `energy` or `latency` of one sample."""
        return sum(getattr(each, name) for each in self.outcomes.values())

    @cached_property
    def loss(self) -> float:
        return self.total("loss")

    @cached_property
    def hardware(self) -> Hardware:
        """What most layers share is stated once."""
        own = {tied.first.label: self._settings(tied) for tied in self.outcomes}
        names = dict.fromkeys(name for each in own.values() for name in each)
        usual = {
            name: Counter(each[name] for each in own.values() if name in each).most_common(1)[0][0] for name in names
        }
        if RowCopies.setting in usual:  # a layer that the calibration never reached takes none
            usual[RowCopies.setting] = 1.0
        layers = {label: {k: v for k, v in each.items() if v != usual[k]} for label, each in own.items()}
        given = {pattern: layers.pop(pattern, {}) | each for pattern, each in self.common.layers.items()}
        return self.common.replace(**usual, layers={label: each for label, each in layers.items() if each} | given)

    def _settings(self, tied: TiedLayers) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for kind in self.searched[tied]:
            step: Any = self.outcomes[tied].recipe.get(kind)
            if not issubclass(kind, Counted):
                settings["input_scaling"] = step.scaling if step else "fixed"
            elif kind is RowCopies:
                settings[kind.setting] = (
                    round(step.count / tied.rows, math.ceil(math.log10(tied.rows)) + 1) if step else 1.0
                )
            else:
                settings[kind.setting] = step.count if step else 1
        return settings


class Front:
    """`points` run from the cheapest. They are found as far as they are asked for."""

    def __init__(self, bench: Testbench, device: Device, hardware: Hardware, goal: Goal) -> None:
        self.device, self.goal, self.progress = device, goal, bench.progress
        self.optimises = bench.sampling.optimise
        self.given = hardware if "input_scaling" in goal.keep else hardware.replace(input_scaling="auto")
        no_spares = {kind.setting: 1 for kind in SPARES if getattr(hardware, kind.setting) == "auto"}
        bits = {name: getattr(hardware, name) or 8 for name in ("dac_bits", "adc_bits")}
        start = self.given.replace(**bits, **(no_spares if "spares" not in goal.keep else {}))
        self.design = bench.unchecked_design(device, start)
        self.given = self.given.replace(**self._best_tiles(start))
        self.given = self.given.replace(cost=self._best_sharing(self.given.replace(**bits)))
        self.candidates = self.design.on(Setup(device, self.given.replace(**bits)))
        self.searched = {tied: self._kinds(tied) for tied in self.candidates}
        self.points: list[Point] = []
        self._path = self._walk()

    def cheapest(self, allowed: float) -> Point | None:
        """Of those with at most that loss."""
        while not (self.points and self.points[-1].loss <= allowed) and (point := next(self._path, None)):
            self.points.append(point)
        return next((point for point in self.points if point.loss <= allowed), None)

    def nearest(self) -> Point:
        """The cheapest that is nearly as good as any."""
        self.cheapest(0.0)
        return next(point for point in self.points if point.loss <= _NEARLY * self.points[-1].loss)

    def with_finer_converters(self, point: Point) -> Point:
        """Or the same point, if they cannot be."""
        return self._with_bits(self._with_bits(point, AdcBits, 3), DacBits, 3)

    def design_of(self, point: Point) -> Design:
        """With the point's fitted steps. Its hardware names the others."""
        recipes = {self.candidates[tied]: outcome.recipe for tied, outcome in point.outcomes.items()}
        design = Design(self.design.layers, self.candidates)
        return design.with_recipes(lambda layer: Recipe(step for step in recipes[layer] if type(step) in FITTED))

    def cheaper_neighbours(self, point: Point) -> list[Point]:
        """With a bit fewer in all ADCs or in all DACs, or further down the front. The best bargain is first."""
        cost = point.total(self.goal.minimise)
        down_the_front = [each for each in self.points if each.total(self.goal.minimise) < 0.85 * cost][-1:]
        near = [self._with_bits(point, AdcBits, -1), self._with_bits(point, DacBits, -1), *down_the_front]
        cheaper = [each for each in near if each.total(self.goal.minimise) < _WORTH_A_TRIAL * cost]
        return sorted(cheaper, key=lambda each: (each.loss - point.loss) / (cost - each.total(self.goal.minimise)))

    def _with_bits(self, point: Point, kind: type[Counted], more: int) -> Point:
        outcomes = dict(point.outcomes)
        for tied, outcome in point.outcomes.items():
            if isinstance(step := outcome.recipe.get(kind), Counted):
                bits = min(max(step.count + more, _FEWEST_BITS), _MOST_BITS)
                outcomes[tied] = self.candidates[tied].tried(outcome.recipe.plus(kind(bits)))
        return point if outcomes == point.outcomes else replace(point, outcomes=outcomes)

    def _best_tiles(self, start: Hardware) -> dict[str, int]:
        """By cost times loss, since spares halve the one for twice the other."""
        if "tiles" in self.goal.keep or start.tiles:
            return {}
        design = self.design.sampled()

        def merit(size: dict[str, int]) -> float:
            found = design.outcomes(Setup(self.device, start.replace(**size)))
            return sum(each.loss for each in found) * sum(getattr(each, self.goal.minimise) for each in found)

        sizes = [{"rows": size, "columns": size} for size in _TILES]
        merits = [*map(merit, sizes)]
        return sizes[merits.index(min(merits))] if min(merits) < _OTHER_TILES * merit({}) else {}

    def _best_sharing(self, start: Hardware) -> Constants:
        """Columns that share an ADC save area and take time, for the same energy. The one may at most double for the
        other."""
        if "columns_per_adc" in self.goal.keep or self.goal.minimise == "energy" or "read_time" in start.cost.overrides:
            return start.cost

        def totals(constants: Constants) -> dict[str, float]:
            found = self.design.outcomes(Setup(self.device, start.replace(cost=constants)))
            return {name: sum(getattr(each, name) for each in found) for name in ("area", "latency")}

        options = {
            each: totals(each) for each in (start.cost, *(start.cost.replace(columns_per_adc=n) for n in _SHARING))
        }
        allowed = [each for each, own in options.items() if all(own[k] <= 2 * options[start.cost][k] for k in own)]
        return min(allowed, key=lambda each: options[each][self.goal.minimise])

    def _kinds(self, tied: TiedLayers) -> list[type[Step]]:
        """Those that are searched for that layer."""
        spec, keep = self.candidates[tied].problem.spec, self.goal.keep
        own = {
            name
            for pattern, each in self.given.layers.items()
            if names_layer(pattern, tied.first.label)
            for name in each
        }
        lacks: dict[type[Step], bool] = {Slices: not spec.steps, DacBits: tied.looks_up}
        kinds: list[type[Step]] = [kind for kind in CIRCUIT if not (kind.setting in {*keep, *own} or lacks.get(kind))]
        if self.optimises and "spares" not in keep:
            kinds += [kind for kind in SPARES if getattr(spec.hardware, kind.setting) == "auto"]
        if not (self.optimises or tied.looks_up or "input_scaling" in {*keep, *own}):
            kinds.append(InputScaling)
        return kinds

    def _walk(self) -> Iterator[Point]:
        """A step that costs nothing may help a coarse circuit, though it did not help the design's."""
        for tied, candidate in self.candidates.items():
            free = [step for step in candidate.fixed_recipe if self.optimises and not step.costs_energy]
            least = [kind(1 if kind is Slices else _FEWEST_BITS) for kind in CIRCUIT if kind in self.searched[tied]]
            candidate.taken = {type(step): StepTaken(step) for step in Recipe(free).plus(*candidate.recipe, *least)}
        yield (first := self._point())
        weights = _TO_BREAK_TIES | {self.goal.minimise: 1.0}
        units = {name: first.total(name) or 1.0 for name in weights}
        kinds: dict[Candidate, list[type[Step]]] = {each: self.searched[tied] for tied, each in self.candidates.items()}

        def cost(outcome: Outcome) -> float:
            return sum(weight * getattr(outcome, name) / units[name] for name, weight in weights.items())

        def fits(candidate: Candidate, after: Outcome) -> bool:
            return self._point().total("tiles") + after.tiles - candidate.best.tiles <= (self.given.tiles or math.inf)

        for number, _ in enumerate(climb([*kinds], kinds.__getitem__, cost, fits)):
            point = self._point()
            if sum(map(cost, point.outcomes.values())) > _MOST_COST:
                break
            self.progress("Finding the front", number, max(20 * len(kinds), number + 1))
            if number:
                yield point
        yield self._point()

    def _point(self) -> Point:
        return Point(self.given, {tied: each.best for tied, each in self.candidates.items()}, self.searched)
