"""Programming a network onto arrays."""

import warnings

from torch import nn

from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.chip_layers import about_scatter
from analogbnn.deployment.mapper import Mapper
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.selection import Choices
from analogbnn.nn.loaders import as_data
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.task import Task
from crossbar import Hardware
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device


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
    distil: bool = False,
    task: Task | str | None = None,
) -> nn.Module:
    """A copy of a network, in eval mode, with its layers on arrays of `device`. A deterministic layer has std 0.

    `calibration` holds typical inputs, not test inputs. It sets the converters' ranges, and may be left out when they
    are off. `optimise` fits the mapping to it, where otherwise each weight takes its nearest level; with `write_verify`
    each row is read back as it is programmed, `distil` learns the programs further, and a `task` says which errors
    count. `recalibrate` calibrates each column at the chip's age. `layers` picks some by name, pattern or class. A
    warning lists what stays digital.
    """
    options = MappingOptions(
        engine=engine, recalibrate=recalibrate, optimise=optimise, write_verify=write_verify, distil=distil, seed=seed
    )
    typical = None if calibration is None else as_data(network, calibration, name="calibration")
    mapper = Mapper(
        network, layers, typical, None if task is None or typical is None else task_for(network, typical, task)
    )
    chip = mapper.program(device, Hardware() if hardware is None else hardware, options)
    for parameter in chip.parameters():  # so that training the network on leaves the chip as it is
        parameter.data = parameter.data.clone()
    if caution := about_scatter(mapper.tied_layers, chip):
        warnings.warn(caution, stacklevel=3)
    return chip
