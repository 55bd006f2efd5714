"""The steps that the digital host takes on an array's inputs, before the DACs."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch

from crossbar.mapping.draft import Draft, Step
from crossbar.mapping.problem import MappingProblem

_MOST_GAIN = 4.0  # on an input, over the median one's: one that calibration hardly saw may be large elsewhere


@dataclass(frozen=True)
class InputScaling(Step):
    """Each read, or each tile's part of it, is divided by its largest magnitude."""

    scaling: Literal["per-read", "per-tile"] = "per-tile"

    name = "input scaling"

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        is_free = problem.spec.hardware.input_scaling == "auto"
        return [] if not is_free or problem.looks_up or problem.only_noise else [cls("per-tile")]

    def on_inputs(self, draft: Draft) -> Draft:
        return replace(draft, spec=draft.spec.with_circuit(input_scaling=self.scaling))


class UnsignedInputs(Step):
    """A DAC whose inputs are never negative spends all its codes on [0, range]."""

    name, costs_energy = "unsigned inputs", False

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        is_free = problem.spec.hardware.unsigned_inputs == "auto"
        return [cls()] if is_free and not problem.looks_up and problem.fit.x.min() >= 0 else []

    def on_inputs(self, draft: Draft) -> Draft:
        return replace(draft, spec=draft.spec.with_circuit(unsigned_inputs=True))


class Centre(Step):
    """Each input's median is taken off, and its product is added digitally."""

    name, changes_basis = "centre", True

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [cls()] if _may_change_basis(problem) else []

    def on_inputs(self, draft: Draft) -> Draft:
        return draft.with_encoding(centre=draft.problem.fit.median)


class Balance(Step):
    """Input i is divided by (E[x_i^2] / sum_j sensitivity_j w_ij^2)^(1/4), and its row is multiplied by that."""

    name, changes_basis = "balance", True

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [cls()] if problem.has_inputs_of_its_own else []

    def on_inputs(self, draft: Draft) -> Draft:
        fit = draft.problem.fit
        power = fit.mean_of((fit.x - draft.encoding.centre).square())
        return draft.with_encoding(scale=_limited((_floored(draft.problem.row_sensitivity) / _floored(power)) ** 0.25))


class Rotate(Step):
    """Random signs and then Hadamard blocks, on the inputs and the rows, which spread out the outliers of both."""

    name, changes_basis = "rotate", True

    @classmethod
    def proposals(cls, problem: MappingProblem, now: Any) -> list[Self]:
        return [cls()] if _may_change_basis(problem) else []

    def on_inputs(self, draft: Draft) -> Draft:
        scale = draft.encoding.scale
        signs = 2 * torch.randint(2, scale.shape, generator=torch.Generator().manual_seed(0)) - 1
        return draft.with_encoding(scale=scale * signs, rotates=True)


def _may_change_basis(problem: MappingProblem) -> bool:
    """Centring and rotating would change a Bayesian layer's sum of x^2 std^2."""
    return problem.has_inputs_of_its_own and problem.variance is None


def _floored(values: torch.Tensor) -> torch.Tensor:
    return values + 1e-3 * values.median() + 1e-9 * values.max() + 1e-30


def _limited(scale: torch.Tensor) -> torch.Tensor:
    return (scale / scale.median()).clamp_max(_MOST_GAIN)
