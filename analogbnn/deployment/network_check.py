"""Checking a design on the whole network, with calibration inputs that no fit has seen. The tile model is of first
order and of one layer at a time, so its word is not enough."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import nn

from analogbnn.deployment.design import Design
from analogbnn.deployment.sensitivity import output_weights
from analogbnn.nn.examples import Data
from analogbnn.stats.divergences import MARGIN, energy_distances
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.tasks.monte_carlo import draw, is_stochastic
from analogbnn.tasks.task import Task
from devices.errors import InputError

_SAMPLES = 16
_CLEARLY = 0.67  # a chip's own luck, with few outputs, moves its distance by about this factor
# All inputs share the draws of programmed copies, so the luck of those few draws is in no scatter between inputs.
_LUCK_OF_COPIES = 1 / _SAMPLES
_QUICK_TO_PROGRAM = 2_000_000  # weights


@dataclass(frozen=True)
class NetworkCheck:
    software: nn.Module
    task: Task | None
    unseen: Data

    def best(self, searched: Design, rivals: Sequence[Design], chip_of: Callable[[Design], nn.Module]) -> Design:
        """The searched design, unless a rival is clearly better on a trial chip. Of a large network, a rival is tried
        only if the tile model gives it less than the searched design really has."""
        best, least = searched, self.distances(chip_of(searched))
        is_small = sum(tied.first.size.numel() for tied in searched.layers) <= _QUICK_TO_PROGRAM
        has_copies = any(each.problem.spec.hardware.copies for each in searched.candidates.values())
        luck = _LUCK_OF_COPIES if has_copies else 0.0
        tried = [_recipes(searched)]
        for rival in rivals:
            if (
                least.mean() < max(MARGIN / 10, luck)
                or _recipes(rival) in tried
                or not (is_small or rival.total("loss") < least.mean())
            ):
                continue
            tried.append(_recipes(rival))
            distances = self.distances(chip_of(rival))
            gain = least - distances
            by_chance = max(2 * gain.std() / np.sqrt(len(gain)), luck)
            if distances.mean() < _CLEARLY * least.mean() and gain.mean() > by_chance:
                best, least = rival, distances
        return best

    @property
    def can_compare(self) -> bool:
        """Whether the network's outputs are a tensor. If not, finding the sensitivities has said so."""
        try:
            return isinstance(self.task, LanguageModelling) or bool(self._of_software)
        except InputError:
            return False

    def distances(self, chip: nn.Module) -> np.ndarray:
        """Of each input; or of a language model, its KL for each token."""
        if isinstance(self.task, LanguageModelling):
            return np.array([self.task.paired_scores(self.software, chip, self.unseen, 1, 0)["token_kl"]])
        parts = []
        for ours, theirs in zip(self._outputs(chip, 1), self._of_software, strict=True):
            if self._is_stochastic:
                parts.append(energy_distances(theirs, ours).mean(1))
            else:
                weights = self._weights if self._weights.shape == ours.shape[2:] else np.median(self._weights)
                parts.append(((ours - theirs.astype(float)) ** 2 * weights).mean((1, 2)))
        return np.concatenate(parts)

    @cached_property
    def _is_stochastic(self) -> bool:
        return is_stochastic(self.software, self.task, self.unseen)

    @cached_property
    def _weights(self) -> np.ndarray:
        return output_weights(self.software, self.task, self.unseen).numpy()

    @cached_property
    def _of_software(self) -> list[np.ndarray]:
        return self._outputs(self.software, 0)

    def _outputs(self, network: nn.Module, seed: int) -> list[np.ndarray]:
        samples = _SAMPLES if self._is_stochastic else 1
        return [draw(network, part.inputs, samples, self.task, seed)["outputs"] for part in self.unseen.parts()]


def _recipes(design: Design) -> list:
    return [each.recipe for each in design.candidates.values()]
