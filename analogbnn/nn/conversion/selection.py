"""Which of a network's layers the user means, and where each one runs."""

import fnmatch
import glob
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import BeforeValidator
from torch import nn

from analogbnn.nn.layer import Layer, StandIn
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find
from devices.errors import InputError
from devices.settings import unknown

Choice = str | type[nn.Module]
Choices = Choice | Sequence[Choice] | None
# Names or patterns of layers, as settings hold them.
Names = Annotated[
    tuple[str, ...] | None, BeforeValidator(lambda given: (given,) if isinstance(given, str) else given or None)
]
_MOST_LISTED = 30


def chosen_modules(network: nn.Module, layers: Choices) -> set[nn.Module]:
    """Those that a name, a pattern such as `conv*` or a class picks, with all inside them. None picks everything."""
    if layers is None:
        return set(network.modules())
    return {
        inner for choice in _listed(layers) for _, module in _matches(network, choice) for inner in module.modules()
    }


def chosen_layers(network: nn.Module, layers: Choices) -> list[Layer]:
    """Of a converted network. A choice that holds no layer is refused."""
    for choice in () if layers is None else _listed(layers):
        if not (matches := _matches(network, choice)):
            labels = [*placement(network)]
            raise InputError(unknown("layer", getattr(choice, "__name__", choice), labels[:_MOST_LISTED]))
        if not any(find(module, Layer) for _, module in matches):
            name, module = matches[0]
            inside = sorted({*unconverted(nn.Sequential(module)).values()} - {type(module).__name__})
            within = f", with {' and '.join(inside)} inside" if inside else ""
            raise InputError(
                f"layer {name!r} ({type(module).__name__}{within}) is "
                "not supported by itself, or `layers` leaves it out; analogbnn.register_layer adds a class of your own"
            )
    chosen = chosen_modules(network, layers)
    return [layer for layer in find(network, Layer) if layer in chosen]


def names_of(network: nn.Module, layers: Choices) -> tuple[str, ...] | None:
    """The same choice, with each class replaced by the names of its modules."""
    if layers is None:
        return None
    names = []
    for choice in _listed(layers):
        if isinstance(choice, str):
            names.append(choice)
        else:
            names += [name for name, _ in _matches(network, choice)] or [choice.__name__]
    return tuple(names)


def names_in(network: nn.Module, converted: nn.Module, layers: Collection[nn.Module]) -> tuple[str, ...]:
    """Of the network's own modules that became those layers of its converted copy, as an LSTM becomes several."""
    own, names = dict(network.named_modules()), []
    for name in (name for name, module in converted.named_modules() if module in layers):
        while name not in own:
            name = name.rpartition(".")[0]
        names.append(glob.escape(name))
    return tuple(dict.fromkeys(names))


def unconverted(network: nn.Module) -> dict[str, str]:
    """The kind of each module that holds weight matrices of its own, by name.

    Of the whole network, or a module with layers inside it, only those matrices are named.
    """
    ours = {part for module in find(network, StandIn) for part in module.modules()}
    found: dict[str, str] = {}
    for name, module in network.named_modules():
        own = [key for key, each in module.named_parameters(name, recurse=False) if each.ndim > 1]
        if own and module not in ours:
            found |= (
                {name: type(module).__name__} if name and not find(module, Layer) else dict.fromkeys(own, "Parameter")
            )
    return found


def placement(network: nn.Module) -> dict[str, str]:
    """Where each weight matrix runs: `analog`, `digital, Bayesian` or `digital, deterministic`."""
    places = {
        layer.label: "digital, Bayesian" if isinstance(layer.map, MeanFieldMap) else "analog"
        for layer in find(network, Layer)
    }
    return places | dict.fromkeys(unconverted(network), "digital, deterministic")


def _listed(layers: Choices) -> Sequence[Choice]:
    choices = [layers] if isinstance(layers, str | type) else layers
    if (
        not isinstance(choices, list | tuple | set)
        or not choices
        or not all(isinstance(c, str | type) for c in choices)
    ):
        raise InputError(f"layers must be one or more names, patterns or module classes, not {layers!r}")
    return list(choices)


def _matches(network: nn.Module, choice: Choice) -> list[tuple[str, nn.Module]]:
    def fits(name: str, module: nn.Module) -> bool:
        if isinstance(choice, str):
            return any(
                each == choice or fnmatch.fnmatchcase(each, choice)
                for each in (name, getattr(module, "label", name))
                if isinstance(each, str)
            )
        return isinstance(module, choice) or issubclass(vars(module).get("origin", type(module)), choice)

    return [(name, module) for name, module in network.named_modules(remove_duplicate=False) if fits(name, module)]
