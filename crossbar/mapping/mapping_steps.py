"""The steps of the optimised mapping, in the order in which they are tried. With none, it is the nearest-level one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from crossbar.base_hardware import MOST_COPIES
from crossbar.cell_kinds import cell_of
from crossbar.converters import Adc
from crossbar.mapping.problem import Problem
from crossbar.nonidealities import active_in
from crossbar.programming.time_scales import read_spacing
from crossbar.tiling import split_evenly

_MOST_LOOK_UPS = 8  # they take next to no energy, so nothing else would keep their latency down


@dataclass(frozen=True)
class Recipe:
    """Which steps an array takes. `rows` counts its rows with their copies, and is None without any."""

    fitted_ranges: bool = False
    column_gains: bool = False
    absorb: bool = False
    input_scaling: str | None = None
    centre: bool = False
    balance: bool = False
    row_ranges: bool = False
    rotate: bool = False
    unsigned: bool = False
    predistort: bool = False
    damping: float | None = None
    match_variances: bool = False
    rows: int | None = None
    column_copies: int = 1
    reads: int = 1


class Step(NamedTuple):
    """It sets one `field` of a recipe, to one of the values that `choices` gives; there are none where it cannot
    help."""

    name: str
    field: str
    choices: Callable[[Problem, Recipe], list[Any]]
    costs_energy: bool = True
    setting: str | None = None  # of the hardware, which takes the choice away

    def proposals(self, problem: Problem, recipe: Recipe) -> list[Recipe]:
        if self.setting and getattr(problem.spec.hardware, self.setting) != "auto":
            return []
        return [replace(recipe, **{self.field: value}) for value in self.choices(problem, recipe)]

    def is_in(self, recipe: Recipe) -> bool:
        return getattr(recipe, self.field) != getattr(Recipe(), self.field)

    def taken_out(self, recipe: Recipe) -> Recipe:
        return replace(recipe, **{self.field: getattr(Recipe(), self.field)})


def _where(applies: Callable[[Problem], object], *values: Any) -> Callable[[Problem, Recipe], list[Any]]:
    return lambda problem, _: [*(values or [True])] if applies(problem) else []


def _has_inputs_of_its_own(problem: Problem) -> bool:
    return not (problem.looks_up or problem.is_two_way or problem.only_noise)


def _has_free_ranges(problem: Problem) -> bool:
    return not (problem.looks_up or Adc(problem.spec.hardware).set_by_hand)


def _may_scale(problem: Problem) -> bool:
    return problem.spec.hardware.input_scaling == "auto" and not (problem.looks_up or problem.only_noise)


def _may_be_unsigned(problem: Problem) -> bool:
    return problem.spec.hardware.unsigned_inputs == "auto" and not problem.looks_up and bool(problem.fit.x.min() >= 0)


def _may_change_basis(problem: Problem) -> bool:
    """Centring and rotating would change a Bayesian layer's sum of x^2 std^2."""
    return _has_inputs_of_its_own(problem) and problem.variance is None


def _may_lower_variances(problem: Problem) -> bool:
    return problem.variance is not None and not (problem.is_two_way or problem.only_noise)


def _has_limited_stds(problem: Problem) -> bool:
    is_limited = cell_of(problem.spec).noise_ratio is not None and not problem.spec.hardware.copies
    return _may_lower_variances(problem) and not problem.looks_up and is_limited


def _has_known_bias(problem: Problem) -> bool:
    return _has_inputs_of_its_own(problem) and any(
        each.has_known_bias(problem.spec) for each in active_in(problem.spec)
    )


def _rounds(problem: Problem) -> bool:
    return bool(problem.spec.steps) and not (problem.looks_up or problem.only_noise)


def _unless_balanced(problem: Problem, recipe: Recipe) -> list[bool]:
    """Balancing gives each row a range too."""
    return [True] if _has_inputs_of_its_own(problem) and not recipe.balance else []


def _more_rows(problem: Problem, recipe: Recipe) -> list[int]:
    """Half as many again while its tiles have room, and then more rows of tiles."""
    if not _has_inputs_of_its_own(problem):
        return []
    inputs = len(problem.mean)
    limit = problem.spec.hardware.rows
    rows = recipe.rows or inputs
    room = len(split_evenly(rows, limit)) * limit if limit else MOST_COPIES * inputs
    if rows < room or not limit:
        more = min(rows + max(rows // 2, 1), room)
    else:
        more = rows + limit * max(1, rows // limit // 3)
    return [more] if rows < more <= MOST_COPIES * inputs else []


def _doubled(field: str, most: int) -> Callable[[Problem, Recipe], list[int]]:
    def choices(problem: Problem, recipe: Recipe) -> list[int]:
        count = getattr(recipe, field)
        return [] if problem.is_two_way or problem.only_noise or 2 * count > most else [2 * count]

    return choices


def _more_reads(problem: Problem, recipe: Recipe) -> list[int]:
    """Only fresh noise averages out, and slow noise would have to be waited for."""
    device, hardware = problem.spec.device, problem.spec.hardware
    is_slow = problem.spec.memory or read_spacing(device, hardware) > hardware.cost.read_time
    most = _MOST_LOOK_UPS if problem.looks_up else MOST_COPIES
    return [] if is_slow or hardware.copies else _doubled("reads", most)(problem, recipe)


def with_given_copies(step: Step, problem: Problem, recipe: Recipe) -> Recipe:
    """As the hardware names them, if the array can take any."""
    given = getattr(problem.spec.hardware, step.setting or "")
    if given in ("auto", 1) or not step.choices(problem, Recipe()):
        return recipe
    return replace(recipe, **{step.field: round(given * len(problem.mean)) if step.field == "rows" else given})


STEPS = (
    Step("ranges", "fitted_ranges", _where(_has_free_ranges), costs_energy=False),
    Step("column gains", "column_gains", _where(lambda problem: not problem.only_noise)),
    Step("input scaling", "input_scaling", _where(_may_scale, "per-tile")),
    Step("centre", "centre", _where(_may_change_basis)),
    Step("balance", "balance", _where(_has_inputs_of_its_own)),
    Step("row ranges", "row_ranges", _unless_balanced),
    Step("rotate", "rotate", _where(_may_change_basis)),
    Step("absorb", "absorb", _where(_may_lower_variances), costs_energy=False),
    Step("unsigned inputs", "unsigned", _where(_may_be_unsigned), costs_energy=False),
    Step("predistortion", "predistort", _where(_has_known_bias), costs_energy=False),
    Step("error feedback", "damping", _where(_rounds, 0.1, 0.003), costs_energy=False),
    Step("output variances", "match_variances", _where(_has_limited_stds), costs_energy=False),
)
# Each can be taken again and again, so a whole network shares them out.
COPIES = (
    Step("row copies", "rows", _more_rows, setting="row_copies"),
    Step("column copies", "column_copies", _doubled("column_copies", MOST_COPIES), setting="column_copies"),
    Step("extra reads", "reads", _more_reads, setting="reads"),
)
