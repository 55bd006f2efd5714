"""What a study finds of one network, in software or on a chip: its scores on the test set, and their changes."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from torch import nn

from analogbnn.comparing.rounds import Rounds
from analogbnn.comparing.samples import Samples
from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.chip_layers import hardware_of
from analogbnn.deployment.cost import Cost
from analogbnn.nn.examples import Data, first_example
from analogbnn.nn.randomness import draws_noise
from analogbnn.progress import Progress
from analogbnn.stats.checks import agreement_check, error_check
from analogbnn.tasks.metrics import Metrics, Predictions, metric_changes, metric_values
from analogbnn.tasks.scoring import Change, changes, measure, scores_of, unscored_predictions
from analogbnn.tasks.task import Draws, Statistics, Task
from crossbar import Hardware
from crossbar.mapping.search import StepTaken
from crossbar.streams import derive
from crossbar.usage import Usage
from devices.errors import InputError
from devices.settings import unknown


@dataclass(frozen=True)
class Side:
    """One network: many draws for a few test inputs, and, with targets, statistics and scores on all of them."""

    draws: Draws
    statistics: Statistics
    scores: dict[str, float]
    predictions: Predictions | None  # for the user's metrics

    def of_the_first(self, inputs: int) -> Self:
        return replace(self, draws={name: values[:inputs] for name, values in self.draws.items()})


@dataclass(frozen=True)
class ChipResult(Side):
    """`mapping` has the steps that each layer kept."""

    hardware: Hardware
    mapping: dict[str, list[StepTaken]]
    comparison: Comparison
    changes: dict[str, Change]
    layers: dict[str, Usage]
    cost: Cost

    @property
    def steps(self) -> set[str]:
        return {step.name for steps in self.mapping.values() for step in steps}

    @property
    def unreached_share(self) -> float:
        """Of the weights' stds, which lie outside the device's range."""
        layers = self.layers.values()
        unreached = sum(layer.stds_below_floor + layer.stds_above_ceiling for layer in layers)
        return unreached / sum(layer.rows * layer.columns for layer in layers)

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "analog": self.scores,
            **asdict(self.comparison),
            "changes": self.changes,
            "layers": [{"name": name, **asdict(usage)} for name, usage in self.layers.items()],
            "mapping": {name: [step.name for step in steps] for name, steps in self.mapping.items()},
            "steps": [
                {"layer": name, "name": step.name, "gain": step.gain, "energy": step.energy}
                for name, steps in self.mapping.items()
                for step in steps
            ],
            "cost": self.cost,
            "hardware": self.hardware.model_dump(),
        }


@dataclass(frozen=True)
class Scorer:
    """`examples` are those of the test set that the distances are of. A `given_chip` came mapped."""

    reference: nn.Module
    task: Task | None
    metrics: Metrics
    test: Data
    examples: Data
    prediction_samples: int
    is_stochastic: bool
    given_chip: nn.Module | None
    seed: int
    progress: Progress

    @cached_property
    def scored(self) -> bool:
        """Whether the task has scores of its own, on these data."""
        has_targets = first_example(self.examples).targets is not None
        return self.task is not None and (has_targets or not self.task.needs_targets)

    @cached_property
    def software(self) -> Side:
        return self.side(self.reference, "software network")

    def check(self, names: Collection[str]) -> None:
        """That the metrics run, which needs no chip; and that each of the `names` is a score with an interval."""
        if not (names or self.metrics):
            return
        software = self.software
        known = [*self.changes(software, software)] if names else []
        if names and not known:
            raise InputError("`tolerance` needs scores: pass y, or `metrics`")
        if strange := [name for name in names if name not in known]:
            raise InputError(f"`tolerance`: {unknown('score', strange[0], known)}")

    def statistics(self, network: nn.Module, data: Data, seed: int, label: str) -> Statistics:
        assert self.task
        return measure(network, self.task, data, seed, self.prediction_samples, label, self.progress)

    def changes(self, before: Side, after: Side) -> dict[str, Change]:
        found = {}
        seed = derive(self.seed, "paired bootstrap")
        if self.task and self.scored:
            found = changes(self.task, before.statistics, after.statistics, seed)
        if before.predictions and after.predictions:
            own = metric_changes(self.metrics, before.predictions, after.predictions, seed)
            found |= {name: Change(*figures) for name, figures in own.items()}
        return found

    def side(self, network: nn.Module, label: str) -> Side:
        if self._is_the_software(network):
            return self.software
        samples = self.prediction_samples
        reading = self.test, derive(self.seed, "scores"), samples, f"{label} for scores", self.progress
        metrics = self.metrics
        parts = list[Predictions]()
        statistics = Statistics()
        scores = dict[str, float]()
        if self.task and self.scored:
            statistics = measure(network, self.task, *reading, parts if metrics else None)
            reference = statistics if network is self.reference else self.software.statistics
            scores = scores_of(self.task, statistics) | self.task.scores_beside(reference, statistics)
            scores |= self.task.paired_scores(
                self.reference, network, self.examples, samples, derive(self.seed, "paired scores")
            )
        elif metrics:
            parts = unscored_predictions(network, self.task, *reading)
        if taken := sorted(metrics.keys() & scores.keys()):
            raise InputError(f"the metric {taken[0]!r} has the name of one of the task's own scores; give it another")
        joined = Predictions.joined(parts) if metrics else None
        return Side({}, statistics, scores | (metric_values(metrics, joined) if joined else {}), joined)

    def _is_the_software(self, chip: nn.Module) -> bool:
        """A deterministic network on ideal hardware is, which its distances then check."""
        is_ideal = chip is not self.given_chip and hardware_of(chip) == Hardware.ideal()
        return is_ideal and not (self.is_stochastic or draws_noise(chip))

    def with_the_test_set(self, rounds: Rounds, chip: Side, samples: Samples, comparison: Comparison) -> Comparison:
        """The rise in error is on the whole test set; or, if the compared inputs are at least half of it, on those,
        whose many samples leave less noise. If they are few, it also gives a deterministic classifier's agreement."""
        task = self.task
        reference = rounds.at(comparison.samples)
        decisions = comparison.decisions
        if not (task and task.error_check and self.scored and decisions):
            return comparison

        ours, theirs = self.software.statistics, chip.statistics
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
