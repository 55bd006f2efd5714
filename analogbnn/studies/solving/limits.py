"""A specification sheet's quantities, and the amount of each that takes a given share of the loss."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from analogbnn.deployment.design import Design
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.trials import Trials
from crossbar import Hardware
from crossbar.circuits import Constants
from crossbar.mapping.search import Candidate
from crossbar.mapping.steps import SPARES
from crossbar.mapping.steps.spares import ColumnCopies, RowCopies
from crossbar.nonidealities import NON_IDEALITIES, NonIdeality, Setup
from crossbar.nonidealities.ir_drop import MAX_SIDE, IrDrop
from crossbar.nonidealities.nonideality import Quantity
from crossbar.programming.spec import Spec
from devices import Device
from devices.cards.sections import Conductance, ReadNoise

ROOM_TEMPERATURE = 25.0
QUANTITIES: dict[str, Quantity] = {kind.quantity.name: kind.quantity for kind in NON_IDEALITIES if kind.quantity}
_SHARE_OF_CHIPS = 0.99  # by the tile model, which leaves room for its own error
_UNSATURATED = 8.0  # a load up to this still goes as the square of an error
_MOST_WORK_ON_WIRES = 8 * 256**4  # eight full tiles of 256 x 256, which take several seconds each
_GUESSES = 3


def varied_by(name: str, spec: Spec) -> NonIdeality:
    """The non-ideality of that quantity."""
    return next(kind for kind in NON_IDEALITIES if kind.quantity == QUANTITIES[name]).of(spec.hardware)


def ideal_setup(spec: Spec) -> Setup:
    """The card's noise shape and conductance range on the hardware's tiles, with no copies and no other
    non-ideality."""
    card = Device(
        name=spec.device.name,
        read_noise=ReadNoise(shape=spec.shape),
        conductance=Conductance(minimum=spec.low, maximum=spec.high),
    )
    own = spec.hardware
    tiles = {name: min(getattr(own, name) or np.inf, MAX_SIDE) for name in ("rows", "columns")}
    kept = {name: getattr(own, name) for name in ("drift_compensation", "energy_allowance", "input_scaling", "tiles")}
    no_copies = {step.setting: 1 for step in SPARES}
    cost = Constants(samples=own.cost.samples)
    return Setup(card, Hardware.ideal(device_limits=True, cost=cost, **kept, **tiles, **no_copies))


def with_amounts(amounts: dict[str, float], spec: Spec) -> Setup:
    """The ideal setup, with those amounts of quantities."""
    setup = ideal_setup(spec)
    for name, amount in amounts.items():
        setup = varied_by(name, spec).with_amount(amount, setup, spec)
    return setup


def at_the_working_temperature(device: Device, hardware: Hardware) -> Hardware:
    """A card's retention may be measured in an oven. Where it can be converted, the chip works in a room."""
    can_convert = device.drift and device.drift.activation_energy
    return hardware.replace(temperature=ROOM_TEMPERATURE) if can_convert and hardware.temperature is None else hardware


class Limit(NamedTuple):
    """`value` is None if none passes."""

    value: float | None
    is_worst_tried: bool


def share_of_chips(goal: Goal) -> float:
    """That a limit is set for."""
    return min(max(_SHARE_OF_CHIPS, goal.chip_yield or 0), 0.999)


def limit_of(
    name: str, rungs: Sequence[float], load_at: Callable[[float], float], share: float, is_a_rise: bool = False
) -> Limit:
    """The amount of that quantity whose load is the `share`. Between two of the `rungs` the load goes as a power.
    One that `is_a_rise` from the device's own amount does not, but is convex, so a straight line errs on the safe side.
    """
    start = int(np.abs(np.log(np.divide(rungs, QUANTITIES[name].usual))).argmin())
    if (rung := last_passing(lambda place: load_at(rungs[place]), len(rungs), share, start, growth=2)) < 0:
        return Limit(None, is_worst_tried=False)
    amounts = rungs[rung : rung + 2]
    loads = [max(load_at(amount), 1e-9) for amount in amounts]
    if is_a_rise:
        value = float(np.interp(share, loads, amounts))
    else:
        value = math.exp(np.interp(math.log(share), np.log(loads), np.log(amounts)))
    return Limit(rounded_amount(name, value), len(amounts) == 1)


def rounded_amount(name: str, amount: float) -> float:
    return math.ceil(amount - 1e-9) if name == "levels" else float(f"{amount:.2g}")


def simulated_load(trials: Trials, spec: Spec, name: str, amount: float) -> float:
    """The load of a quantity that only changes the cells' noise, over what is allowed. A small load would be lost
    in sampling, so it is halved for each rung from a large one, which overstates it. It counts twice, for the
    chips that are worse."""
    if not trials.bench.is_stochastic:
        return 0.0
    rungs = QUANTITIES[name].ladder
    rung = rungs.index(amount)
    for known in range(len(rungs) - 3, -1, -2):
        if (load := trials.load(with_amounts({name: rungs[known]}, spec), most=1)) < _UNSATURATED:
            break
    return 2 * max(load, SURE_SHARE / 2) / SURE_SHARE * 2.0 ** (rung - known) if rung <= known else math.inf


def last_passing(score: Callable[[int], float], count: int, threshold: float, start: int, growth: float) -> int:
    """The last of range(count) whose score is at most the threshold, or -1.

    It is a bisection, whose first few cuts go where the score would cross if it grew by `growth` a step.
    """
    passes, fails, place, cuts = -1, count, start, 0
    while fails - passes > 1:
        place = min(max(place, passes + 1), fails - 1)
        found = score(place)
        cuts = cuts + 1
        passes, fails = (place, fails) if found <= threshold else (passes, place)
        if cuts <= _GUESSES and 0 < found < math.inf:
            place += math.floor(math.log(threshold / found, growth))
        else:
            place = (passes + fails) // 2
    return passes


def too_slow_to_confirm(design: Design) -> list[str]:
    """The quantities that a simulated chip goes without. Programmed copies would solve their wires for each sample."""
    layers = design.candidates.values()
    has_copies = any(layer.problem.spec.hardware.copies for layer in layers)
    return [IrDrop.quantity.name] if has_copies or sum(map(_work_on_wires, layers)) > _MOST_WORK_ON_WIRES else []


def _work_on_wires(layer: Candidate) -> float:
    """Solving a tile goes as its rows times the cube of its columns."""
    problem = layer.problem
    rows = layer.recipe.count_of(RowCopies, problem.all_inputs)
    columns = problem.all_outputs * layer.recipe.count_of(ColumnCopies)
    return layer.count * rows * columns * min(columns, problem.spec.hardware.columns or columns) ** 2
