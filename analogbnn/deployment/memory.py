"""Refusing a chip that would not fit in this machine's memory."""

import math

import psutil

from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from analogbnn.deployment.design import Design
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.randomness import draws_noise
from crossbar.cell_kinds import cell_of
from crossbar.mapping.search import Candidate
from crossbar.mapping.steps.spares import ColumnCopies, RowCopies
from devices.errors import InputError


def check_memory(plan: DeploymentPlan, design: Design) -> None:
    """It counts only what is sure to be needed: the weights, and each cell's target, mean and noise, with the spare
    rows and columns that the hardware names or the design has."""
    layers = design.layers
    needs = [_bytes_of(plan, tied, design.candidates.get(tied)) for tied in layers]
    room = available_memory()
    if sum(needs) <= room:
        return
    weights = sum(tied.first.size.numel() for tied in layers)
    raise InputError(
        f"the chip's {weights / 1e6:,.0f} million weights need at least {sum(needs) / 2**30:.1f} GB, and this machine "
        f"gives {room / 2**30:.1f}. About {weights * room / sum(needs) / 2e6:,.2g} million would fit: choose some with "
        "`layers`, or take fewer spare rows and columns by `energy_allowance`"
    )


def available_memory() -> int:
    """In bytes: the machine's, or less if the process has a limit."""
    total = psutil.virtual_memory().total
    if not hasattr(psutil, "RLIMIT_AS"):
        return total
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    return total if limit == psutil.RLIM_INFINITY else min(total, limit)


def _bytes_of(plan: DeploymentPlan, tied: TiedLayers, candidate: Candidate | None) -> int:
    spec = plan.spec(tied)
    of_noise = 2 * spec.slices if cell_of(spec).is_always_noisy else int(draws_noise(tied.first))
    in_software = posterior_of(tied.first).mean.element_size()
    spares = spec.hardware.row_copies, spec.hardware.column_copies
    cells: float = math.prod(count for count in spares if not isinstance(count, str))
    if candidate and plan.options.optimise:
        recipe = candidate.recipe
        cells = recipe.count_of(ColumnCopies) * recipe.count_of(RowCopies, tied.rows) / tied.rows
    return round(tied.first.size.numel() * (in_software + 4 * cells * (1 + spec.slices + of_noise)))
