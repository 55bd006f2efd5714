"""The table of the modules that can be converted, with the users' own. Each becomes one or more layers."""

from collections.abc import Callable
from typing import Any

from torch import nn

from analogbnn.nn.conversion.kinds import attention, experts, feedforward, recurrent
from analogbnn.nn.layer import MakeLayer, StandIn
from devices.errors import InputError

Convert = Callable[[Any, MakeLayer], StandIn]

KINDS: dict[type[nn.Module], Convert] = {
    nn.Linear: feedforward.linear,
    feedforward.TransposedLinear: feedforward.transposed_linear,
    nn.Embedding: feedforward.embedding,
    nn.MultiheadAttention: attention.Attention,
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), feedforward.convolution),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), feedforward.convolution),
    **dict.fromkeys((nn.LSTM, nn.GRU, nn.RNN), recurrent.Recurrent),
    **dict.fromkeys((nn.LSTMCell, nn.GRUCell, nn.RNNCell), recurrent.Cell),
}
_EQUIVALENTS: dict[type[nn.Module], Callable[[Any], nn.Module]] = {}


def converter_of(module: nn.Module) -> Convert | None:
    """None for a module that computes anything else: a subclass that acts otherwise, or weights that are
    reparameterised or renormalised."""
    if getattr(module, "max_norm", None) is not None or nn.utils.parametrize.is_parametrized(module):
        return None
    if "forward" in vars(module):
        return None
    if experts.are_fused_experts(module):
        return experts.Experts
    for kind in type(module).__mro__:
        if kind in KINDS:
            return KINDS[kind]
        if (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D"):  # GPT-2's x W + b
            return feedforward.transposed_linear
        if any(callable(value) and not name.startswith(_HARMLESS) for name, value in vars(kind).items()):
            break
    return feedforward.linear if isinstance(module, nn.Linear) and feedforward.acts_as_linear(module) else None


def why_not_converted(network: nn.Module) -> str:
    """The end of a message, for a network none of whose layers were."""
    if any("forward" in vars(module) for module in network.modules()):
        return (
            ": a layer whose `forward` is wrapped, as offloading hooks do, may compute anything. Load the model whole, "
            "or remove the hooks"
        )
    return "; analogbnn.register_layer adds a class of your own"


_HARMLESS = ("__init__", "__repr__", "extra_repr", "reset_parameters", "_reset_parameters")


def register_layer(kind: type[nn.Module], equivalent: Callable[[Any], nn.Module]) -> None:
    """Lets modules of that very class become Bayesian and go on arrays.

    `equivalent(module)` returns a module that computes the same from layers that are supported, such as `nn.Linear`.
    Give those the module's own parameters, so that ties and names hold.
    """
    if not (isinstance(kind, type) and issubclass(kind, nn.Module) and callable(equivalent)):
        raise InputError("register_layer takes a subclass of torch.nn.Module, and a function of one of its instances")
    _EQUIVALENTS[kind] = equivalent


def is_registered(module: nn.Module) -> bool:
    return type(module) in _EQUIVALENTS


def equivalent_of(module: nn.Module, label: str) -> nn.Module:
    plain = _EQUIVALENTS[type(module)](module)
    if not isinstance(plain, nn.Module) or any(type(each) is type(module) for each in plain.modules()):
        raise InputError(
            f"layer {label!r}: the function that is registered for {type(module).__name__} must return a module "
            "made of other classes"
        )
    return plain
