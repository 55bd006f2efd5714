"""Making an ordinary network Bayesian."""

import copy
import itertools
import math
import numbers
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from analogbnn.nn.conversion.factorisation import Rank, factorise
from analogbnn.nn.conversion.given_stds import GivenStds, Std, warn_of_large_stds
from analogbnn.nn.conversion.kinds import bayesian_torch, converter_of, equivalent_of, is_registered
from analogbnn.nn.conversion.kinds.attention import keep_off_fused_path
from analogbnn.nn.conversion.selection import Choices, chosen_layers, chosen_modules, unconverted
from analogbnn.nn.latent import Latent
from analogbnn.nn.layer import Layer, StandIn, Weighted
from analogbnn.nn.mean_field import MeanFieldMap, RandomBias
from analogbnn.nn.network import find, learned_layers, swapped
from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.posterior import Posterior, Proportional
from analogbnn.nn.randomness import own_seed
from analogbnn.nn.sampler import Sampler
from crossbar.streams import derive
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError
from devices.settings import unknown

_PRIORS = ["gaussian", "mixture"]
_USUAL_STD = 0.05
_Module = TypeVar("_Module", bound=nn.Module)


@with_ordinary_tensors
def to_bayesian(
    model: nn.Module,
    std: Std = _USUAL_STD,
    *,
    prior_std: float = 1.0,
    noise: Device | None = None,
    seed: int = 0,
    layers: Choices = None,
    rank: Rank | None = None,
    start: str = "svd",
    prior: str | None = None,
    relative_std: float | None = None,
) -> nn.Module:
    """A copy of `model` whose weights are Gaussian, with its weights as their means.

    `std` is one number, or a mapping from parameter names, of biases too, to numbers or tensors. `relative_std` gives
    the weights that are not named that share of their layer's root mean square. The prior is N(0, prior_std^2).
    The copy samples in train and in eval mode, from generators of its own, which follow `seed` and the weights.
    `layers` picks some by name, pattern or class. Those that cannot be converted stay as they are, with a warning.
    Layers of bayesian-torch keep their own stds.

    With a `rank`, each matrix is a product A B^T of Gaussian factors. It is a whole number, a share of the energy to
    keep, or a dict of either by layer. The factors `start` from the "svd" or "fresh", and the model may be Bayesian
    already. `prior` is "gaussian" or "mixture"; by default factors have the mixture.

    With a device as `noise`, the weights have its shape in place of a Gaussian's, and train through the exact engine.
    """
    if relative_std is not None and not isinstance(std, Mapping) and std is not _USUAL_STD:
        raise InputError("std as one number and relative_std would both set every weight's std; pass one of them")
    network = bayesian_copy(
        model, std, prior_std, noise, own_seed(model, seed), layers, rank, start, prior, relative_std
    )
    if rank is None:
        warn_of_large_stds(network)
    return network


def bayesian_copy(
    model: nn.Module,
    std: Std,
    prior_std: float,
    noise: Device | None,
    seed: int,
    layers: Choices,
    rank: Rank | None,
    start: str,
    prior: str | None = None,
    relative_std: float | None = None,
) -> nn.Module:
    """`to_bayesian`, with noise that follows the seed alone."""
    if rank is not None and (isinstance(std, Mapping) or relative_std is not None):
        raise InputError("with a `rank`, std must be one number: the factors are not the model's own parameters")
    if not isinstance(prior_std, numbers.Real) or not 0 < float(prior_std) < math.inf:
        raise InputError(f"prior_std must be a finite number above 0, not {prior_std!r}")
    if noise is not None and not isinstance(noise, Device):
        raise InputError(f"noise must come from devices.load(), not be a {type(noise).__name__}")
    if prior not in (None, *_PRIORS):
        raise InputError(unknown("prior", prior, _PRIORS))
    if find(model, Proportional) or (learned_layers(model) and rank is None):
        raise InputError("the model is Bayesian already")
    numbered = itertools.count()

    def posterior_of(mean: nn.Parameter, std: float | torch.Tensor, usual_prior: str) -> Posterior:
        mixture = Sampler(derive(seed, "prior", next(numbered))) if (prior or usual_prior) == "mixture" else None
        return Posterior(mean, std, prior_std, noise.shape if noise else None, mixture)

    network = copied(model)
    stds = GivenStds(network, std, relative_std)

    def of_bias(bias: nn.Parameter) -> Posterior | None:
        return None if (given := stds.of_named(bias)) is None else Posterior(bias, given, prior_std)

    wanted = chosen_modules(network, layers) & stds.owners(network)
    network = convert(network, wanted, lambda mean: posterior_of(mean, stds.of_weight(mean), "gaussian"), seed, of_bias)
    stds.warn_of_unused()
    learned = {*learned_layers(network)}
    if not (chosen := [each for each in chosen_layers(network, layers) if each in learned]):
        raise InputError(f"the model has no layer that can be made Bayesian{_listing(unconverted(network), '; not ')}")
    if rank is not None:
        network = factorise(
            network, chosen, rank, start, stds.others or 0.0, partial(posterior_of, usual_prior="mixture"), seed
        )
    if (left := unconverted(network)) and (stds.others is not None or relative_std is not None):
        warnings.warn(_listing(left, "these layers stay deterministic: "), stacklevel=4)
    return network


def as_layers(network: nn.Module, layers: Choices = None, without_hooks_only: bool = False) -> nn.Module:
    """A copy in software, in which the chosen deterministic modules are layers of std 0. To save memory its parameters
    share the network's, and must not be written to."""
    network = copied(network, share_weights=True)
    chosen = chosen_modules(network, layers)
    if without_hooks_only:
        chosen = {module for module in chosen if not (module._forward_hooks or module._forward_pre_hooks)}
    network = convert(network, chosen, Posterior.of_constant, seed=0)
    _label_uniquely(network)
    return network.eval().requires_grad_(False)


def _label_uniquely(network: nn.Module) -> None:
    """Networks that were converted apart and then joined, as an ensemble's members are, repeat their labels."""
    labels = [layer.label for layer in find(network, Layer)]
    if len({*labels}) < len(labels):
        for name, module in network.named_modules():
            if isinstance(module, Weighted):
                module.label = name


def copied(model: _Module, share_weights: bool = False) -> _Module:
    """With `share_weights`, the copy's parameters are new objects on the model's memory, and have no gradient."""
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError("a model from torch.jit cannot be converted; pass the module that it was made from")
        if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
            raise InputError(f"layer {name!r} has no weights yet; run the model once before converting it")
    shared = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters() if share_weights}
    try:
        with _WithoutGraphs():
            return copy.deepcopy(model, shared)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"the model cannot be copied ({error})") from None


class _WithoutGraphs(TorchFunctionMode):
    """Torch refuses to copy a tensor that has a gradient's history, as an activation that a module keeps does."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def convert(
    network: nn.Module,
    chosen: Iterable[nn.Module],
    posterior_of: Callable[[nn.Parameter], Posterior],
    seed: int,
    bias_posterior_of: Callable[[nn.Parameter], Posterior | None] = lambda _: None,
) -> nn.Module:
    """The network, changed in place, with layers for the chosen modules that are supported."""
    posteriors: dict[nn.Parameter, Posterior | None] = {}
    numbered = itertools.count(1)
    origins = set[str]()
    chosen = {*chosen}
    names = {parameter: name for name, parameter in network.named_parameters()}
    parts = list[nn.Parameter]()

    def shared(parameter: nn.Parameter, make: Callable[[nn.Parameter], Posterior | None], otherwise: str) -> Any:
        if parameter not in posteriors and (new := posteriors.setdefault(parameter, make(parameter))):
            whole = getattr(parameter, "part_of", [parameter])[0]
            new.name = names.get(whole, otherwise)
            new.packed = None if whole is parameter else whole.shape
        parts.append(parameter)
        return posteriors[parameter]

    def make(
        name: str, label: str, number: int, operation: Operation, weight: nn.Parameter, bias: Any, part: str
    ) -> Layer:
        stream = derive(seed, "layer", number, part) if part else derive(seed, "layer", number)
        label = f"{name}.{part}".lstrip(".") if part else label
        weight_map = MeanFieldMap(shared(weight, posterior_of, f"{label}.weight"), stream)
        layer = Layer(operation, weight_map, bias, label, weight.shape)
        if bias is not None and (of_bias := shared(bias, bias_posterior_of, f"{label}.bias")):
            layer.random_bias = RandomBias(of_bias, derive(stream, "bias"))
        return layer

    def stand_in(module: nn.Module, name: str) -> nn.Module | None:
        number = next(numbered)
        label = name or type(module).__name__
        converter = converter_of(module)
        foreign = bayesian_torch.weight_name(module)
        if isinstance(module, Latent):
            module.noise.label = label
        if isinstance(module, StandIn):
            return module
        if not (foreign or ((converter or is_registered(module)) and module in chosen)):
            # Attention reads its child's weight directly, so the child cannot be converted without it.
            return module if isinstance(module, nn.MultiheadAttention) else None
        if module._forward_hooks or module._forward_pre_hooks:
            raise InputError(f"layer {name!r} has hooks, which would be lost; remove them, and make pruning permanent")
        if is_registered(module):
            chosen.update((plain := equivalent_of(module, label)).modules())
            new = swapped(plain, lambda inner, path: stand_in(inner, f"{name}.{path}".strip(".")))
        elif converter:
            new = converter(module, partial(make, name, label, number))
        else:
            new = bayesian_torch.Adopted(module, label, derive(seed, "layer", number))
        if isinstance(new, StandIn):
            new.stand_for(type(module), _extras(module, new))
        origins.add(type(module).__name__)
        return new

    network = swapped(network, stand_in)
    for name, module in network.named_modules():
        if find(module, Layer) and not isinstance(module, StandIn):
            keep_off_fused_path(module)
            _warn_of_class_checks(module, name, origins)
    for parameter in parts:
        vars(parameter).pop("part_of", None)
    for held in (posteriors, names, chosen, parts):  # the closures refer to each other, and would keep the memory
        held.clear()
    return network


def _extras(module: nn.Module, new: StandIn) -> dict[str, Any]:
    """What the user's code may ask the module for, beside its weights: its settings, and anything added to it."""
    own = vars(module) | module._parameters | module._buffers | module._modules
    weights = re.compile(r"_|training$|(\w+_)?(weight|bias|kernel(?!_size))(_\w+)?$|(prior|eps|out)_(weight|bias|proj)")
    return {key: value for key, value in own.items() if not weights.match(key) and not hasattr(new, key)}


def _warn_of_class_checks(module: nn.Module, name: str, origins: set[str]) -> None:
    code = getattr(type(module).forward, "__code__", None)
    if code and not type(module).__module__.startswith("torch.") and {"isinstance", "type"} & {*code.co_names}:
        for origin in sorted(origins.intersection(code.co_names)):
            warnings.warn(
                f"the forward of {name or type(module).__name__!r} seems to check for the class {origin}, which a "
                "converted layer no longer has; it may take another branch than before",
                stacklevel=4,
            )


def _listing(kinds: dict[str, str], lead: str) -> str:
    return lead + ", ".join(f"{name} ({kind})" for name, kind in kinds.items()) if kinds else ""
