"""The one layer class, for software and for chips."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.recomputation import Replays
from crossbar.torch_modes import eager, refuse_graph
from devices.errors import InputError


class _ReadDirectly(torch.Tensor):
    """Warns when its values are used. Many models only ask a weight for its type or its shape."""

    owner: "Weighted"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        asked = getattr(getattr(function, "__self__", function), "__name__", "")
        given = (each for group in args for each in (group if isinstance(group, list | tuple) else [group]))
        if asked not in ("dtype", "device", "shape", "size", "ndim", "dim", "is_cuda"):
            for owner in (each.owner for each in given if isinstance(each, cls)):
                owner.is_read_directly = True
                warnings.warn(
                    f"the weight of layer {owner.label!r} is read directly: that use gets the mean, with no noise and "
                    "no array",
                    stacklevel=2,
                )
        with torch._C.DisableTorchFunctionSubclass():  # noqa: SLF001
            return function(*args, **(kwargs or {}))


class StandIn(nn.Module):
    """Takes the place of one of the user's modules, and answers to its constants, such as `in_features`."""

    origin: type[nn.Module] = nn.Module
    constants: dict[str, Any] = {}  # noqa: RUF012

    def stand_for(self, origin: type[nn.Module], constants: dict[str, Any]) -> None:
        self.origin, self.constants = origin, constants
        for name, value in constants.items():
            if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)


class Weighted(StandIn, ABC):
    """`label` names the layer in messages."""

    label: str
    is_read_directly = False

    @abstractmethod
    def mean_weight(self) -> torch.Tensor: ...

    @property
    def weight(self) -> torch.Tensor:
        weight = self.mean_weight().as_subclass(_ReadDirectly)
        weight.owner = self
        return weight


class WeightMap(nn.Module, ABC):
    """Called with (operation, x)."""

    @abstractmethod
    def stream_state(self) -> Any:
        """Where its noise has got to."""

    @abstractmethod
    def rewind(self, state: Any) -> None: ...

    @abstractmethod
    def mean_weight(self, operation: Operation) -> torch.Tensor:
        """In the weight's own order, and in any shape."""


class Layer(Weighted):
    """`map(operation, x) + bias`. The bias is digital, and `random_bias` may draw it. `size` is the weight's shape.

    While `gain` is set, each example's product is multiplied by its own, digitally.
    """

    gain: torch.Tensor | None = None

    def __init__(
        self, operation: Operation, weight_map: WeightMap, bias: nn.Parameter | None, label: str, size: torch.Size
    ):
        super().__init__()
        self.operation, self.map, self.label, self.size = operation, weight_map, label, size
        self.bias = bias
        self.replays = Replays()
        self.random_bias: WeightMap | None = None

    @eager
    def forward(self, input: torch.Tensor, output_size: Sequence[int] | None = None) -> torch.Tensor:
        x = input  # torch's name for it, which callers may use
        try:
            if not isinstance(x, torch.Tensor):
                raise InputError(f"expects a tensor, not a {type(x).__name__}")
            self.operation.check(x)
            with self.replays.same_noise(self._stream_state, self._rewind):
                y = self.map(self.operation if output_size is None else self.operation.sized(x, output_size), x)
                if self.random_bias is not None:
                    return self.random_bias(self.operation, y)
            if self.gain is not None:
                if len(y) != len(self.gain):
                    raise InputError(f"needs the {len(self.gain)} examples on the first axis, not {tuple(x.shape)}")
                y = y * self.gain.view(-1, *[1] * (y.ndim - 1))
        except InputError as error:
            raise InputError(f"layer {self.label!r}: {error}") from None
        return y if self.bias is None else self.operation.add_bias(y, self.bias)

    def mean_weight(self) -> torch.Tensor:
        return self.map.mean_weight(self.operation).reshape(self.size)

    def _stream_state(self) -> list:
        return [each.stream_state() for each in (self.map, self.random_bias) if each is not None]

    def _rewind(self, states: list) -> None:
        for each, state in zip(filter(None, (self.map, self.random_bias)), states, strict=True):
            each.rewind(state)

    def __prepare_scriptable__(self) -> None:
        refuse_graph("torch.jit.script")

    def extra_repr(self) -> str:
        return repr(self.operation)


# (operation, weight, bias, the name of the part within its module, or "") -> a layer
MakeLayer = Callable[[Operation, nn.Parameter, nn.Parameter | None, str], Layer]
