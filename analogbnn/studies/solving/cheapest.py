"""The cheapest design on the front that a simulation confirms; or, if there is none, what stands in the way."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy import stats

from analogbnn.analyses.with_copies import in_copies
from analogbnn.deployment.cost import wait_between_reads
from analogbnn.deployment.deployment_plan import DeploymentPlan
from analogbnn.deployment.design import Losses, summed
from analogbnn.deployment.digital_cost import whole_chip, with_waiting
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.studies.solving.chip_to_chip import degrees_of_freedom
from analogbnn.studies.solving.confirmation import Confirmation, ConfirmedChange, ConfirmedLimits
from analogbnn.studies.solving.design_limits import design_limits
from analogbnn.studies.solving.front import Front, Point
from analogbnn.studies.solving.least_change import changed, least_change
from analogbnn.studies.solving.limits import ideal_setup
from analogbnn.studies.solving.solution import circuit_settings
from analogbnn.studies.solving.trials import Trials
from crossbar import Hardware
from crossbar.nonidealities import Setup, active_anywhere
from crossbar.nonidealities.nonideality import Timing
from crossbar.nonidealities.read_noise_errors import NoiseShape, ReadCorrelation
from crossbar.programming.spec import specify
from crossbar.read_cost import Item, total
from devices.errors import InputError

_FOR_COPIES = 1.5
_LONGEST_DESCENT, _HOPEFUL = 6, 5.0  # a bit fewer gives at most four times the loss
_COSTLY_DESCENT = 1  # each step then takes minutes, and the confirmation of a second one seldom holds
_CONFIRMATIONS, _WORTH_FINER_CONVERTERS = 4, 2.0
_SHARES_FOR_THE_DEVICE = 0.7, 0.15  # of the allowed loss. The rest is the converters'
_BEYOND_THE_DESIGN, _MOST_SHOWN = 3.0, 12  # the front is followed until its loss is this many times smaller


@dataclass(frozen=True, kw_only=True)
class FoundDesign:
    """`hardware` is the cheapest that works, or else the nearest. The other fields are those of a `Solution`."""

    hardware: Hardware
    confirmation: Confirmation
    for_design: ConfirmedLimits | None
    samplers: list[dict[str, Any]]
    causes: Losses
    change: ConfirmedChange | None
    tried: list[dict[str, Any]]
    trials: int


class _Search(NamedTuple):
    """One way of sampling, with its front and the cheapest point that the tile model lets pass, or else the nearest."""

    setup: Setup
    front: Front
    allowed: float
    aim: float
    point: Point

    @classmethod
    def of(cls, trials: Trials, setup: Setup) -> "_Search":
        front = Front(trials.bench, *setup, trials.goal)

        def chip_for(loss: float) -> tuple[float, Setup]:
            point = front.cheapest(loss) or front.nearest()
            return point.loss, Setup(setup.device, point.hardware)

        allowed = trials.allowed_loss(chip_for)
        aim = allowed / max(trials.room, _for_the_yield(trials, setup))
        return cls(setup, front, allowed, aim, front.cheapest(aim) or front.nearest())

    def figures(self, trials: Trials) -> dict[str, Any]:
        row = _row(trials, self.setup, self.point, self.allowed)
        return {"copies": self.setup.hardware.copies} | {key: row[key] for key in ("energy", "area", "latency", "load")}

    def rank(self, trials: Trials) -> tuple[float, float]:
        """Those that pass come first, by their cost. Copies take many times the area, so they must be well ahead."""
        cost = self.figures(trials)[trials.goal.minimise] * (_FOR_COPIES if self.setup.hardware.copies else 1)
        return max(self.point.loss / self.aim, 1.0), cost


def _ways_to_sample(trials: Trials, setup: Setup) -> list[Setup]:
    """By read noise, and by as many programmed copies as a prediction has samples."""
    device, hardware = setup
    samples = hardware.cost.samples or 1
    options = trials.sampling
    if "copies" in trials.goal.keep or samples == 1 or options.distil or options.write_verify:
        return [setup]
    copied = in_copies(hardware, samples)
    plan = DeploymentPlan(device, copied.replace(cost=hardware.cost), options)
    try:
        plan.check_copies(trials.bench.mapper.tied_layers)
    except InputError:
        return [setup]
    if hardware.tiles and plan.plain_tiles(trials.bench.mapper.tied_layers) > hardware.tiles:
        return [setup]
    return [Setup(device, hardware.replace(copies=None)), Setup(device, plan.hardware)]


def find_design(trials: Trials, given: Setup) -> FoundDesign:
    before = trials.count
    searches = [_Search.of(trials, each) for each in _ways_to_sample(trials, given)]
    confirmed = []
    for search in sorted(searches, key=lambda each: each.rank(trials)):
        confirmed.append((search, *_confirmed(trials, search.front, search.aim)))
        if confirmed[-1][2].verdict != "different":
            break
    search, point, confirmation = min(confirmed, key=lambda each: (each[2].verdict == "different", each[2].load))
    setup = search.setup
    front = search.front
    allowed = search.allowed
    device = given.device
    goal = trials.goal
    works = confirmation.verdict != "different"
    chosen = Setup(device, point.hardware)
    front.cheapest(point.loss / _BEYOND_THE_DESIGN)
    causes = _causes(trials, chosen, confirmation, allowed) if goal.budget or not works else {}
    by_the_model = not works and next(iter(causes), None) not in (NoiseShape.name, ReadCorrelation.name)
    return FoundDesign(
        hardware=point.hardware,
        confirmation=confirmation,
        for_design=design_limits(trials, chosen, allowed) if works else None,
        samplers=[each.figures(trials) for each in searches],
        causes=causes,
        change=_changed_device(trials, setup, chosen, allowed) if by_the_model else None,
        tried=[_row(trials, setup, each, allowed) for each in _thinned(front.points, point, goal.minimise)],
        trials=trials.count - before,
    )


def _confirmed(trials: Trials, front: Front, allowed: float) -> tuple[Point, Confirmation]:
    """A design that does not hold gives way to one with less loss. One that stays inconclusive is kept."""
    point = front.cheapest(allowed) or front.nearest()
    for cheaper in reversed(_descent(trials, front, point)):
        if (confirmation := trials.confirm(Setup(front.device, cheaper.hardware), 0)).verdict == "equivalent":
            return cheaper, confirmation
    confirmation = trials.confirm(Setup(front.device, point.hardware), 0)
    for attempt in range(1, _CONFIRMATIONS):
        if confirmation.holds or (confirmation.has_correlated_reads and confirmation.verdict == "different"):
            break
        better = front.cheapest(confirmation.tightened(point.loss)) or front.nearest()
        if better.loss >= point.loss:  # the tile model knows no better one, but may underrate coarse converters
            better = front.with_finer_converters(point) if point.loss < _WORTH_FINER_CONVERTERS * allowed else point
        if better is point:
            break
        point = better
        confirmation = trials.confirm(Setup(front.device, better.hardware), attempt)
    return point, confirmation


def _descent(trials: Trials, front: Front, point: Point) -> list[Point]:
    """The tile model leaves room for its own error. So cheaper and cheaper neighbours are simulated on the search's own
    inputs, until none passes. A costly network tries none with more loss than one that failed. A yield is of many
    chips, which one trial cannot show."""
    path: list[Point] = []
    longest = _COSTLY_DESCENT if trials.is_costly else _LONGEST_DESCENT

    def first_to_pass(point: Point) -> Point | None:
        hopeless = _HOPEFUL * point.loss
        for neighbour in front.cheaper_neighbours(point):
            if neighbour.loss >= hopeless:
                continue
            if trials.passes(Setup(front.device, neighbour.hardware), front.design_of(neighbour)):
                return neighbour
            if trials.is_costly:
                hopeless = neighbour.loss
        return None

    while len(path) < longest and not trials.goal.chip_yield and (passing := first_to_pass(point)):
        path.append(point := passing)
    return path


def _changed_device(trials: Trials, given: Setup, nearest: Setup, allowed: float) -> ConfirmedChange | None:
    design = trials.bench.design(*nearest)
    found: ConfirmedChange | None = None
    for share in _SHARES_FOR_THE_DEVICE:
        changes = least_change(design, nearest, share * allowed)
        if not changes or (found and changes == found.changes):
            continue
        _, confirmation = _confirmed(trials, Front(trials.bench, *changed(given, changes), trials.goal), allowed)
        found = ConfirmedChange(changes, confirmation)
        if confirmation.verdict != "different":
            break
    return found


def _for_the_yield(trials: Trials, setup: Setup) -> float:
    """The factor by which that share of chips may exceed the mean loss."""
    share = trials.goal.chip_yield
    if not (share and any(kind.timing is Timing.CHIP for kind in active_anywhere(*setup))):
        return 1.0
    freedom = degrees_of_freedom(trials.bench)
    return max(1.0, float(stats.chi2.ppf(min(share, 0.999), freedom)) / freedom)


def _causes(trials: Trials, setup: Setup, confirmation: Confirmation, allowed: float) -> Losses:
    """As shares of the margin. The tile model knows neither the noise's shape nor correlated reads."""
    losses = summed(trials.bench.design(*setup).losses_by_cause(setup))
    predicted = sum(losses.values())
    unmodelled = {}
    if confirmation.correlated_reads and confirmation.has_correlated_reads:
        unmodelled[ReadCorrelation.name] = confirmation.correlated_reads
    elif confirmation.verdict == "different" and predicted < allowed and NoiseShape in active_anywhere(*setup):
        ideal = trials.confirm(ideal_setup(specify(*setup)), 0)
        unmodelled = {NoiseShape.name: ideal.load} if ideal.verdict == "different" else {}
    load = SURE_SHARE * predicted / allowed if unmodelled else confirmation.load
    parts = {name: load * loss / (predicted or 1.0) for name, loss in losses.items()} | unmodelled
    return dict(sorted(parts.items(), key=lambda item: -item[1]))


def _thinned(points: list[Point], chosen: Point, minimised: str) -> list[Point]:
    """Evenly, with the chosen one among them, which may be a neighbour of the front. Those with over 100 times its loss
    are ruined."""
    cost = chosen.total(minimised)
    cheaper = [each for each in points if each.total(minimised) < cost and chosen.loss < each.loss <= 100 * chosen.loss]
    better = [each for each in points if each.total(minimised) > cost and each.loss < chosen.loss]
    shown = [*cheaper, chosen, *better]
    stride = math.ceil(len(shown) / (_MOST_SHOWN - 1))
    return shown[shown.index(chosen) % stride :: stride]


def _row(trials: Trials, setup: Setup, point: Point, allowed: float) -> dict[str, Any]:
    """All its figures are predicted. `distance` is the tile model's, and `load` the share of the goal's margin."""
    constants = setup.hardware.cost
    work = trials.bench.workload
    samples = constants.samples or 1
    analog = {layer.label for tied in point.outcomes for layer in tied.layers}
    arrays = Item(point.total("energy"), point.total("area"), point.total("latency")).used(samples)
    reads = (1 if setup.hardware.copies else samples) * max(work.layers[label].reads for label in analog)
    waiting = reads * wait_between_reads(*setup, work) if reads > 1 else 0.0
    whole = total(with_waiting(whole_chip({"arrays": arrays}, analog, work, samples, constants), waiting))
    return circuit_settings(point.hardware) | {
        "energy": whole.energy,
        "area": whole.area,
        "latency": whole.time,
        "distance": point.loss,
        "load": SURE_SHARE * point.loss / allowed,
        "samples": samples,
        "hardware": point.hardware.model_dump(mode="json"),
    }
