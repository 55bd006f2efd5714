"""A network whose layers are trained on the chip, and the ordinary chip that it amounts to at any moment."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import devices
from analogbnn.deployment.array_map import ArrayMap, LayerDesign, MappingOptions
from analogbnn.deployment.deployment_plan import check_layer_settings, tied_layers_of
from analogbnn.nn.conversion.convert import as_layers, copied
from analogbnn.nn.conversion.kinds import why_not_converted
from analogbnn.nn.layer import Layer, WeightMap
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.randomness import draws_noise
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.programming.spec import specify
from crossbar.pulsed.pulsed_array import PulsedArray
from crossbar.streams import derive
from crossbar.torch_modes import with_ordinary_tensors
from devices.errors import InputError, NotFiniteError, mistakes_in

_ENGINE = "auto"
_REACHED = torch.tensor(1e-20, device="cpu")  # a token's gradient, which adds nothing to a norm
_ROOM, _OF_THE_START = 4.0, 1.5  # the largest weight: over the root of the fan-in, or times the model's own largest
_NOT_FOR_PULSES = {
    **{"mapping": "differential", "slices": None, "copies": None, "age": None, "read_interval": None},
    **{"stuck_low": None, "stuck_high": None, "tiles": None},
}


class PulsedMap(WeightMap):
    """One pulsed array for each of an operation's groups. `weight` shows what they hold, as (groups, inputs, outputs);
    writing to it changes nothing.

    An array's gradient is never formed. `reads` keeps its factors, the inputs and the errors, and `token` stands for it
    in torch: the factors count only if a backward pass reaches that parameter, and until its gradient is cleared.
    """

    def __init__(self, software: MeanFieldMap, arrays: list[PulsedArray], hardware: Hardware, seed: int) -> None:
        super().__init__()
        self.arrays: Any = nn.ModuleList(arrays)
        self.weight = nn.Parameter(torch.stack([array.weights for array in arrays]))
        self.design = LayerDesign(hardware=hardware, options=MappingOptions(engine=_ENGINE, optimise=False, seed=seed))
        self.token = nn.Parameter(torch.zeros(()))
        self.reads: list[tuple[torch.Tensor, torch.Tensor]] | None = None
        self._pass = -1
        self._software = (software,)  # in a tuple, so that it is no part of the network

    def forward(self, operation: Operation, x: torch.Tensor) -> torch.Tensor:
        def read(vectors: torch.Tensor) -> torch.Tensor:
            factors: list[torch.Tensor] = []
            token = self.token.clone() if self.weight.requires_grad else self.token.detach()
            if token.requires_grad:
                token.register_hook(lambda _: self._keep(*factors))
            if vectors.ndim == 2:
                return _OnTheChip.apply(vectors, token, self, factors)
            return _OnTheChip.apply(vectors.flatten(0, -2), token, self, factors).unflatten(0, vectors.shape[:-1])

        return operation.through(x, read)

    def take_reads(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        reads, self.reads = self.reads, []
        return reads if reads and self.token.grad else []

    def _keep(self, x: torch.Tensor, d: torch.Tensor) -> None:
        if self.reads is None:
            raise InputError("only analogbnn.PulsedSGD can train this network; make one before the backward pass")
        this_pass = torch._C._current_graph_task_id()  # noqa: SLF001
        if this_pass != self._pass and not self.token.grad:
            self.reads = []
        self.reads.append((x, d))
        self._pass = this_pass

    def mean_weight(self, operation: Operation) -> torch.Tensor:
        return self.weight if operation.transposed else self.weight.mT

    def show_the_weights(self) -> None:
        shown = self.weight.data
        for group, array in enumerate(self.arrays):
            if shown.dtype == torch.float32:
                array.weights_into(shown[group])
            else:
                shown[group] = array.weights

    def settled(self) -> ArrayMap:
        return ArrayMap([array.settled() for array in self.arrays], self.design, self.weight.dtype)

    def in_software(self, layer: Layer) -> MeanFieldMap:
        software = copied(self._software[0])
        software.posterior.mean.data = layer.operation.unstacked(self.weight.data.clone(), layer.size).contiguous()
        return software

    def stream_state(self) -> list:
        return [array.arrays[0].readout.stream_state() for array in self.arrays]

    def rewind(self, state: list) -> None:
        for array, own in zip(self.arrays, state, strict=True):
            array.arrays[0].readout.rewind(own)


class _OnTheChip(torch.autograd.Function):
    """Both passes are noisy reads. The weights' gradient is left as its two factors, for the pulse trains."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, _: torch.Tensor, pulsed: PulsedMap, factors: list) -> torch.Tensor:
        context.save_for_backward(x)
        context.pulsed, context.factors = pulsed, factors
        return _by_groups(PulsedArray.forward, [*pulsed.arrays], x)

    @staticmethod
    def backward(context: Any, d: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        pulsed = context.pulsed
        if not math.isfinite(d.sum(dtype=torch.float32)):
            raise NotFiniteError("the gradient holds NaN or infinite values; lower the learning rate")
        context.factors[:] = context.saved_tensors[0].detach().float(), d.float()
        if not context.needs_input_grad[0]:
            return None, _REACHED.clone(), None, None
        return _by_groups(PulsedArray.backward, [*pulsed.arrays], d), _REACHED.clone(), None, None


def _by_groups(read: Callable[..., torch.Tensor], arrays: list[PulsedArray], x: torch.Tensor) -> torch.Tensor:
    if len(arrays) == 1:
        return read(arrays[0], x)
    return torch.cat([*map(read, arrays, x.chunk(len(arrays), dim=1))], dim=1)


@with_ordinary_tensors
def to_pulsed(model: nn.Module, device: Any, hardware: Hardware | None = None, seed: int = 0) -> nn.Module:
    """A copy whose layers are on arrays of `device`, which start from the model's weights. `PulsedSGD` trains it.

    Embeddings, biases and all else stay digital. Each layer's weights are bounded, at 4 over the root of its fan-in,
    or 1.5 times its largest one.
    """
    card, hardware = devices.load(device), Hardware() if hardware is None else hardware
    check_setup(card, hardware, _ENGINE)
    if find(model, (ArrayMap, PulsedMap)) or draws_noise(model):  # type: ignore[arg-type]
        raise InputError("to_pulsed takes an ordinary model, which is not Bayesian and not on a chip")
    for variant in hardware.variants:
        if other := [name for name, value in _NOT_FOR_PULSES.items() if (getattr(variant, name) or None) != value]:
            raise InputError(f"training on the chip cannot go with `{other[0]}` in `hardware`")
    own = copied(model).cpu()
    frozen = {each.data_ptr() for each in own.parameters() if not each.requires_grad}
    network = as_layers(own)
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.is_floating_point() and parameter.data_ptr() not in frozen)
    every = tied_layers_of(find(network, Layer))
    check_layer_settings(hardware, find(network, Layer))
    posteriors = [posterior_of(tied.first) for tied in every]
    chosen = [tied for tied in every if not tied.looks_up and posteriors.count(posterior_of(tied.first)) == 1]
    if not chosen:
        raise InputError(f"the network has no layer that can be trained on arrays{why_not_converted(network)}")
    if digital := [tied.first.label for tied in every if tied not in chosen]:
        warnings.warn(f"these layers stay digital: {', '.join(digital)}", stacklevel=3)
    for tied in chosen:
        circuit = hardware.for_layer(tied.first.label)
        scaling = "per-read" if circuit.input_scaling == "auto" else circuit.input_scaling
        spec = specify(card, circuit.replace(input_scaling=scaling, levels="off", unsigned_inputs=False))
        matrices = [mean for mean, _ in tied.weights()]
        bound = max(_ROOM / math.sqrt(len(matrices[0])), _OF_THE_START * max(float(m.abs().max()) for m in matrices))
        with mistakes_in(f"layer {tied.first.label!r}"):
            seeds = (derive(seed, "pulsed array", tied.number, group) for group in range(len(matrices)))
            arrays = [PulsedArray(each, 2 * bound, spec, next(seeds), _ENGINE) for each in matrices]
        software: Any = tied.first.map
        pulsed = PulsedMap(software, arrays, hardware, seed)
        pulsed.weight.requires_grad_(software.posterior.mean.requires_grad)
        for layer in tied.layers:
            layer.map = pulsed
    return network.train(model.training)


def settled(network: nn.Module) -> nn.Module:
    """The ordinary chip that a pulsed network is now. Any other network stays as it is."""
    return _with_each_map(network, lambda pulsed, _: pulsed.settled())


def in_software(network: nn.Module) -> nn.Module:
    """Likewise, the network that has exactly its weights, and no noise."""
    return _with_each_map(network, PulsedMap.in_software)


def _with_each_map(network: nn.Module, made: Any) -> nn.Module:
    if not find(network, PulsedMap):
        return network
    other, maps = copied(network), {}
    for layer in (each for each in find(other, Layer) if isinstance(each.map, PulsedMap)):
        if layer.map not in maps:
            maps[layer.map] = made(layer.map, layer)
        layer.map = maps[layer.map]
    return other.eval().requires_grad_(False)
