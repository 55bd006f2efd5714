"""One network, from which any number of chips are designed and programmed."""

import warnings
from dataclasses import replace
from functools import cached_property

from torch import nn

from analogbnn.cache import cache_folder, file_key
from analogbnn.deployment.array_map import ArrayMap, MappingOptions
from analogbnn.deployment.chip_programming import Programs, check_memory, programmed, programs_in, programs_of
from analogbnn.deployment.defaults import bypassed_layers, task_of
from analogbnn.deployment.deployment_plan import DeploymentPlan, check_layer_settings, tied_layers_of
from analogbnn.deployment.design import Design, Designer
from analogbnn.deployment.distillation import distilled
from analogbnn.deployment.network_check import NetworkCheck
from analogbnn.deployment.sensitivity import Sensitivities, problems_of, sensitivities, unseen_examples
from analogbnn.deployment.watcher import with_maps
from analogbnn.heap import release_freed_memory
from analogbnn.nn.conversion.convert import as_layers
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
from crossbar.mapping.problem import MappingProblem
from crossbar.mapping.steps import Recipe
from crossbar.nonidealities import needs_calibration
from crossbar.streams import derive
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError


class Mapper:
    """`typical` holds the calibration inputs. The `task` says which of the outputs' errors count. With an `identity`,
    which stands for the network and those inputs, optimised designs are kept in the cache.

    It remembers its last design and its last programs, which depend on neither the seed nor the age.
    """

    @with_ordinary_tensors
    def __init__(
        self,
        network: nn.Module,
        layers: Choices,
        typical: Data | None,
        task: Task | None = None,
        progress: Progress = silent,
        identity: str | None = None,
    ) -> None:
        if find(network, ArrayMap):
            raise InputError("the network is on a chip already")
        self.network, self.identity = network, identity
        self.typical, self._task, self.progress = typical, task, progress
        self.software = balanced_layers(network, layers)
        self.layers = chosen_layers(self.software, layers)
        if typical is not None and (bypassed := bypassed_layers(self.software, typical)):
            self.layers = [layer for layer in self.layers if layer not in bypassed]
        if not self.layers:
            raise InputError(f"the network has no layer that can go on arrays{why_not_converted(self.software)}")
        self.tied_layers = tied_layers_of(self.layers)
        self._sensitivities: dict[bool, Sensitivities] = {}
        self._designs: dict[DeploymentPlan, Design] = {}
        self._programs: dict[tuple[DeploymentPlan, Design | None], Programs] = {}
        self._adopted: dict[DeploymentPlan, tuple[Design, Programs | None]] = {}

    @cached_property
    def task(self) -> Task | None:
        return self._task or (self.typical and task_of(self.software, self.typical)) or None

    @with_ordinary_tensors
    def design(self, device: Device, hardware: Hardware, options: MappingOptions) -> Design:
        """Which layers go on the chip, and each one's steps."""
        plan = _of_any_chip(self._plan(device, hardware, options))
        if plan in self._adopted:
            return self._adopted[plan][0]
        plan = replace(plan, options=plan.options.replace(write_verify=False, distil=False))
        if plan not in self._designs:
            self._designs = {plan: self._designed(plan)}
        return self._designs[plan]

    @with_ordinary_tensors
    def unchecked_design(self, device: Device, hardware: Hardware, options: MappingOptions) -> Design:
        """By the tile model alone, with no trial chip. It is for a search, whose result is simulated anyway."""
        return self._designer(_of_any_chip(self._plan(device, hardware, options)), with_gradients=True).searched()

    @with_ordinary_tensors
    def adopt(self, device: Device, maps: dict[str, ArrayMap]) -> None:
        """Further chips of a given one, whose maps go by label, then have its design and its programs."""
        own = {tied: maps[tied.first.label] for tied in self.tied_layers if tied.first.label in maps}
        first = next(iter(own.values())).design
        plan = _of_any_chip(DeploymentPlan(device, first.hardware, first.options))
        design = self._designer(plan, with_gradients=True).with_steps(
            {tied: each.design.steps for tied, each in own.items()}
        )
        has_its_targets = not any(array.program.is_estimate for each in own.values() for array in each.each_array)
        self._adopted = {plan: (design, programs_in(own) if has_its_targets else None)}

    @with_ordinary_tensors
    def program(
        self, device: Device, hardware: Hardware, options: MappingOptions, design: Design | None = None
    ) -> nn.Module:
        """With another chip's `design` it takes that one's layers, and if it is optimised their steps too."""
        check_setup(device, hardware, options.engine)
        plan = self._plan(device, hardware, options)
        must_choose = hardware.tiles is not None and plan.plain_tiles(self.tied_layers) > hardware.tiles
        if self.typical is None:
            _refuse_without_calibration(plan, must_choose)
        adopted, programs = self._adopted.get(_of_any_chip(plan), (None, None))
        if design is None and (options.optimise or must_choose):
            design = adopted or self.design(device, hardware, options)
        if programs is None or design not in (None, adopted):
            programs = self._programs_of(_of_any_chip(plan), design)
        chip = self._chip(plan, programs)
        if digital := [name for name, place in placement(chip).items() if place != "analog"]:
            warnings.warn(f"these layers stay digital: {', '.join(digital)}", stacklevel=5)
        reached = self._reads_for(plan)
        if self._needs_reads(plan) and (unreached := [tied.first.label for tied in programs if tied not in reached]):
            warnings.warn(
                f"the calibration inputs never reach {', '.join(unreached)}, so they take the nearest levels, and "
                "ranges that no input clips",
                stacklevel=5,
            )
        return chip

    @with_ordinary_tensors
    def problems(self, device: Device, hardware: Hardware, options: MappingOptions) -> dict[str, list[MappingProblem]]:
        """Each layer's reads and sensitivities, by its label."""
        plan = self._plan(device, hardware, options)
        found = self._reads_for(plan, with_gradients=True)
        return {tied.first.label: problems_of(tied, plan, self.tied_layers, found) for tied in self.tied_layers}

    def _plan(self, device: Device, hardware: Hardware, options: MappingOptions) -> DeploymentPlan:
        check_layer_settings(hardware, self.layers)
        plan = DeploymentPlan(device, hardware, options)
        plan.check_copies(self.tied_layers)
        check_memory(plan, Design(self.tied_layers, {}))
        return plan

    def _needs_reads(self, plan: DeploymentPlan) -> bool:
        return plan.options.optimise or plan.options.recalibrate or needs_calibration(plan.device, plan.hardware)

    def _reads_for(self, plan: DeploymentPlan, with_gradients: bool = False) -> Sensitivities:
        with_gradients = with_gradients or plan.options.optimise
        if self.typical is None or not (with_gradients or self._needs_reads(plan)):
            return {}
        if not (with_gradients in self._sensitivities or True in self._sensitivities):
            found = sensitivities(
                self.software, self.tied_layers, self.typical, self.task, with_gradients, self.progress
            )
            self._sensitivities = {with_gradients: found}
            release_freed_memory()
        return next(iter(self._sensitivities.values()))

    def _designer(self, plan: DeploymentPlan, with_gradients: bool = False) -> Designer:
        is_transformer = any(type(each).__name__.endswith(("LayerNorm", "RMSNorm")) for each in self.network.modules())
        return Designer(plan, self.tied_layers, self._reads_for(plan, with_gradients), is_transformer, self.progress)

    def _designed(self, plan: DeploymentPlan) -> Design:
        designer = self._designer(plan, with_gradients=True)
        if not plan.options.optimise:
            return designer.searched()
        settings = (each.model_dump_json() for each in (plan.device, plan.hardware, plan.options))
        key = " ".join([str(self.identity), *(each.label for each in self.layers), *settings])
        path = self.identity and cache_folder() / "mappings" / f"{file_key(key)}.json"
        if path and (design := designer.kept(path)):
            return design
        design = self._checked(plan, designer.searched())
        if path:
            designer.keep(design, path)
        return design

    def _checked(self, plan: DeploymentPlan, searched: Design) -> Design:
        """Against all the steps that apply, where the allowance has room for them, and against the nearest levels."""
        assert self.typical is not None
        if not (unseen := unseen_examples(self.typical)):
            return searched
        trial = replace(plan, options=plan.options.replace(engine="gaussian", seed=derive(0, "trial chip")))
        rivals = [searched.with_recipes(lambda each: Recipe())]
        if plan.hardware.energy_allowance == "auto":
            rivals.insert(0, searched.with_recipes(lambda each: each.fixed_recipe if each.taken else Recipe()))

        def chip_of(design: Design) -> nn.Module:
            if design is searched:
                return self._chip(trial, self._programs_of(plan, design))
            return self._chip(trial, programs_of(self._designer(plan), design))

        check = NetworkCheck(self.software, self.task, self.typical.sample(unseen, 0))
        with warnings.catch_warnings(action="ignore"):  # of trial chips
            return check.best(searched, rivals, chip_of) if check.can_compare else searched

    def _programs_of(self, plan: DeploymentPlan, design: Design | None) -> Programs:
        if (plan, design) not in self._programs:
            self._programs.clear()  # before the next take their memory
            chosen = design or Design(self.tied_layers, {})
            check_memory(plan, chosen)
            programs = programs_of(self._designer(plan), chosen)
            if plan.options.distil:
                assert self.typical is not None
                programs = distilled(self.software, programs, self.typical, self.progress)
            self._programs[plan, design] = programs
        return self._programs[plan, design]

    def _chip(self, plan: DeploymentPlan, programs: Programs) -> nn.Module:
        """A copy that shares the network's parameters. Layers that are not on the chip stay as the network has them."""
        seeded = replace(plan, network_seed=own_seed(self.network, plan.options.seed))
        maps = programmed(seeded, programs, self._reads_for(plan), self.progress)
        release_freed_memory()
        software = self.software
        if any(layer not in maps and not draws_noise(layer) for layer in find(software, Layer)):
            software = balanced_layers(self.network, names_in(self.network, software, maps))
        return with_turns(with_maps(software, maps)).eval()


def balanced_layers(network: nn.Module, layers: Choices = None) -> nn.Module:
    """The software network whose weights a chip is programmed with."""
    software = as_layers(network, layers)
    for low_rank in find(software, LowRankLayer):
        low_rank.balance()
    return software


def _of_any_chip(plan: DeploymentPlan) -> DeploymentPlan:
    """With nothing that a program does not depend on."""
    names = "optimise", "write_verify", "distil", "recalibrate"
    options = MappingOptions(**{name: getattr(plan.options, name) for name in names})
    return DeploymentPlan(plan.device, plan.hardware.replace(age=None, temperature=None), options)


def _refuse_without_calibration(plan: DeploymentPlan, must_choose: bool) -> None:
    if needs_calibration(plan.device, plan.hardware):
        raise InputError(
            "the converters need ranges, which also set the output noise: pass `calibration`, some typical inputs"
        )
    if plan.options.recalibrate or plan.options.optimise:
        raise InputError("`recalibrate` and `optimise` need `calibration`, some typical inputs")
    if must_choose:
        raise InputError("the layers do not all fit on the chip's tiles; to choose among them, pass `calibration`")
