"""What one array is mapped from: its weights, its typical reads, and how much an error at each output counts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from crossbar.cell_kinds.tunable import OF_A_STD
from crossbar.programming.spec import Spec
from crossbar.tile import Moments

OF_A_VARYING_STD = 0.15  # an error of the std that differs from read to read partly averages out in later layers
_READS_FOR_A_MEDIAN = 1024
_RARE_READS, _FURTHER = 4, 1.5  # the factor lies between a Gaussian's next record, about 1.1, and a heavy tail's
# A trial's loss is a mean over these many columns and values, and so is good to a few percent.
_TRIAL_COLUMNS, _TRIAL_VALUES, _FEWEST_TRIAL_READS = 32, 200_000, 256


@dataclass(frozen=True)
class Reads:
    """`x` is (reads, inputs), in no order. `weight` says how much an error counts in each read; its mean is about 1."""

    x: torch.Tensor
    weight: torch.Tensor

    @classmethod
    def alike(cls, x: torch.Tensor) -> "Reads":
        return cls(x, x.new_ones(len(x)))

    def __len__(self) -> int:
        return len(self.x)

    def __add__(self, other: "Reads") -> "Reads":
        return Reads(torch.cat([self.x, other.x]), torch.cat([self.weight, other.weight]))

    def at_most(self, count: int) -> "Reads":
        return Reads(self.x[:count], self.weight[:count])

    @cached_property
    def median(self) -> torch.Tensor:
        return self.x[:_READS_FOR_A_MEDIAN].median(0).values

    def mean_of(self, values: torch.Tensor) -> torch.Tensor:
        """Of (reads, columns)."""
        return self.weight @ values / len(self)

    def second_moments(self, columns: slice, centred: bool) -> torch.Tensor:
        x = self.x[:, columns]
        x = x - self.weight @ x / self.weight.sum() if centred else x
        return (x.T * self.weight) @ x / len(self)


@dataclass(frozen=True)
class MappingProblem:
    """`mean` and `variance` are (inputs, outputs), and the variance is None for a deterministic layer.

    A step is fitted on `fit`, and judged on `held_out`; there may be no reads. `extremes` are further inputs that reach
    furthest. `sensitivity` is the distance that a variance of 1 at each output adds at the network's outputs, and
    `row_sensitivity` is sum_j sensitivity_j w_ij^2. An error that is fixed for a chip adds up over an example's reads,
    and so counts `coherence` times as much. An input's error reaches all outputs at once, along the weights, and so
    counts `input_coherence` times as much as independent errors of that size. The fine rounding of scaled
    reads adds up only where they are the same, as on a plain background, and counts `rounding_coherence` times.

    If the cells are also read from their other side, a weight's squared error there counts `backward_sensitivity` of
    its input, times `backward_power` of its output. A trial takes only some of the layer's `all_outputs`, and of an
    embedding's `all_inputs`.
    """

    spec: Spec
    mean: torch.Tensor
    variance: torch.Tensor | None
    fit: Reads
    held_out: Reads
    extremes: torch.Tensor
    sensitivity: torch.Tensor
    row_sensitivity: torch.Tensor
    all_inputs: int
    all_outputs: int
    reads_an_example: float = 1.0
    coherence: float = 1.0
    input_coherence: float = 1.0
    rounding_coherence: float = 1.0
    looks_up: bool = False
    only_noise: bool = False  # a source of latent noise, whose cells stay as they are
    is_two_way: bool = False
    backward_sensitivity: torch.Tensor | None = None
    backward_power: torch.Tensor | None = None
    kept: dict[Any, Any] = field(default_factory=dict, init=False)  # what the last trial shares with the next

    @classmethod
    def of(cls, mean: torch.Tensor, std: torch.Tensor, spec: Spec, x: torch.Tensor | None = None) -> "MappingProblem":
        """In which every output and every read counts alike."""
        reads = Reads.alike(mean[:0, :0] if x is None else x)
        variance = std.square() if std.any() else None
        sensitivity, by_row = mean.new_ones(mean.shape[1]), torch.linalg.vector_norm(mean, dim=1).square()
        return cls(spec, mean, variance, reads, reads, reads.x[:0], sensitivity, by_row, *mean.shape)

    @property
    def has_inputs_of_its_own(self) -> bool:
        return not (self.looks_up or self.is_two_way or self.only_noise)

    def for_trials(self) -> "MappingProblem":
        """Small enough to be mapped many times. It keeps the column that has the largest weight."""
        reads = max(_FEWEST_TRIAL_READS, _TRIAL_VALUES // len(self.mean))
        small = replace(
            self, fit=self.fit.at_most(3 * reads), held_out=self._with_rare_reads(self.held_out.at_most(reads))
        )
        if self.all_outputs <= 2 * _TRIAL_COLUMNS:
            return small
        columns = torch.randperm(self.all_outputs, generator=torch.Generator().manual_seed(0))[:_TRIAL_COLUMNS]
        if (largest := self.mean.abs().amax(0).argmax()) not in columns:
            columns[0] = largest
        sensitivity = self.sensitivity[columns].sqrt()  # so that no one of these few decides
        power = self.backward_power
        return replace(
            small,
            mean=self.mean[:, columns],
            variance=None if self.variance is None else self.variance[:, columns],
            sensitivity=sensitivity * self.sensitivity.sum() / sensitivity.sum(),
            backward_power=None if power is None else power[columns] * self.all_outputs / _TRIAL_COLUMNS,
        )

    def _with_rare_reads(self, reads: Reads) -> Reads:
        """One new read in as many as were seen goes further than all of those. Without any such in a trial, a range
        that ends at the largest seen would look safe."""
        if self.looks_up or not (len(self.extremes) and len(reads)):
            return reads
        rare = _FURTHER * self.extremes[self.extremes.abs().amax(1).argsort(descending=True)[:_RARE_READS]].to(reads.x)
        weight = reads.weight.sum() / (len(self.fit) + len(self.held_out)) / len(rare)
        return reads + Reads(rare, weight.expand(len(rare)))

    def whole(self) -> "MappingProblem":
        """With the held-out reads to fit to as well."""
        return self if self.held_out is self.fit else replace(self, fit=self.held_out + self.fit)

    def wanted(self, x: torch.Tensor) -> Moments:
        mean = x @ self.mean
        zeros = torch.zeros_like(mean)
        return Moments(mean, zeros, zeros if self.variance is None else x.square() @ self.variance)

    def loss(self, y: Moments, reads: Reads, wanted: Moments | None = None) -> float:
        """The distance that outputs of those moments add, to first order. What is `wanted` may be known already."""
        wanted = wanted or self.wanted(reads.x)
        fixed = self.coherence * reads.mean_of((y.mean - wanted.mean).square() + y.fixed)
        if self.variance is None:
            return float((fixed + reads.mean_of(y.fresh)) @ self.sensitivity)
        of_means = (reads.mean_of(y.fresh).clamp_min(0).sqrt() - reads.mean_of(wanted.fresh).sqrt()) ** 2
        of_reads = reads.mean_of((y.fresh.clamp_min(0).sqrt() - wanted.fresh.sqrt()) ** 2)
        return float((fixed + OF_A_STD * of_means + OF_A_VARYING_STD * (of_reads - of_means)) @ self.sensitivity)


def noise_loss(variance: torch.Tensor, wanted: torch.Tensor | None) -> torch.Tensor:
    """Of a mean variance at an output, as `Problem.loss` counts it."""
    return variance if wanted is None else OF_A_STD * (variance.sqrt() - wanted.sqrt()) ** 2
