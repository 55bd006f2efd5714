"""A software network with its samples and scores, against which chips are tried on the same inputs and seeds."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.chip_layers import arrays_by_label, hardware_of, maps_by_label, setup_of
from analogbnn.deployment.cost import Cost, cost_of, placed_arrays
from analogbnn.deployment.defaults import analog_layers, calibration_size, prediction_samples
from analogbnn.deployment.design import Design
from analogbnn.deployment.mapper import Mapper
from analogbnn.deployment.workload import Workload, software_workload
from analogbnn.nn.batches import beside, count
from analogbnn.nn.examples import Data, Examples, Stream, first_example
from analogbnn.nn.held_weights import as_copies
from analogbnn.nn.randomness import draws_noise, sampling
from analogbnn.progress import Progress, silent
from analogbnn.stats.checks import agreement_check, error_check
from analogbnn.studies.rounds import Rounds
from analogbnn.studies.samples import Samples
from analogbnn.studies.sampling_options import Sampling
from analogbnn.studies.sides import Chip, Side
from analogbnn.studies.subject import Subject
from analogbnn.studies.verdicts import Comparison
from analogbnn.tasks.metrics import Predictions, metric_changes, metric_values
from analogbnn.tasks.monte_carlo import is_stochastic
from analogbnn.tasks.scoring import Change, changes, measure, scores_of, unscored_predictions
from analogbnn.tasks.task import Statistics
from analogbnn.training.splits import Shift
from crossbar import Hardware
from crossbar.streams import derive
from crossbar.usage import usage
from devices import Device
from devices.errors import InputError
from devices.settings import unknown

_SHIFTED_INPUTS = 1000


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
    ) -> None:
        """With a `level`, sampling stops once that verdict is clear. `hardware` says how many samples a prediction
        takes, on every chip that is tried here and in software. With `maps_as` it shares that bench's mapper."""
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
        self.test = subject.with_calibration().test if self.holds_out else subject.test
        self.examples = self.test.sample(sampling.inputs, self.seed("test inputs"))
        self.example = first_example(self.examples)
        self.scored = self.task is not None and (self.example.targets is not None or not self.task.needs_targets)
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
        self._last_sibling = Testbench(self.subject, self.sampling, self.progress, self.level, hardware, self)
        return self._last_sibling

    @cached_property
    def reference(self) -> nn.Module:
        """A programmed copy holds its weights for a whole input, which matters if that reads a layer twice."""
        reads_twice = self.holds_weights and max(layer.reads for layer in self.workload.layers.values()) > 1
        return as_copies(self.network) if reads_twice else self.network

    @cached_property
    def workload(self) -> Workload:
        self.progress("Counting the reads", 0, 1)
        found = software_workload(self.network, self.test, self.task, self.is_stochastic)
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
        return Rounds(network, self.examples, *settings, yardstick=not self.level, level=self.level, multiply_adds=work)

    def software(self, samples: int) -> Side:
        """With the draws of the round that has that many samples."""
        return replace(self._software_scores, draws=self.rounds.at(samples).samples.kept())

    @cached_property
    def _software_scores(self) -> Side:
        return self._scored(self.reference, "software network")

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

    def plain_chip(self, device: Device, hardware: Hardware, design: Design | None = None) -> nn.Module:
        """With the nearest levels, and nothing else. A `design` says which layers."""
        return self.program(device, hardware, 0, self.sampling.nearest_levels(), design)

    def examine(
        self, chip: nn.Module, label: str, rounds: Rounds | None = None, most: int | None = None
    ) -> tuple[Chip, Samples]:
        """The distances are from the software network, or from the reference of other `rounds`."""
        side = self._scored(chip, label)
        arrays = arrays_by_label(chip)
        maps = maps_by_label(chip)
        amend = None if rounds else partial(self._with_the_test_set, side)
        samples, comparison = (rounds or self.rounds).judge(chip, label, most, amend)
        found = Chip(
            draws=samples.as_read().kept(),
            statistics=side.statistics,
            scores=side.scores,
            predictions=side.predictions,
            hardware=setup_of(chip).hardware,
            mapping={name: [*array_map.design.steps] for name, array_map in maps.items()},
            comparison=comparison,
            changes=self.changes(self._software_scores, side),
            layers={name: usage(array) for name, array in arrays.items()},
            cost=self.cost(chip),
        )
        return found, samples

    def statistics(self, network: nn.Module, data: Data, seed: int, label: str) -> Statistics:
        assert self.task
        return measure(network, self.task, data, seed, self.prediction_samples, label, self.progress)

    def changes(self, before: Side, after: Side) -> dict[str, Change]:
        found = {}
        seed = self.seed("paired bootstrap")
        if self.task and self.scored:
            found = changes(self.task, before.statistics, after.statistics, seed)
        if before.predictions and after.predictions:
            own = metric_changes(self.subject.metrics, before.predictions, after.predictions, seed)
            found |= {name: Change(*figures) for name, figures in own.items()}
        return found

    def check_level(self, level: str | None) -> None:
        if level in (None, "outputs"):
            return
        if self.task is None:
            raise InputError(f"`level={level}` cannot be judged: there is no task; pass y or `task`")
        if level == "decisions" and not self.task.error_check:
            raise InputError("`level=decisions` cannot be judged: this task makes none")

    def check_scores(self, names: Collection[str]) -> None:
        """That each is a score whose change has an interval."""
        known = [*self.changes(self._software_scores, self._software_scores)] if names else []
        if names and not known:
            raise InputError("`tolerance` needs scores: pass y, or `metrics`")
        if strange := [name for name in names if name not in known]:
            raise InputError(f"`tolerance`: {unknown('score', strange[0], known)}")

    def check_metrics(self) -> dict[str, float]:
        """Their values for the software network, which need no chip."""
        return {name: self._software_scores.scores[name] for name in self.subject.metrics}

    def on_shifted(self, network: nn.Module, label: str) -> Statistics:
        return self.statistics(network, self._shifted, self.seed("shifted"), f"{label} on shifted inputs")

    def pictures(self, network: nn.Module) -> dict[str, np.ndarray]:
        with sampling(network, self.seed("pictures")):
            return self.task.pictures(network, beside(network, next(self.examples.parts()).inputs)) if self.task else {}

    def continuations(self, network: nn.Module) -> list[tuple[str, str]]:
        with sampling(network, self.seed("continuations")):
            inputs = beside(network, next(self.examples.parts()).inputs)
            return self.task.continuations(network, inputs) if self.task else []

    def generation(self, network: nn.Module) -> dict[str, float | str]:
        with sampling(network, self.seed("generation")):
            return self.task.generation(network, self.subject.train) if self.task else {}

    @cached_property
    def _shifted(self) -> Data:
        """Shifted inputs, with dummy targets."""
        shift = self.subject.shifted
        seed = self.seed("shifted")
        target = self.example.targets
        most = min(_SHIFTED_INPUTS, calibration_size(self.example.inputs, from_the_test_set=True))
        if isinstance(shift, Shift):
            test = next(self.test.sample(most, seed).parts())
            inputs = [shift.apply(test.inputs, torch.Generator().manual_seed(seed))]
        else:
            assert shift is not None
            inputs = [part.inputs for part in shift.sample(most, seed).parts()]
        return Stream(lambda _: [Examples(each, target.expand(count(each), *target.shape[1:])) for each in inputs])

    def _scored(self, network: nn.Module, label: str) -> Side:
        if self._is_the_software(network):
            return self._software_scores
        samples = self.prediction_samples
        reading = self.test, self.seed("scores"), samples, f"{label} for scores", self.progress
        metrics = self.subject.metrics
        parts = list[Predictions]()
        statistics = Statistics()
        scores = dict[str, float]()
        if self.task and self.scored:
            statistics = measure(network, self.task, *reading, parts if metrics else None)
            reference = statistics if network is self.reference else self._software_scores.statistics
            scores = scores_of(self.task, statistics) | self.task.scores_beside(reference, statistics)
            scores |= self.task.paired_scores(
                self.reference, network, self.examples, samples, self.seed("paired scores")
            )
        elif metrics:
            parts = unscored_predictions(network, self.task, *reading)
        if taken := sorted(metrics.keys() & scores.keys()):
            raise InputError(f"the metric {taken[0]!r} has the name of one of the task's own scores; give it another")
        joined = Predictions.joined(parts) if metrics else None
        return Side({}, statistics, scores | (metric_values(metrics, joined) if joined else {}), joined)

    def _is_the_software(self, chip: nn.Module) -> bool:
        """A deterministic network on ideal hardware is, which its distances then check."""
        is_ideal = chip is not self.subject.chip and hardware_of(chip) == Hardware.ideal()
        return is_ideal and not (self.is_stochastic or draws_noise(chip))

    def _with_the_test_set(self, chip: Side, samples: Samples, comparison: Comparison) -> Comparison:
        """The rise in error is on the whole test set; or, if the compared inputs are at least half of it, on those,
        whose many samples leave less noise. If they are few, it also gives a deterministic classifier's agreement."""
        task = self.task
        reference = self.rounds.at(comparison.samples)
        decisions = comparison.decisions
        if not (task and task.error_check and self.scored and decisions):
            return comparison

        ours, theirs = self._software_scores.statistics, chip.statistics
        examples = len(self.test)
        each = max(len(ours.get("correct", ())) / examples, 1.0)
        if 2 * len(self.examples) >= examples:
            before, after, again = map(reference.errors, (reference.samples, samples, reference.again))
        else:
            before, after, again = ours["decision_error"], theirs["decision_error"], None
        if 4 * len(self.examples) <= examples == len(ours.get("class", ())) and not self.is_stochastic:
            decisions = decisions.by_check(agreement_check(ours["class"] != theirs["class"], reference.risk))
        check = error_check(task.error_check, before, after, again, comparison.samples, reference.risk, each)
        return replace(comparison, decisions=decisions.with_checks(check))
