"""What a device must meet with one cell a weight: each limit with all else ideal, and limits that hold together."""

import math
from dataclasses import dataclass
from functools import cache

from analogbnn.studies.solving.chip_to_chip import ChipToChip
from analogbnn.studies.solving.confirmation import Amount, Confirmation, ConfirmedLimits
from analogbnn.studies.solving.limits import (
    QUANTITIES,
    Limit,
    ideal_setup,
    last_passing,
    limit_of,
    share_of_chips,
    simulated_load,
    too_slow_to_confirm,
    varied_by,
    with_amounts,
)
from analogbnn.studies.solving.trials import Trials
from crossbar.cell_kinds import cell_of
from crossbar.nonidealities import NonIdeality, Setup, active_anywhere, with_only
from crossbar.nonidealities.nonideality import ladder
from crossbar.nonidealities.programming_errors import ProgrammingError
from crossbar.nonidealities.read_noise_errors import NoiseLevels
from crossbar.programming.spec import specify
from crossbar.programming.time_scales import correlation_time

CORRELATION_TIME = "correlation time"
_CONFIRMATIONS = 3
_CEILINGS, _BESIDE_THE_CEILING = ladder(8, 0.004), ("levels", "output noise")


@dataclass(frozen=True)
class Requirement:
    """`needs` is the limit with all else ideal, and `needs_together` one of a set. `any_tried` says that the worst
    value tried still passed. `has` is None where neither the card nor the hardware says. A `factor` above 1 is that by
    which the device misses `needs`. `for_design` is the limit on the recommended circuit, if there is one."""

    quantity: str
    unit: str = ""
    bound: str | None = None  # "at least" or "at most"
    needs: Amount | None = None
    needs_together: Amount | None = None
    has: Amount | None = None
    enough: bool | None = None
    enough_together: bool | None = None
    factor: float | None = None
    any_tried: bool = False
    for_design: Amount | None = None


@dataclass(frozen=True)
class FoundSheet:
    """`trials` counts the chips that were simulated for it."""

    requirements: list[Requirement]
    together: ConfirmedLimits
    trials: int


def find_sheet(trials: Trials, setup: Setup) -> FoundSheet:
    before = trials.count
    sheet = Sheet(trials, setup)
    allowed = trials.allowed_loss(sheet.with_programming_error) / trials.room
    sheet.find_the_ceiling(allowed)
    for attempt in range(_CONFIRMATIONS):
        together, confirmation = sheet.together(allowed, attempt)
        if confirmation.holds:
            break
        allowed = confirmation.tightened(allowed)  # the tile model was too kind, to each limit alone as well
    rows = sheet.requirements(allowed, {} if confirmation.verdict == "different" else together)
    return FoundSheet(rows, ConfirmedLimits(confirmation, sheet.left_out, {**together}), trials.count - before)


class Sheet:
    """Every quantity is tried on the same steps: those that a device with the usual amount of each would get."""

    def __init__(self, trials: Trials, setup: Setup) -> None:
        self.trials = trials
        self.setup = setup
        self.spec = specify(*setup)
        usual = with_amounts({name: each.usual for name, each in QUANTITIES.items()}, self.spec)
        self.whole = trials.bench.unchecked_design(*usual)
        self.left_out = too_slow_to_confirm(self.whole)
        self.design = self.whole.sampled()
        self.chips = ChipToChip(trials.bench, self.design, share_of_chips(trials.goal))
        self.loss_at = cache(self._loss_at)
        self.ceiling: Limit | None = None

    def limit(self, name: str, allowed: float, share: float = 1.0) -> Limit:
        """That takes a `share` of the `allowed` loss."""

        def load_at(amount: float) -> float:
            if varied_by(name, self.spec).is_modelled:
                return self.loss_at(name, amount) / allowed
            return simulated_load(self.trials, self.spec, name, amount)

        return limit_of(name, QUANTITIES[name].ladder, load_at, share)

    def find_the_ceiling(self, allowed: float) -> None:
        """How loud tunable noise cells must be. A quieter one costs the means some of their range, which shows only
        beside their levels and the output noise. So those two each take a quarter of the loss, and this may add one."""
        if not any(each.problem.variance is not None for each in self.design.candidates.values()):
            return
        if self.spec.hardware.copies or cell_of(self.spec).is_always_noisy:
            return
        beside = {
            name: self.limit(name, allowed, 0.25).value or QUANTITIES[name].ladder[0] for name in _BESIDE_THE_CEILING
        }
        setup = with_amounts(beside, self.spec)
        without_one = self._mean_loss(setup)

        def load_at(rung: int) -> float:
            return max(self._mean_loss(setup.with_hardware(noise_ceiling=_CEILINGS[rung])) - without_one, 0.0) / allowed

        rung = last_passing(load_at, len(_CEILINGS), 0.25, len(_CEILINGS) // 2, growth=2)
        self.ceiling = Limit(_CEILINGS[rung] if rung >= 0 else None, rung == len(_CEILINGS) - 1)

    def _with(self, amounts: dict[str, float]) -> Setup:
        """The noise cells' range lies below their ceiling."""
        setup = with_amounts(amounts, self.spec)
        has_range = self.ceiling and NoiseLevels.quantity.name in amounts
        return (
            setup.with_hardware(noise_ceiling=self.ceiling.value or _CEILINGS[0])
            if has_range and self.ceiling
            else setup
        )

    def with_programming_error(self, loss: float) -> tuple[float, Setup]:
        """A chip of that mean loss, which stands for any fixed error."""
        name, usual = ProgrammingError.quantity.name, ProgrammingError.quantity.usual
        at_usual = self._mean_loss(with_amounts({name: usual}, self.spec))
        amount = min(usual * math.sqrt(loss / (at_usual or 1e-30)), QUANTITIES[name].ladder[-1])
        setup = with_amounts({name: amount}, self.spec)
        return self._mean_loss(setup), setup

    def together(self, allowed: float, attempt: int) -> tuple[dict[str, float], Confirmation]:
        """The quantities that matter share the loss equally. The confirmed chip lacks those that are `left_out`."""
        matter = [name for name in QUANTITIES if not self.limit(name, allowed, 0.01).is_worst_tried]
        limits = {name: self.limit(name, allowed, 1 / len(matter) if name in matter else 0.01) for name in QUANTITIES}
        values = {name: limit.value or QUANTITIES[name].ladder[0] for name, limit in limits.items()}
        setup = self._with({name: value for name, value in values.items() if name not in self.left_out})
        return values, self.trials.confirm(setup, attempt, self.whole)

    def requirements(self, allowed: float, together: dict[str, float]) -> list[Requirement]:
        spec, found = self.spec, []
        for name, quantity in QUANTITIES.items():
            needs, any_tried = self.limit(name, allowed)
            bound = "at least" if quantity.more_is_better else "at most"
            has = varied_by(name, spec).amount(spec)
            found.append(_judged(name, quantity.unit, bound, needs, together.get(name), has, any_tried))
        if self.ceiling:
            has = spec.noise_range.maximum / spec.span if spec.noise_range else None
            needs, any_tried = self.ceiling
            unit = "loudest std over the conductance range"
            found.append(_judged("noise ceiling", unit, "at least", needs, needs if together else None, has, any_tried))
        # Reads that are three correlation times apart correlate by 0.05.
        longest = (spec.hardware.read_interval or spec.hardware.cost.read_time) / 3
        has = correlation_time(spec.device, spec.hardware)
        any_will_do = spec.hardware.cost.samples == 1  # one sample needs no independent reads
        found.append(_judged(CORRELATION_TIME, "seconds", "at most", longest, longest, has, any_will_do))
        for kind in (each for each in active_anywhere(*self.setup) if each.of_the_card):
            found.append(Requirement(kind.term, enough=self._passes_as_it_is(kind, allowed)))
        return found

    def _mean_loss(self, setup: Setup) -> float:
        return sum(self.design.losses(setup).values())

    def _loss_at(self, name: str, amount: float) -> float:
        """That most chips stay within."""
        self.trials.bench.progress("Finding the limits", [*QUANTITIES].index(name), len(QUANTITIES))
        setup = self._with({name: amount})
        return self.chips.loss(name, setup, self.design.losses(setup))

    def _passes_as_it_is(self, kind: type[NonIdeality], allowed: float) -> bool:
        """By the tile model, and then in a trial."""
        device, hardware = with_only(kind, *self.setup)
        ideal = ideal_setup(self.spec).hardware
        alone = Setup(device, hardware.replace(rows=ideal.rows, columns=ideal.columns))
        return self._mean_loss(alone) <= allowed and self.trials.load(alone) <= 1


def _judged(
    name: str, unit: str, bound: str, needs: float | None, together: float | None, has: float | None, any_tried: bool
) -> Requirement:
    def factor(limit: float | None) -> float | None:
        if has is None or not limit:
            return None
        return limit / has if bound == "at least" else has / limit

    if needs is None and has is not None:
        return Requirement(name, unit, bound, None, None, has, enough=False, enough_together=False)
    alone, joint = factor(needs), factor(together)
    if any_tried and alone and alone > 1:  # the device lies beyond all that was tried
        return Requirement(name, unit, bound, needs, together, has, name == CORRELATION_TIME or None, any_tried=True)
    enough, enough_together = (None if each is None else each <= 1 for each in (alone, joint))
    return Requirement(name, unit, bound, needs, together, has, enough, enough_together, alone, any_tried)
