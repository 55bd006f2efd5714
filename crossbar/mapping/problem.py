"""What one array is mapped from: its weights, its typical reads, and the price of an error at each output."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import torch

from crossbar.nonidealities import NonIdeality, active_in, without
from crossbar.nonidealities.drift import Drift
from crossbar.programming.spec import Spec, specify
from crossbar.tile import Moments

# To the energy distance, a change of std counts 0.45 times as much as a shift. What differs from read to read partly
# averages out.
_OF_MEAN_STD, _OF_VARYING_STD = 0.45, 0.15
_READS_FOR_A_MEDIAN = 1024
_TRIAL_COLUMNS, _TRIAL_VALUES, _FEWEST_TRIAL_READS = 32, 200_000, 256


@dataclass(frozen=True)
class Reads:
    """`x` is (reads, inputs), in no order. `weight` says how much an error counts in each read; its mean is about 1."""

    x: torch.Tensor
    weight: torch.Tensor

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
class Problem:
    """`mean` and `variance` are (inputs, outputs), and the variance is None for a deterministic layer.

    A step is fitted on `fit`, and judged on `held_out`. `price` is the distance that a variance of 1 at each output
    adds at the network's outputs. An error that is fixed for a chip adds up over an example's reads, and so counts
    `coherence` times as much. `backward_power` is set if the cells are also read from their other side: a weight's
    squared error then costs `backward_price` of its input, times that of its output.

    A trial takes only some of the layer's `all_outputs`, and of an embedding's `all_inputs`. `row_price` is
    sum_j price_j w_ij^2, over all outputs.
    """

    spec: Spec
    mean: torch.Tensor
    variance: torch.Tensor | None
    fit: Reads
    held_out: Reads
    price: torch.Tensor
    row_price: torch.Tensor
    all_inputs: int
    all_outputs: int
    reads_an_example: float = 1.0
    coherence: float = 1.0
    looks_up: bool = False
    only_noise: bool = False  # a source of latent noise, whose cells stay as they are
    backward_price: torch.Tensor | None = None
    backward_power: torch.Tensor | None = None

    @property
    def is_two_way(self) -> bool:
        return self.backward_power is not None

    @cached_property
    def without_age(self) -> Spec:
        """No mapping depends on the chip's age."""
        return _without(self.spec, (Drift,))

    @cached_property
    def new_chip(self) -> Spec:
        """Without all that is measured on a chip, and then taken out."""
        return _without(self.spec, (Drift, *(type(each) for each in active_in(self.spec) if each.is_measurable)))

    @cached_property
    def compensated_chip(self) -> Spec:
        """Likewise, but of its age: compensation takes out only drift's mean."""
        kinds = (type(each) for each in active_in(self.spec) if each.is_measurable)
        return _without(self.spec, tuple(kind for kind in kinds if kind is not Drift))

    def for_trials(self) -> "Problem":
        """Small enough to be mapped many times. It keeps the column that has the largest weight."""
        reads = max(_FEWEST_TRIAL_READS, _TRIAL_VALUES // len(self.mean))
        small = replace(self, fit=self.fit.at_most(3 * reads), held_out=self.held_out.at_most(reads))
        if self.all_outputs <= 2 * _TRIAL_COLUMNS:
            return small
        columns = torch.randperm(self.all_outputs, generator=torch.Generator().manual_seed(0))[:_TRIAL_COLUMNS]
        if (largest := self.mean.abs().amax(0).argmax()) not in columns:
            columns[0] = largest
        price = self.price[columns].sqrt()  # so that no one of these few decides
        return replace(
            small,
            mean=self.mean[:, columns],
            variance=None if self.variance is None else self.variance[:, columns],
            price=price * self.price.sum() / price.sum(),
            backward_power=None
            if self.backward_power is None
            else self.backward_power[columns] * self.all_outputs / _TRIAL_COLUMNS,
        )

    def whole(self) -> "Problem":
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
            return float((fixed + reads.mean_of(y.fresh)) @ self.price)
        of_means = (reads.mean_of(y.fresh).clamp_min(0).sqrt() - reads.mean_of(wanted.fresh).sqrt()) ** 2
        of_reads = reads.mean_of((y.fresh.clamp_min(0).sqrt() - wanted.fresh.sqrt()) ** 2)
        return float((fixed + _OF_MEAN_STD * of_means + _OF_VARYING_STD * (of_reads - of_means)) @ self.price)


def noise_loss(variance: torch.Tensor, wanted: torch.Tensor | None) -> torch.Tensor:
    """Of a mean variance at an output, as `Problem.loss` counts it."""
    return variance if wanted is None else _OF_MEAN_STD * (variance.sqrt() - wanted.sqrt()) ** 2


@lru_cache(maxsize=64)
def _without(spec: Spec, kinds: tuple[type[NonIdeality], ...]) -> Spec:
    return specify(*without(kinds, spec.device, spec.hardware))
