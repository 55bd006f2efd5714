"""What a network must be for programmed copies, and where the devices scatter more than its posterior does."""

import torch

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from crossbar import Array
from crossbar.model.weight_model import WeightModel
from devices.errors import InputError

_TOO_MUCH = 1.25


def check_copies(plan: DeploymentPlan, layers: list[TiedLayers]) -> None:
    if not plan.hardware.copies:
        return
    if not any(tied.is_drawn for tied in layers):
        raise InputError(
            "`copies` are draws of a posterior, and no layer on the chip has one; see to_bayesian, laplace"
        )
    if two_way := [tied.first.label for tied in layers if tied.source and tied.is_drawn]:
        raise InputError(f"`copies` cannot be read from their other side, as layer {two_way[0]!r} would")
    if plan.options.write_verify or plan.options.distil:
        raise InputError("`write_verify` and `distil` fit one programmed array, so they cannot go with `copies`")


def about_scatter(layers: list[TiedLayers], maps: dict[str, ArrayMap]) -> str | None:
    """Where nothing is left to take off the draws' variance."""
    found = []
    for tied in (each for each in layers if each.first.label in maps):
        arrays = [array for array in maps[tied.first.label].each_array if array.copies is not None]
        if arrays and (ratio := sum(map(_variance, arrays)) / _wanted(tied)) > _TOO_MUCH:
            found.append(
                f"{tied.first.label} ({ratio:.2g} times)" if ratio < 100 else f"{tied.first.label} ({ratio:.0f} times)"
            )
    if not found:
        return None
    return (
        f"The devices' own errors give these layers' copies more variance than the posterior has: {', '.join(found)}."
    )


def _wanted(tied: TiedLayers) -> float:
    return sum(float(std.double().square().sum()) for _, std in tied.weights())


def _variance(array: Array) -> float:
    variance: torch.Tensor = WeightModel.of_array(array).total.fresh * array.readout.path.row_gains**2
    return float((array.encoding.decoded_variance(variance) if array.encoding else variance).double().sum())
