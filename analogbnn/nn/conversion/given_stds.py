"""The stds that a user gives: one for all, a share of each layer's weights, or by the names of the parameters."""

import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from analogbnn.nn.conversion.kinds.packed import same_part
from analogbnn.nn.low_rank import LowRankLayer, posterior_of
from analogbnn.nn.network import find, learned_layers
from analogbnn.nn.posterior import Posterior
from crossbar.torch_modes import at_least_single
from devices.errors import InputError
from devices.settings import unknown

Std = float | Mapping[str, Any]
_LARGE, _MOST_LISTED = 0.5, 5  # a std over its layer's root mean square weight


class GivenStds:
    """For one copy of a model. `named` holds the stds that were given by name, in their parameters' shapes."""

    def __init__(self, network: nn.Module, std: Std, relative_std: float | None) -> None:
        self.relative = None if relative_std is None else _number(relative_std, "relative_std")
        self.others = None if isinstance(std, Mapping) else _number(std, "std")
        self.named: dict[nn.Parameter, torch.Tensor] = {}
        self._names: dict[nn.Parameter, str] = {}
        parameters = dict(network.named_parameters(remove_duplicate=False))
        if isinstance(std, Mapping) and not std:
            raise InputError("std is an empty mapping; name at least one parameter")
        for name, given in std.items() if isinstance(std, Mapping) else ():
            if name not in parameters:
                raise InputError(f"std: {unknown('parameter', str(name), [*parameters][:30])}")
            parameter = parameters[name]
            values = _checked(given, parameters[name], name)
            if not torch.equal(self.named.setdefault(parameter, values), values):
                raise InputError(f"std: {name!r} is tied to {self._names[parameter]!r}, which has other stds")
            self._names[parameter] = name

    def owners(self, network: nn.Module) -> set[nn.Module]:
        """The modules that have a std: all of them, unless stds are only by name."""
        if self.others is not None or self.relative is not None:
            return {*network.modules()}
        return {module for module in network.modules() if any(each in self.named for each in module.parameters())}

    def of_weight(self, weight: nn.Parameter) -> float | torch.Tensor:
        if (named := self.of_named(weight)) is not None:
            return named
        if self.relative is not None:
            return self.relative * float(at_least_single(weight.detach()).square().mean().sqrt())
        return self.others or 0.0

    def of_named(self, parameter: nn.Parameter) -> torch.Tensor | None:
        packed, _ = getattr(parameter, "part_of", (parameter, None))
        if packed not in self.named:
            return None
        self._names.pop(packed, None)
        return self.named[packed] if packed is parameter else same_part(self.named[packed], parameter)

    def warn_of_unused(self) -> None:
        if unused := [*self._names.values()]:
            warnings.warn(
                f"the stds of {_some(unused)} are not used: they belong to no layer that became Bayesian", stacklevel=5
            )


def warn_of_large_stds(network: nn.Module) -> None:
    large = []
    for layer in learned_layers(network):
        mean, std = (float(each.detach().square().mean().sqrt()) for each in posterior_of(layer).moments())
        if std > _LARGE * mean > 0:
            large.append(f"{layer.label} ({std / mean:.2g} times)")
    if large:
        warnings.warn(
            f"the std is large beside the root mean square weight in {_some(large)}. That ruins a network that is "
            "trained already: give it relative_std=0.05, or a Laplace posterior",
            stacklevel=4,
        )


def posterior(network: nn.Module) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Copies of the means and stds of a Bayesian network, by the parameter names of the model that it was made from.

    A low-rank layer gives each weight's own mean and std, which leave out its correlations.
    """
    factors = {part for low_rank in find(network, LowRankLayer) for part in find(low_rank, Posterior)}
    found = {f"{each.label}.weight": [posterior_of(each.merged())] for each in find(network, LowRankLayer)}
    for path, each in network.named_modules():
        if isinstance(each, Posterior) and not each.fixed and each not in factors:
            found.setdefault(each.name or path, []).append(each)  # packed weights are in several parts
    if not found:
        raise InputError("the network has no Bayesian layers in software; make it with to_bayesian()")

    def whole(parts: list[torch.Tensor], shape: torch.Size | None) -> torch.Tensor:
        return torch.cat(parts).detach().reshape(shape or (-1, *parts[0].shape[1:]))

    return {
        name: (
            whole([each.mean for each in parts], parts[0].packed),
            whole([each.std for each in parts], parts[0].packed),
        )
        for name, parts in found.items()
    }


def _number(given: object, name: str) -> float:
    if not isinstance(given, numbers.Real) or not 0 <= float(given) < math.inf:
        raise InputError(f"{name} must be a finite number that is not negative, not {given!r:.80}")
    return float(given)


def _checked(given: Any, parameter: nn.Parameter, name: str) -> torch.Tensor:
    try:
        values = torch.as_tensor(given).detach().to(at_least_single(parameter))
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"std: that of {name!r} must be a number or a tensor, not {given!r:.80}") from None
    # Broadcasting would take a vector for the outputs as one for the inputs.
    fits = values.ndim == parameter.ndim and all(
        n in (1, m) for n, m in zip(values.shape, parameter.shape, strict=True)
    )
    if values.ndim and not fits:
        raise InputError(f"std: that of {name!r} has shape {tuple(values.shape)}, not {tuple(parameter.shape)}")
    if not values.isfinite().all() or (values < 0).any():
        raise InputError(f"std: that of {name!r} holds negative, NaN or infinite values")
    return values.expand_as(parameter)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
