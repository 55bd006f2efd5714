"""Programming a network onto arrays."""

import warnings

from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.calibration import calibrate
from analogbnn.deployment.defaults import task_of
from analogbnn.deployment.deployment_plan import DeploymentPlan, MappingOptions, array_maps, tied_layers_of
from analogbnn.deployment.distillation import distil
from analogbnn.deployment.optimisation import Sensitivities, optimised_maps, recalibrate
from analogbnn.deployment.sensitivity import sensitivities
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.convert import as_layers
from analogbnn.nn.conversion.selection import Choices, chosen_layers, placement
from analogbnn.nn.examples import Data
from analogbnn.nn.layer import Layer
from analogbnn.nn.loaders import as_data
from analogbnn.nn.low_rank import LowRankLayer
from analogbnn.nn.network import find
from analogbnn.nn.randomness import own_seed
from analogbnn.progress import Progress, silent
from analogbnn.tasks.task import Task
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.nonidealities import needs_calibration
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError


@with_ordinary_tensors
def deploy(
    network: nn.Module,
    device: Device,
    hardware: Hardware | None = None,
    calibration: Inputs | None = None,
    seed: int = 0,
    *,
    engine: str = "exact",
    recalibrate: bool = False,
    layers: Choices = None,
    optimise: bool = False,
    write_verify: bool = False,
) -> nn.Module:
    """A copy of a network, in eval mode, with its layers on arrays of `device`. A deterministic layer has std 0.

    `calibration` holds typical inputs, not test inputs. It sets the converters' ranges, and may be left out when they
    are off. `optimise` fits the mapping to it, where otherwise each weight takes its nearest level; with `write_verify`
    the mapping also sees each row as it is programmed. `recalibrate` corrects each output's gain and shift after
    programming. `layers` picks some by name, pattern or class. A warning lists what stays digital.
    """
    options = MappingOptions(
        engine=engine, recalibrate=recalibrate, optimise=optimise, write_verify=write_verify, seed=seed
    )
    return deploy_with(network, device, hardware, calibration, layers, options)


def deploy_with(
    network: nn.Module,
    device: Device,
    hardware: Hardware | None,
    calibration: Inputs | None,
    layers: Choices,
    options: MappingOptions,
    task: Task | None = None,
    progress: Progress = silent,
) -> nn.Module:
    """The `task` says which of the outputs' errors count."""
    hardware = Hardware() if hardware is None else hardware
    check_setup(device, hardware, options.engine)
    if find(network, ArrayMap):
        raise InputError("the network is on a chip already")
    if calibration is None and needs_calibration(device, hardware):
        raise InputError(
            "the converters need ranges, which also set the output noise: pass `calibration`, some typical inputs"
        )
    if calibration is None and (options.recalibrate or options.optimise):
        raise InputError("`recalibrate` and `optimise` need `calibration`, some typical inputs")
    chip = balanced_layers(network, layers)
    if not (chosen := chosen_layers(chip, layers)):
        raise InputError("the network has no layer that can go on arrays")
    plan = DeploymentPlan(device, hardware, options.replace(seed=own_seed(network, options.seed)), chosen)
    typical = None if calibration is None else as_data(network, calibration, name="calibration")
    for layer, array_map in _maps(chip, plan, typical, task, progress).items():
        layer.map = array_map
    for parameter in chip.parameters():
        parameter.data = parameter.data.clone()
    if digital := [name for name, place in placement(chip).items() if place != "analog"]:
        warnings.warn(f"these layers stay digital: {', '.join(digital)}", stacklevel=4)
    return chip.eval()


def _maps(
    software: nn.Module, plan: DeploymentPlan, typical: Data | None, task: Task | None, progress: Progress
) -> dict[Layer, ArrayMap]:
    options, tied_layers = plan.options, tied_layers_of(plan.layers)

    def surveyed(typical: Data) -> Sensitivities:
        return sensitivities(software, tied_layers, typical, task or task_of(software, typical), options.seed, progress)

    if typical is not None and options.optimise:
        optimised, targets = optimised_maps(plan, tied_layers, surveyed(typical), progress)
        if options.distil:
            distil(software, plan, optimised, targets, typical, progress)
        return {layer: array_map for tied, array_map in optimised.items() for layer in tied.layers}
    maps = array_maps(plan.layers, plan.nearest_arrays, plan.hardware)
    if typical is not None:
        calibrate(software, maps, typical, options.seed)
    if typical is not None and options.recalibrate:
        recalibrate(plan, {tied: maps[tied.first] for tied in tied_layers}, surveyed(typical))
    return maps


def balanced_layers(network: nn.Module, layers: Choices = None) -> nn.Module:
    """The software network whose weights a chip is programmed with."""
    copy = as_layers(network, layers)
    for low_rank in find(copy, LowRankLayer):
        low_rank.balance()
    return copy
