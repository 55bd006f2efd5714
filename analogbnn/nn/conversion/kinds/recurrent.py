"""Recurrent networks. Each packed gate matrix is one layer, read once for each step."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from analogbnn.nn.layer import MakeLayer, StandIn
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Dense
from crossbar import Array
from devices.errors import InputError

State = list[torch.Tensor]  # h, and for an LSTM also c


def _step(mode: str, driven: torch.Tensor, fed_back: torch.Tensor, state: State) -> State:
    """Torch's cell equations, from the products with the input and with h."""
    if mode == "LSTM":
        into, forget, candidate, out = (driven + fed_back).chunk(4, -1)
        c = forget.sigmoid() * state[1] + into.sigmoid() * candidate.tanh()
        return [out.sigmoid() * c.tanh(), c]
    if mode == "GRU":
        (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = driven.chunk(3, -1), fed_back.chunk(3, -1)
        new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
        return [torch.lerp(new, state[0], (x_keep + h_keep).sigmoid())]
    return [(torch.relu if mode == "RNN_RELU" else torch.tanh)(driven + fed_back)]


class _Gated(StandIn):
    """`weight_ih_l0` and `bias_ih_l0` become the layer `ih_l0`, and so on. They can still be read by those names."""

    def __init__(self, module: nn.Module, make: MakeLayer) -> None:
        super().__init__()
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            if (part := name.removeprefix("weight_")) != name:
                self.add_module(part, make(Dense(weight.shape[1]), weight, getattr(module, f"bias_{part}", None), part))

    def __getattr__(self, name: str) -> Any:
        kind, _, part = name.partition("_")
        if kind in ("weight", "bias") and part in self._modules:
            return getattr(self._modules[part], kind)
        return super().__getattr__(name)


class Cell(_Gated):
    """Called as `nn.LSTMCell`, `nn.GRUCell` or `nn.RNNCell` is."""

    ih: nn.Module
    hh: nn.Module

    def __init__(self, module: Any, make: MakeLayer) -> None:
        super().__init__(module, make)
        gated = {3: "GRU", 4: "LSTM"}.get(len(module.weight_hh) // module.hidden_size)
        self.mode = gated or f"RNN_{module.nonlinearity.upper()}"
        self.hidden_size = module.hidden_size

    def forward(self, input: torch.Tensor, hx: Any = None) -> Any:
        zeros = [input.new_zeros(*input.shape[:-1], self.hidden_size)] * 2
        state = zeros if hx is None else list(hx) if self.mode == "LSTM" else [hx]
        state = _step(self.mode, self.ih(input), self.hh(state[0]), state)
        return tuple(state) if self.mode == "LSTM" else state[0]


class Recurrent(_Gated):
    """Called as `nn.LSTM`, `nn.GRU` or `nn.RNN` is."""

    def __init__(self, module: Any, make: MakeLayer) -> None:
        super().__init__(module, make)
        self.mode, self.batch_first, self.dropout = module.mode, module.batch_first, module.dropout
        self.num_layers = module.num_layers
        self.directions = ("", "_reverse")[: 1 + module.bidirectional]
        self.widths = [module.proj_size or module.hidden_size, module.hidden_size][: 1 + (self.mode == "LSTM")]

    def flatten_parameters(self) -> None:
        """Models call it for cuDNN's sake, which is not used here."""

    def forward(self, input: torch.Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        x = input  # torch's name for it, which callers may use
        state = None if hx is None else list(hx) if self.mode == "LSTM" else [hx]
        y: Any
        if isinstance(x, PackedSequence):
            state = state and _reordered(state, x.sorted_indices)
            data, state = self._run(x.data, x.batch_sizes.tolist(), state)
            y = PackedSequence(data, *x[1:])
            state = _reordered(state, x.unsorted_indices)
        elif x.ndim == 2:
            y, state = self._run(x, [1] * len(x), state and [part[:, None] for part in state])
            state = [part[:, 0] for part in state]
        elif x.ndim == 3:
            steps = x.transpose(0, 1) if self.batch_first else x
            data, state = self._run(steps.flatten(0, 1), [steps.shape[1]] * len(steps), state)
            y = data.unflatten(0, steps.shape[:2])
            y = y.transpose(0, 1) if self.batch_first else y
        else:
            raise InputError(f"a recurrent layer expects inputs with 2 or 3 axes, not {tuple(x.shape)}")
        return y, tuple(state) if self.mode == "LSTM" else state[0]

    def _run(self, data: torch.Tensor, sizes: list[int], state: State | None) -> tuple[torch.Tensor, State]:
        """`data` is packed: the first step of all sequences, then the second of those that have one, and so on."""
        if not sizes:
            raise InputError("a recurrent layer needs at least one step")
        shapes = [(self.num_layers * len(self.directions), sizes[0], width) for width in self.widths]
        state = state or [data.new_zeros(shape) for shape in shapes]
        if [part.shape for part in state] != shapes:
            raise InputError(f"the hidden state must have shapes {shapes}, not {[tuple(s.shape) for s in state]}")
        if sizes[0] > 1 and any(array.correlated for array in find(self, Array)):
            return self._one_by_one(data, sizes, state)
        finals: list[State] = []
        for depth in range(self.num_layers):
            data = functional.dropout(data, self.dropout, self.training and depth > 0)
            outputs = []
            for direction in self.directions:
                y, final = self._sweep(f"l{depth}{direction}", data, sizes, [part[len(finals)] for part in state])
                outputs.append(y)
                finals.append(final)
            data = torch.cat(outputs, dim=1)
        return data, [torch.stack(parts) for parts in zip(*finals, strict=True)]

    def _sweep(self, name: str, data: torch.Tensor, sizes: list[int], state: State) -> tuple[torch.Tensor, State]:
        order = -1 if name.endswith("reverse") else 1
        outputs = []
        feed_back = self.get_submodule(f"hh_{name}")
        project = self._modules.get(f"hr_{name}")
        for driven in self.get_submodule(f"ih_{name}")(data).split(sizes)[::order]:
            running = driven.shape[0]  # len() would fix the batch's size in a trace
            live = state if running == sizes[0] else [part[:running] for part in state]
            new = _step(self.mode, driven, feed_back(live[0]), live)
            new[0] = project(new[0]) if project else new[0]
            outputs.append(new[0])
            state = (
                new if running == sizes[0] else [torch.cat([a, b[running:]]) for a, b in zip(new, state, strict=True)]
            )
        return torch.cat(outputs[::order]), state

    def _one_by_one(self, data: torch.Tensor, sizes: list[int], state: State) -> tuple[torch.Tensor, State]:
        """Where reads are correlated their order counts, and a sequence's steps follow each other."""
        counts = torch.tensor(sizes)
        y = data.new_empty(len(data), self.widths[0] * len(self.directions))
        finals = []
        for k in range(sizes[0]):
            rows = (counts.cumsum(0) - counts)[counts > k] + k
            y[rows], final = self._run(data[rows], [1] * len(rows), [part[:, k : k + 1] for part in state])
            finals.append(final)
        return y, [torch.cat(parts, dim=1) for parts in zip(*finals, strict=True)]


def _reordered(state: State, order: torch.Tensor | None) -> State:
    return state if order is None else [part[:, order] for part in state]
