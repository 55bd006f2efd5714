"""A software network with its samples and scores, against which chips are tried on the same inputs and seeds."""

from dataclasses import replace
from functools import cached_property, partial

from torch import nn

from analogbnn.comparing.rounds import Rounds
from analogbnn.comparing.samples import Samples
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.scorer import ChipResult, Scorer, Side
from analogbnn.comparing.subject import Subject
from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.chip_layers import arrays_by_label, maps_by_label, options_of, setup_of
from analogbnn.deployment.cost import Cost, cost_of, placed_arrays
from analogbnn.deployment.defaults import analog_layers, prediction_samples
from analogbnn.deployment.design import Design
from analogbnn.deployment.mapper import Mapper
from analogbnn.deployment.workload import Workload, software_workload
from analogbnn.nn.examples import Data, first_example
from analogbnn.nn.held_weights import as_copies
from analogbnn.progress import Progress, silent
from analogbnn.tasks.monte_carlo import is_stochastic
from analogbnn.tasks.scoring import representative
from crossbar import Hardware
from crossbar.streams import derive
from crossbar.usage import usage
from devices import Device
from devices.errors import InputError


class Testbench:
    __test__ = False  # for pytest, which goes by the name

    def __init__(
        self,
        subject: Subject,
        sampling: Sampling,
        progress: Progress = silent,
        level: str | None = None,
        hardware: Hardware | None = None,
        maps_as: "Testbench | None" = None,
        scores_all: bool = False,
        is_of_a_costly_set: bool = False,
    ) -> None:
        """With a `level`, sampling stops once that verdict is clear. `hardware` says how many samples a prediction
        takes, on every chip that is tried here and in software. With `maps_as` it shares that bench's mapper. It
        `scores_all` test examples where a score has a tolerance, and where the decisions must hold. One that
        `is_of_a_costly_set` has some of its examples, and samples as the whole would."""
        self.is_of_a_costly_set = is_of_a_costly_set
        self.scores_all = scores_all or level == "decisions"
        self.level = level
        self._maps_as = maps_as
        self.subject = subject
        self.network = subject.network
        self.sampling = sampling
        self.progress = progress
        self.task = subject.task
        if self.task and subject.validation is not None:
            self.task = self.task.fitted(self.network, subject.validation)
        self.holds_out = self._must_hold_out(hardware)
        self.whole_test = subject.with_calibration().test if self.holds_out else subject.test
        self.examples = self.whole_test.sample(sampling.inputs, self.seed("test inputs"))
        self.example = first_example(self.examples)
        self.is_stochastic = is_stochastic(self.network, self.task, self.examples)
        self.prediction_samples = prediction_samples(hardware, self.is_stochastic)
        self.holds_weights = bool(hardware and hardware.copies)
        self._last_sibling: Testbench | None = None

    def for_hardware(self, hardware: Hardware | None) -> "Testbench":
        """This bench, or one like it whose predictions take that hardware's samples, in that hardware's way."""
        samples = prediction_samples(hardware, self.is_stochastic)
        wanted = samples, bool(hardware and hardware.copies), self._must_hold_out(hardware)
        for bench in (self, self._last_sibling):
            if bench and wanted == (bench.prediction_samples, bench.holds_weights, bench.holds_out):
                return bench
        self._last_sibling = Testbench(
            self.subject,
            self.sampling,
            self.progress,
            self.level,
            hardware,
            self,
            self.scores_all,
            self.is_of_a_costly_set,
        )
        return self._last_sibling

    @cached_property
    def test(self) -> Data:
        """The examples that are scored: all, or for a costly Bayesian network some."""
        whole, count = self.whole_test, self.sampling.most_scored
        if self.scores_all or not self.is_stochastic or len(whole) <= count or not self.saves_time:
            return whole
        return representative(whole, count, self.network, self.task, self.seed("scored"), self.progress)

    @property
    def saves_time(self) -> bool:
        return self.sampling.saves_time(len(self.whole_test) * self.prediction_samples * self.workload.multiply_adds)

    @cached_property
    def reference(self) -> nn.Module:
        """A programmed copy holds its weights for a whole input, which matters if that reads a layer twice."""
        reads_twice = self.holds_weights and max(layer.reads for layer in self.workload.layers.values()) > 1
        return as_copies(self.network) if reads_twice else self.network

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(
            reference=self.reference,
            task=self.task,
            metrics=self.subject.metrics,
            test=self.test,
            examples=self.examples,
            prediction_samples=self.prediction_samples,
            is_stochastic=self.is_stochastic,
            given_chip=self.subject.chip,
            seed=self.sampling.seed,
            progress=self.progress,
        )

    @cached_property
    def workload(self) -> Workload:
        self.progress("Counting the reads", 0, 1)
        found = software_workload(self.network, self.whole_test, self.task, self.is_stochastic)
        self.progress("Counting the reads", 1, 1)
        return found

    def cost(self, chip: nn.Module) -> Cost:
        return cost_of(placed_arrays(chip), self.workload, self.prediction_samples)

    def seed(self, purpose: str) -> int:
        return derive(self.sampling.seed, purpose)

    def _must_hold_out(self, hardware: Hardware | None) -> bool:
        return hardware is not None and self.subject.chip is None and self.subject.calibrates_on_test

    @cached_property
    def rounds(self) -> Rounds:
        return self.rounds_of(self.reference)

    def rounds_of(self, network: nn.Module) -> Rounds:
        settings = self.sampling.samples, self.prediction_samples, self.task, self.sampling.seed, self.progress
        work = 1.0 if self.sampling.samples else self.workload.multiply_adds
        draws_each_cell = self.is_stochastic and self.sampling.engine == "exact" and not self.holds_weights
        is_for_outputs = network is self.network and self.level in (None, "outputs")
        return Rounds(
            network,
            self.examples,
            *settings,
            yardstick=not self.level,
            level=self.level,
            multiply_adds=work,
            is_oversampled=draws_each_cell and is_for_outputs and (self.is_of_a_costly_set or self.saves_time),
        )

    def software(self, samples: int) -> Side:
        """With the draws of the round that has that many samples."""
        return replace(self.scorer.software, draws=self.rounds.at(samples).samples.kept())

    @cached_property
    def mapper(self) -> Mapper:
        if self._maps_as:
            return self._maps_as.mapper
        subject = self.subject
        layers = self.sampling.analog or analog_layers(self.network, self.task)
        identity = replace(subject, metrics={}).digest() if subject.is_cached else None
        task = None if subject.task_is_inferred else self.task
        mapper = Mapper(self.network, layers, subject.with_calibration().calibration, task, self.progress, identity)
        if subject.chip is not None:
            mapper.adopt(setup_of(subject.chip).device, maps_by_label(subject.chip))
        return mapper

    def design(self, device: Device, hardware: Hardware) -> Design:
        return self.mapper.design(device, hardware, self.sampling)

    def unchecked_design(self, device: Device, hardware: Hardware) -> Design:
        return self.mapper.unchecked_design(device, hardware, self.sampling)

    def program(
        self,
        device: Device,
        hardware: Hardware,
        number: int = 0,
        options: MappingOptions | None = None,
        design: Design | None = None,
    ) -> nn.Module:
        """Chip number 0 has the run's own seed. `options` take the place of the run's own."""
        if self.subject.chip is not None and not (number or options):
            return self.subject.chip
        options = options or self.sampling
        if number:
            options = options.replace(seed=derive(options.seed, "chip", number))
        return self.mapper.program(device, hardware, options, design)

    def variant(self, device: Device, hardware: Hardware, design: Design | None) -> nn.Module:
        """The study's own chip, with its seed, on another device or hardware. It is not distilled."""
        own = self.sampling if self.subject.chip is None else options_of(self.subject.chip)
        return self.program(device, hardware, 0, self.sampling.replace(distil=False, seed=own.seed), design)

    def plain_chip(self, device: Device, hardware: Hardware, design: Design | None = None) -> nn.Module:
        """With the nearest levels, and nothing else. A `design` says which layers."""
        return self.program(device, hardware, 0, self.sampling.nearest_levels(), design)

    def examine(
        self, chip: nn.Module, label: str, rounds: Rounds | None = None, most: int | None = None
    ) -> tuple[ChipResult, Samples]:
        """The distances are from the software network, or from the reference of other `rounds`."""
        side = self.scorer.side(chip, label)
        arrays = arrays_by_label(chip)
        maps = maps_by_label(chip)
        amend = None if rounds else partial(self.scorer.with_the_test_set, self.rounds, side)
        samples, comparison = (rounds or self.rounds).judge(chip, label, most, amend)
        found = ChipResult(
            draws=samples.as_read().kept(),
            statistics=side.statistics,
            scores=side.scores,
            predictions=side.predictions,
            hardware=setup_of(chip).hardware,
            mapping={name: [*array_map.design.steps] for name, array_map in maps.items()},
            comparison=comparison,
            changes=self.scorer.changes(self.scorer.software, side),
            layers={name: usage(array) for name, array in arrays.items()},
            cost=self.cost(chip),
        )
        return found, samples

    def check_level(self, level: str | None) -> None:
        if level in (None, "outputs"):
            return
        if self.task is None:
            raise InputError(f"`level={level}` cannot be judged: there is no task; pass y or `task`")
        if level == "decisions" and not self.task.error_check:
            raise InputError("`level=decisions` cannot be judged: this task makes none")
