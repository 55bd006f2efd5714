"""A software network with its samples and scores, against which chips are tried on the same inputs and seeds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from analogbnn.comparison.comparing import Comparison, Reference
from analogbnn.comparison.scoring import Change, auroc, changes, measure, shifted_examples
from analogbnn.deployment.cost import Cost, prediction_cost
from analogbnn.deployment.deploying import deploy
from analogbnn.deployment.layers import arrays_by_label
from analogbnn.layers.places import beside
from analogbnn.layers.randomness import sampling
from analogbnn.models.options import Names
from analogbnn.progress import Progress, silent
from analogbnn.tasks.task import Draws, Statistics, Task
from crossbar import Hardware
from crossbar.streams import derive
from crossbar.usage import Usage, usage
from devices import Device
from devices.settings import Settings

CALIBRATION_INPUTS = 512


class Sampling(Settings):
    """How a chip is set up and read: `samples` draws for each of `inputs` test inputs.

    `analog` holds names or patterns of the layers that go on arrays; by default all that can do.
    """

    engine: str = "exact"
    samples: int = Field(default=100, ge=2)
    inputs: int = Field(default=250, ge=1)
    recalibrate: bool = False
    analog: Names = None
    seed: int = 0


@dataclass(frozen=True)
class Side:
    """One network: many draws for a few test inputs, and statistics and scores on all of them."""

    draws: Draws
    statistics: Statistics
    scores: dict[str, float]


@dataclass(frozen=True)
class Chip(Side):
    hardware: Hardware
    comparison: Comparison
    changes: dict[str, Change]
    layers: dict[str, Usage]
    cost: Cost


def calibration_inputs(task: Task, seed: int) -> Tensor:
    return task.splits.train.sample(CALIBRATION_INPUTS, derive(seed, "calibration")).inputs


class Bench:
    def __init__(self, network: nn.Module, task: Task, sampling: Sampling, progress: Progress = silent) -> None:
        self.network, self.task, self.sampling, self.progress = network, task.fitted(network), sampling, progress
        self.examples = task.splits.test.sample(sampling.inputs, derive(sampling.seed, "test inputs"))
        self.calibration = calibration_inputs(task, sampling.seed)

    @cached_property
    def reference(self) -> Reference:
        sampling = self.sampling
        return Reference(self.network, self.examples.inputs, sampling.samples, self.task, sampling.seed, self.progress)

    @cached_property
    def software(self) -> Side:
        return self._side(self.network, self.reference.draws, "software network")

    def program(self, device: Device, hardware: Hardware, number: int = 0) -> nn.Module:
        """Chip number 0 has the run's own seed."""
        seed, engine, recalibrate = self.sampling.seed, self.sampling.engine, self.sampling.recalibrate
        seed = derive(seed, "chip", number) if number else seed
        return deploy(
            self.network,
            device,
            hardware,
            self.calibration,
            seed,
            engine=engine,
            recalibrate=recalibrate,
            layers=self.sampling.analog,
        )

    def examine(self, chip: nn.Module, label: str) -> Chip:
        draws, comparison = self.reference.judge(chip, label)
        side, arrays = self._side(chip, draws, label), arrays_by_label(chip)
        return Chip(
            **vars(side),
            hardware=next(iter(arrays.values())).spec.hardware,
            comparison=comparison,
            changes=self.changes(self.software, side),
            layers={name: usage(array) for name, array in arrays.items()},
            cost=prediction_cost(chip, self.examples.inputs[:1], self.sampling.samples),
        )

    def auroc(self, network: nn.Module, side: Side, label: str) -> float:
        seed = derive(self.sampling.seed, "shifted")
        examples, label = shifted_examples(self.task, seed), f"{label} on shifted inputs"
        return auroc(self.task, side.statistics, measure(network, self.task, examples, seed, label, self.progress))

    def pictures(self, network: nn.Module) -> dict[str, np.ndarray]:
        with sampling(network, derive(self.sampling.seed, "pictures")):
            return self.task.pictures(network, beside(network, self.examples.inputs))

    def generation(self, network: nn.Module) -> dict[str, float | str]:
        with sampling(network, derive(self.sampling.seed, "generation")):
            return self.task.generation(network)

    def changes(self, before: Side, after: Side) -> dict[str, Change]:
        return changes(self.task, before.statistics, after.statistics, derive(self.sampling.seed, "paired bootstrap"))

    def _side(self, network: nn.Module, draws: Draws, label: str) -> Side:
        seed = derive(self.sampling.seed, "scores")
        statistics = measure(network, self.task, self.task.splits.test, seed, f"{label} for scores", self.progress)
        return Side(draws, statistics, {name: float(value) for name, value in self.task.scores(statistics).items()})
