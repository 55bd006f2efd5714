"""One network, surveyed once, from which any number of chips are mapped and programmed."""

import copy
import warnings
from functools import cached_property, partial

from torch import nn

from analogbnn.deployment import design_cache
from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.calibration import calibrate
from analogbnn.deployment.copies import check_copies
from analogbnn.deployment.defaults import task_of
from analogbnn.deployment.deployment_plan import (
    DeploymentPlan,
    MappingOptions,
    array_maps,
    check_layer_settings,
    tied_layers_of,
)
from analogbnn.deployment.distillation import distil
from analogbnn.deployment.dry_run import bypassed_layers
from analogbnn.deployment.memory import check_memory, release_freed_memory
from analogbnn.deployment.optimisation import (
    Design,
    Sensitivities,
    candidate_for,
    designed,
    map_for_any_inputs,
    optimised_maps,
    recalibrate,
    warn_of_unreached,
)
from analogbnn.deployment.placing import plain_tiles
from analogbnn.deployment.sensitivity import sensitivities
from analogbnn.nn.conversion.convert import as_layers, copied
from analogbnn.nn.conversion.kinds import why_not_converted
from analogbnn.nn.conversion.selection import Choices, chosen_layers, names_in, placement
from analogbnn.nn.examples import Data
from analogbnn.nn.held_weights import with_turns
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import LowRankLayer
from analogbnn.nn.network import find
from analogbnn.nn.randomness import draws_noise, own_seed
from analogbnn.progress import Progress, silent
from analogbnn.tasks.task import Task
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.mapping.commissioning import recipe_of
from crossbar.nonidealities import needs_calibration
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError


class Mapper:
    """`typical` holds the calibration inputs. The `task` says which of the outputs' errors count. With an
    `identity`, which stands for the network and those inputs, optimised designs are kept in the cache."""

    @with_ordinary_tensors
    def __init__(
        self,
        network: nn.Module,
        layers: Choices,
        typical: Data | None,
        seed: int,
        task: Task | None = None,
        progress: Progress = silent,
        identity: str | None = None,
    ) -> None:
        if find(network, ArrayMap):
            raise InputError("the network is on a chip already")
        self.network, self.identity = network, identity
        self.typical, self.task, self.progress = typical, task, progress
        self.seed = own_seed(network, seed)
        self.software = balanced_layers(network, layers)
        self.layers = chosen_layers(self.software, layers)
        if typical is not None and (bypassed := bypassed_layers(self.software, typical)):
            self.layers = [layer for layer in self.layers if layer not in bypassed]
        if not self.layers:
            raise InputError(f"the network has no layer that can go on arrays{why_not_converted(self.software)}")
        self.tied_layers = tied_layers_of(self.layers)
        self._last_design: tuple[tuple[Device, Hardware, bool], Design] | None = None

    @cached_property
    @with_ordinary_tensors
    def survey(self) -> Sensitivities:
        assert self.typical is not None
        task = self.task or task_of(self.software, self.typical)
        return sensitivities(self.software, self.tied_layers, self.typical, task, self.seed, self.progress)

    def calibrated_on(self, typical: Data) -> "Mapper":
        """One that programs this one's designs, with statistics and ranges from other inputs."""
        other = copy.copy(self)
        other.typical = typical
        vars(other).pop("survey", None)
        return other

    @with_ordinary_tensors
    def design(self, device: Device, hardware: Hardware, optimise: bool) -> Design:
        """Which layers go on the chip, and each one's recipe."""
        check_layer_settings(hardware, self.layers)
        if self._last_design is None or self._last_design[0] != (device, hardware, optimise):
            plan = DeploymentPlan(device, hardware, MappingOptions(optimise=optimise))
            check_copies(plan, self.tied_layers)
            check_memory(plan, self.tied_layers)
            self._last_design = (device, hardware, optimise), self._designed(plan)
        return self._last_design[1]

    @with_ordinary_tensors
    def adopt(self, device: Device, hardware: Hardware, maps: dict[str, ArrayMap]) -> None:
        """Take the design of a chip that is mapped already, whose maps go by label."""
        plan = DeploymentPlan(device, hardware, MappingOptions())
        candidates = {}
        layers = [tied for tied in self.tied_layers if tied.first.label in maps]
        for tied in (each for each in layers if each in self.survey and each.source is None):
            array_map = maps[tied.first.label]
            candidate = candidates[tied] = candidate_for(tied, plan, layers, self.survey)
            candidate.best = candidate.tried(recipe_of(array_map.each_array[0], array_map.steps))
            candidate.changes.update({step.name: [step.gain or 0.0, step.energy] for step in array_map.steps})
        is_optimised = any(each.steps for each in maps.values())
        self._last_design = (device, hardware, is_optimised), Design(layers, candidates)

    def _designed(self, plan: DeploymentPlan) -> Design:
        if self.identity is None or not plan.options.optimise:
            return designed(plan, self.tied_layers, self.survey, self.progress)
        settings = (
            self.seed,
            [each.label for each in self.layers],
            plan.device.model_dump_json(),
            plan.hardware.model_dump_json(),
        )
        path = design_cache.place_for(f"{self.identity} {settings}")
        candidate = partial(candidate_for, plan=plan, layers=self.tied_layers, found=self.survey)
        if (design := design_cache.kept(path, self.tied_layers, candidate)) is None:
            design = designed(plan, self.tied_layers, self.survey, self.progress)
            design_cache.keep(path, design)
        return design

    @with_ordinary_tensors
    def program(
        self,
        device: Device,
        hardware: Hardware,
        options: MappingOptions,
        design: Design | None = None,
        is_last: bool = False,
        keeps_devices: bool = True,
    ) -> nn.Module:
        """With another chip's `design` it takes that one's layers, and if it is optimised their recipes too. The last
        chip uses the survey up, which saves memory."""
        check_setup(device, hardware, options.engine)
        check_layer_settings(hardware, self.layers)
        options = options.replace(seed=own_seed(self.network, options.seed))
        plan = DeploymentPlan(device, hardware, options, keeps_devices)
        check_copies(plan, self.tied_layers)
        check_memory(plan, self.tied_layers)
        must_choose = hardware.tiles is not None and plain_tiles(plan, self.tied_layers) > hardware.tiles
        if self.typical is None:
            _refuse_without_calibration(plan, must_choose)
        if design is None and (options.optimise or must_choose):
            design = self.design(device, hardware, options.optimise)
        release_freed_memory()
        maps = self._maps(plan, design, is_last)
        release_freed_memory()
        return self._with_maps(maps)

    def _maps(self, plan: DeploymentPlan, design: Design | None, is_last: bool) -> dict[Layer, ArrayMap]:
        options = plan.options
        placed = design.layers if design else self.tied_layers
        if design and self.typical is not None and options.optimise:
            optimised, targets = optimised_maps(plan, design, self.survey, self.progress, is_last)
            if options.distil:
                distil(self.software, plan, optimised, targets, self.typical, self.progress)
            return {layer: array_map for tied, array_map in optimised.items() for layer in tied.layers}
        maps = array_maps(
            [layer for tied in placed for layer in tied.layers], plan.nearest_arrays, plan.hardware, self.progress
        )
        if self.typical is not None and needs_calibration(plan.device, plan.hardware):
            calibrate(self.software, maps, self.typical, self.seed, self.progress)
            unreached = [tied for tied in placed if not maps[tied.first].each_array[0].readout.calibrated]
            warn_of_unreached(unreached)
            for tied in unreached:
                if tied.source is None and not any(other.source is tied for other in placed):
                    maps |= dict.fromkeys(tied.layers, map_for_any_inputs(plan, tied))
        if options.recalibrate:
            recalibrate(plan, {tied: maps[tied.first] for tied in placed}, self.survey)
        return maps

    def _with_maps(self, maps: dict[Layer, ArrayMap]) -> nn.Module:
        """A copy that shares the network's parameters. Layers that are not on the chip stay as the network has them."""
        chip = self.software
        if any(layer not in maps and not draws_noise(layer) for layer in find(chip, Layer)):
            chip = balanced_layers(self.network, names_in(self.network, self.software, maps))
        chip = copied(chip, share_weights=True)
        by_label = {layer.label: array_map for layer, array_map in maps.items()}
        for layer in find(chip, Layer):
            layer.map = by_label.get(layer.label, layer.map)
        if digital := [name for name, place in placement(chip).items() if place != "analog"]:
            warnings.warn(f"these layers stay digital: {', '.join(digital)}", stacklevel=6)
        return with_turns(chip).eval()


def balanced_layers(network: nn.Module, layers: Choices = None) -> nn.Module:
    """The software network whose weights a chip is programmed with."""
    software = as_layers(network, layers)
    for low_rank in find(software, LowRankLayer):
        low_rank.balance()
    return software


def _refuse_without_calibration(plan: DeploymentPlan, must_choose: bool) -> None:
    if needs_calibration(plan.device, plan.hardware):
        raise InputError(
            "the converters need ranges, which also set the output noise: pass `calibration`, some typical inputs"
        )
    if plan.options.recalibrate or plan.options.optimise:
        raise InputError("`recalibrate` and `optimise` need `calibration`, some typical inputs")
    if must_choose:
        raise InputError("the layers do not all fit on the chip's tiles; to choose among them, pass `calibration`")
