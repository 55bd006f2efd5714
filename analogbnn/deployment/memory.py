"""Refusing a chip that would not fit in this machine's memory, before any work is done."""

import psutil

from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from analogbnn.nn.low_rank import posterior_of
from crossbar.cell_kinds import cell_of
from devices.errors import InputError


def check_memory(plan: DeploymentPlan, layers: list[TiedLayers]) -> None:
    """It counts only what is sure to be needed: the weights, and each cell's mean and noise, without any copies."""
    needs = [_bytes_of(plan, tied) for tied in layers]
    room = psutil.virtual_memory().total
    if sum(needs) <= room:
        return
    weights = sum(tied.first.size.numel() for tied in layers)
    raise InputError(
        f"the chip's {weights / 1e6:,.0f} million weights need at least {sum(needs) / 2**30:.1f} GB, and this machine "
        f"has {room / 2**30:.1f}. About {weights * room / sum(needs) / 2e6:,.0f} million would fit with their copies: "
        "choose some with `layers`"
    )


def _bytes_of(plan: DeploymentPlan, tied: TiedLayers) -> int:
    spec = plan.spec(tied)
    of_noise = 2 * spec.slices if cell_of(spec).is_always_noisy else 1
    in_software = posterior_of(tied.first).mean.element_size()
    return tied.first.size.numel() * (in_software + 4 * (spec.slices + of_noise))
