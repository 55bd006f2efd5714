"""What a study finds of one network: in software, or on a chip."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from analogbnn.comparing.verdicts import Comparison
from analogbnn.deployment.cost import Cost
from analogbnn.tasks.metrics import Predictions
from analogbnn.tasks.scoring import Change
from analogbnn.tasks.task import Draws, Statistics
from crossbar import Hardware
from crossbar.mapping.search import StepTaken
from crossbar.usage import Usage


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
