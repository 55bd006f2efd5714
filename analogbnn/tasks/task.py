"""All that training and the studies know about a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from analogbnn.nn.batches import Inputs, call
from analogbnn.nn.examples import Data, Examples
from analogbnn.stats.output_terms import Scales
from analogbnn.stats.tally import Terms
from analogbnn.tasks.metrics import Predictions
from devices.errors import InputError

# Named samples, each of (inputs, samples, ...). "outputs" is (inputs, samples, coordinates).
Draws = dict[str, np.ndarray]
# Named figures for each example, each of (inputs, ...).
Statistics = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(ABC):
    """A likelihood and its scores."""

    predictive_measure: ClassVar[str]
    predictive_margin: ClassVar[float]
    uncertainty_measure: ClassVar[str | None] = None
    # None where the task does not call the network's forward, so that no weight draw can be held around it.
    bounded_measure: ClassVar[str | None] = None
    epistemic_measure: ClassVar[str] = "the outputs' variance"
    error_check: ClassVar[str | None] = None  # "error rate" or "relative error"
    needs_targets: ClassVar[bool] = True

    def fitted(self, network: nn.Module, held_out: Data) -> "Task":
        """The task with the likelihood's own parameters, such as a noise level, estimated for a trained network."""
        return self

    def check_targets(self, targets: torch.Tensor, draws: Draws) -> None:
        """Refuse targets that a network with such draws cannot be scored on."""
        return

    def check_network(self, network: nn.Module, inputs: Inputs) -> None:
        """Refuse a network whose scores would be wrong."""
        return

    def prediction(self, draws: Draws, targets: np.ndarray | None) -> Predictions:
        """What a user's metrics get."""
        return Predictions(draws["outputs"].mean(1, dtype=float), targets)

    def scores_beside(self, reference: Statistics, statistics: Statistics) -> dict[str, float]:
        """Scores that compare a network's statistics with the software network's."""
        return {}

    def continuations(self, network: nn.Module, inputs: Inputs) -> list[tuple[str, str]]:
        """A few prompts, each with what the network writes after it."""
        return []

    def pictures(self, network: nn.Module, inputs: Inputs) -> dict[str, np.ndarray]:
        """What the network generates, as grey images with values in [0, 1], by title."""
        return {}

    def generation(self, network: nn.Module, known: Examples | None) -> dict[str, float | str]:
        """Scores of what the network generates, by name. `known` is its training set."""
        return {}

    def blind_nll(self, known: np.ndarray, targets: np.ndarray) -> float | None:
        """The NLL of a guess that ignores the inputs, and is fitted to the `known` targets."""
        return None

    def predict(self, network: nn.Module, inputs: Inputs) -> None:
        """Run all that one sample of a prediction takes, and nothing that only scores it. The cost counts this."""
        call(network, inputs)

    def against(self, reference: nn.Module) -> "Task":
        """The task, with draws that suit a comparison with that network."""
        return self

    def for_scores(self) -> "Task":
        """The task, with draws that only give its statistics and predictions."""
        return self

    def floored(self, scales: Scales, draws: Draws) -> Scales:
        """The outputs' scales, raised for those that hardly vary. `draws` are some of the reference's."""
        return scales.in_unknown_units()

    def decisions(self, draws: Draws, samples: int) -> Draws:
        """What each prediction of that many consecutive samples decides, as (inputs, predictions, ...), if the task has
        an `error_check`."""
        raise InputError("this task makes no decisions")

    def decision_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        """From `decisions`: how far the two networks' disagree, beyond sampling."""
        raise InputError("this task makes no decisions")

    def errors(self, decisions: Draws, targets: np.ndarray) -> np.ndarray:
        """The mean error of each example's decisions, as (examples, columns). Columns may differ in unit."""
        raise InputError("this task makes no decisions")

    def epistemic(self, draws: Draws) -> np.ndarray:
        """Each input's epistemic uncertainty, as (inputs, columns)."""
        return output_variances(draws)

    def fisher_probe(self, network: nn.Module, batch: Examples) -> torch.Tensor:
        """A random number whose gradients have the Fisher information as their second moment. By default it is the
        loss, which gives the empirical Fisher information."""
        return self.loss(network, batch, len(batch)).sum()

    def paired_scores(
        self, reference: nn.Module, other: nn.Module, data: Data, samples: int, seed: int
    ) -> dict[str, float]:
        """Scores that need both networks' whole outputs at once, of predictions from that many samples."""
        return {}

    def uncertainty(self, statistics: Statistics) -> np.ndarray:
        """Of each example: what should be high for inputs unlike those of training."""
        raise InputError("this task has no measure of uncertainty")

    def bounded_loss(self, draws: Draws, targets: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Of each example and sample, in [0, 1], for the PAC-Bayes bound. `known` holds the training targets."""
        raise InputError("this task has no bounded loss")

    @abstractmethod
    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        """Of each example: the negative log-likelihood under one weight draw, or another proper score.

        `examples` is the size of the whole training set.
        """

    @abstractmethod
    def draw(self, network: nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        """One sample for each input. Any noise of the task's own comes from torch's generator, which is forked."""

    @abstractmethod
    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        """`distance_terms` or `variation_terms`. `again` is the reference with another seed."""

    @abstractmethod
    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics: ...

    @abstractmethod
    def scores(self, statistics: Statistics) -> dict[str, float]:
        """Scores over any selection of examples."""


def by_prediction(values: np.ndarray, samples: int) -> np.ndarray:
    """(inputs, all samples, ...) as (inputs, predictions, samples, ...). Samples that are left over are dropped."""
    predictions = values.shape[1] // samples
    return values[:, : predictions * samples].reshape(len(values), predictions, samples, *values.shape[2:])


def each_prediction_apart(draws: Draws, samples: int) -> Draws:
    """As (inputs x predictions, samples, ...), as if each prediction were of an input of its own."""
    return {name: np.concatenate(by_prediction(values, samples)) for name, values in draws.items()}


def sample_variance(values: np.ndarray) -> np.ndarray:
    """Over the samples of (inputs, samples, ...). One sample shows no spread, and gives 0."""
    return values.var(1, ddof=int(values.shape[1] > 1), dtype=float)


def random_signs(like: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(like).bernoulli_().mul_(2).sub_(1)


def output_variances(draws: Draws) -> np.ndarray:
    outputs = draws["outputs"]
    return sample_variance(outputs - outputs[:, :1])  # about the first sample, a constant is exactly 0
