"""A software layer that works on the vectors which an array would read, and what it shows of them and their
gradients while calibration inputs pass through it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from analogbnn.nn.batches import Inputs, count, without_padding
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.layer import Layer, WeightMap
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Dense, Lookup, Operation
from analogbnn.nn.randomness import draws_noise
from crossbar.mapping.problem import Reads
from crossbar.matrix_product import RecordedProduct
from crossbar.tile import Moments

FEWEST_READS_KEPT, LEAST_SENSITIVITY = 512, 1e-3
_BATCHES_FOR_A_SIZE, _COLUMNS_FOR_COHERENCE, _EXTREMES = 8, 32, 32
_MOST_WEIGHT, _LEAST_WEIGHT, _USUAL_CODES = 20.0, 0.2, 127


class SoftwareRead(WeightMap):
    """`mean` and `variance` are (groups, inputs, outputs). Its noise is Gaussian, and from torch's generator."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        mean, std = posterior_of(layer).moments()
        self.mean = layer.operation.stacked(mean.detach())
        self.variance = layer.operation.stacked(std.detach().square()) if draws_noise(layer.map) else None
        self.dtype = posterior_of(layer).mean.dtype
        self.looks_up = isinstance(layer.operation, Lookup)

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        return operation.through(x, lambda vectors: self.read(vectors).to(self.dtype))

    def read(self, vectors: torch.Tensor) -> torch.Tensor:
        """From (..., groups x inputs) to (..., groups x outputs)."""
        y = self.moments(vectors.flatten(0, -2))
        drawn = y.mean
        if self.variance is not None:  # from the processor's generator, so that a GPU finds the same ranges
            drawn = drawn + y.fresh.sqrt() * torch.randn(drawn.shape, dtype=drawn.dtype).to(drawn.device)
        return drawn.reshape(*vectors.shape[:-1], drawn.shape[1])

    def moments(self, x: torch.Tensor) -> Moments:
        zero = self.mean.new_zeros(())
        squares = x if self.looks_up or self.variance is None else x.detach().square()
        fresh = zero if self.variance is None else self._product(squares, self.variance)
        return Moments(self._product(x, self.mean), zero, fresh)

    def mean_weight(self, operation: Operation) -> torch.Tensor:
        return self.mean if operation.transposed else self.mean.mT

    def stream_state(self) -> None:
        return None

    def rewind(self, state: None) -> None:
        return

    def _product(self, x: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
        if self.looks_up:
            return matrices[0, x[:, 0]]
        if len(matrices) == 1:
            return RecordedProduct.apply(x.to(matrices), matrices[0])
        return (x.to(matrices).unflatten(1, (len(matrices), -1)).transpose(0, 1) @ matrices).transpose(0, 1).flatten(1)


def with_maps(network: nn.Module, maps: Mapping[Layer, WeightMap]) -> nn.Module:
    """A copy on the same parameters, in which those of its layers have those maps."""
    by_label = {layer.label: weight_map for layer, weight_map in maps.items()}
    other = copied(network, share_weights=True)
    for layer in find(other, Layer):
        layer.map = by_label.get(layer.label, layer.map)
    return other


@dataclass(frozen=True)
class Sensitivity:
    """Of all a layer's groups, side by side. The fields are those of a `MappingProblem`."""

    fit: Reads
    held_out: Reads
    extremes: torch.Tensor
    sensitivity: torch.Tensor
    reads_an_example: float
    coherence: float
    input_coherence: float
    rounding_coherence: float

    @property
    def reads(self) -> int:
        return len(self.fit) + len(self.held_out) * (self.held_out is not self.fit)

    def left_out(self) -> "Sensitivity":
        """With only the reads, as a pass without gradients gives them."""
        fit = Reads.alike(self.fit.x)
        held_out = fit if self.held_out is self.fit else Reads.alike(self.held_out.x)
        alike = torch.ones_like(self.sensitivity)
        return Sensitivity(fit, held_out, self.extremes, alike, self.reads_an_example, 1.0, 1.0, 1.0)


class Watcher(SoftwareRead):
    """Keeps some of its reads, each with its gradient's squared size, and sums the squared gradient at each output."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self.is_dense = isinstance(layer.operation, Dense)
        self.width = 1 if self.looks_up else self.mean.shape[:2].numel()
        self.share_kept, self.most_kept = 0.0, 0
        self.batch: Inputs = None
        self.keeps, self.is_held_out = True, False
        self.perturbation = 0.0
        self.forget()

    def forget(self) -> None:
        self.kept: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
        self.reads = self.reads_kept = 0
        self.squares = torch.zeros(len(self.mean) * self.mean.shape[2], dtype=torch.float64)
        self.coherent, self.incoherent = [0.0, 0.0], [0.0, 0.0]  # of a weight's error, and of an input's rounding
        self.at_the_inputs = self.at_the_outputs = 0.0
        self.generator = torch.Generator().manual_seed(0)
        self.extremes = self.mean.new_zeros(0, self.width, device="cpu")
        self._reach = torch.zeros(0, 3)

    @property
    def output_size(self) -> float:
        x = torch.cat([reads for reads, *_ in self.kept[:_BATCHES_FOR_A_SIZE]])[:FEWEST_READS_KEPT].to(self.mean.device)
        y = self.moments(x)
        return float((y.mean.double().square() + y.fresh).mean().sqrt()) or 1.0

    def read(self, vectors: torch.Tensor) -> torch.Tensor:
        y = super().read(vectors)
        if self.perturbation:
            y = y + self.perturbation * torch.randn(y.shape, generator=self.generator).to(y)
        x = vectors.detach()
        places = torch.arange(x.shape[:-1].numel(), device=x.device)
        if self.is_dense:
            places = without_padding(places.double().view(*x.shape[:-1], 1), self.batch).flatten().long()
        if not self.looks_up:
            self._keep_the_extremes(x.flatten(0, -2), y.detach().flatten(0, -2), places)
        if not self.keeps:
            return y
        self.reads += len(places)
        is_real = torch.zeros(*x.shape[:-1], 1, dtype=torch.bool, device=x.device)
        is_real.view(-1)[places] = True
        is_kept = torch.rand(len(places), generator=self.generator) < self.share_kept
        places = places[is_kept.to(x.device)][: self.most_kept - self.reads_kept]
        weight = torch.zeros(len(places), dtype=torch.float64)
        if len(places):
            chosen = x.flatten(0, -2)[places].cpu()
            self.kept.append((chosen if self.looks_up else chosen.to(self.mean.dtype), weight, self.is_held_out))
            self.reads_kept += len(places)
        if not torch.is_grad_enabled():
            return y
        y = y if y.requires_grad else y.requires_grad_()
        by_example = x.ndim > 2 and len(x) == count(self.batch)
        some = [_centred(each, is_real).flatten(1, -2) for each in _with_their_rounding(x)] if by_example else []
        y.register_hook(partial(self._take_gradient, places, is_real, weight, some))
        return y.clone()  # the model may go on in place

    def _keep_the_extremes(self, x: torch.Tensor, y: torch.Tensor, places: torch.Tensor) -> None:
        """The reads with the largest input, the least input and the largest output."""
        reach = torch.stack([x.amax(1), -x.amin(1), y.abs().amax(1).to(x)], dim=1)[places].float().cpu()
        chosen = reach.topk(min(_EXTREMES, len(reach)), dim=0).indices.unique()
        reads = torch.cat([self.extremes, x[places[chosen.to(x.device)]].cpu().to(self.extremes)])
        reach = torch.cat([self._reach, reach[chosen]])
        chosen = reach.topk(min(_EXTREMES, len(reach)), dim=0).indices.unique()
        self.extremes, self._reach = reads[chosen], reach[chosen]

    def _take_gradient(
        self,
        places: torch.Tensor,
        is_real: torch.Tensor,
        weight: torch.Tensor,
        some: list[torch.Tensor],
        gradient: torch.Tensor,
    ) -> None:
        gradient = gradient if is_real.all() else gradient * is_real
        squares = gradient.flatten(0, -2).square()
        self.squares += squares.sum(0).cpu()
        weight.copy_(squares[places].sum(1))
        if self.variance is None and not self.looks_up:  # samples that differ dither the DACs
            by_group = gradient.flatten(0, -2)[places].to(self.mean).unflatten(1, (len(self.mean), -1)).transpose(0, 1)
            self.at_the_inputs += float((by_group @ self.mean.mT).square().sum())
            self.at_the_outputs += float((by_group.square().sum(1) * self.mean.norm(dim=1).square()).sum())
        g = gradient[..., :_COLUMNS_FOR_COHERENCE].double()
        for number, x in enumerate(some):
            self.coherent[number] += float((x.mT @ g.flatten(1, -2)).square().sum())
            self.incoherent[number] += float((x.square().sum(2) * g.square().sum(-1).flatten(1)).sum())

    def sensitivity(self, examples: int) -> Sensitivity:
        x, weight = (torch.cat([each[k] for each in self.kept]) for k in (0, 1))  # type: ignore[misc]
        is_held_out = torch.cat([torch.full((len(reads),), held_out) for reads, _, held_out in self.kept])
        sensitivity = self.squares / examples
        if not sensitivity.any():  # nothing is known, so its own relative error counts
            sensitivity.fill_(1 / (len(sensitivity) * self.output_size**2))
        sensitivity = (sensitivity + LEAST_SENSITIVITY * sensitivity.mean()).to(self.mean.dtype)
        weight = (_steadied(weight, x) if weight.isfinite().all() and weight.any() else torch.ones_like(weight)).to(
            self.mean.dtype
        )
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
        fit, held_out = (Reads(x[own], weight[own]) for own in (order[~is_held_out[order]], order[is_held_out[order]]))
        if not (len(fit) and len(held_out)):
            fit = held_out = fit + held_out  # one batch, as of one image or graph
        of_weights, of_rounding = map(_ratio, self.coherent, self.incoherent)
        coherences = of_weights, _ratio(self.at_the_inputs, self.at_the_outputs), of_rounding
        return Sensitivity(fit, held_out, self.extremes, sensitivity, self.reads / examples, *coherences)


def _ratio(together: float, apart: float) -> float:
    """At least 1, since errors that cancel are not relied on."""
    return max(1.0, together / apart) if 0 < apart < math.inf else 1.0


def _with_their_rounding(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Some of the inputs, and their errors in a usual DAC that scales each read."""
    some = x[..., :_COLUMNS_FOR_COHERENCE].double()
    step = x.abs().amax(-1, keepdim=True).double().clamp_min(1e-300) / _USUAL_CODES
    return some, (some / step).round() * step - some


def _centred(x: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
    """With 0 for padding. The mean input's part of a fixed error is a shift, which is taken out."""
    return (x - x[is_real[..., 0]].mean(0)) * is_real


def _steadied(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """One probe gives each read's weight roughly, and only for small errors. So none is very large, and every read's
    error counts somewhat, as a share of its own size."""
    power = x.square().sum(1, dtype=torch.float64)
    least = _LEAST_WEIGHT * ((power.median() + 1e-300) / (power + 1e-300)).clamp_max(1)
    steadied = (weight / weight.mean().clamp_min(1e-300)).clamp_max(_MOST_WEIGHT).maximum(least)
    return steadied / steadied.mean()
