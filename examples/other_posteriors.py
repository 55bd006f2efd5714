"""Posteriors from IVON's optimiser, laplace-torch's diagonal approximation and Pyro's AutoNormal guide.

Those libraries hold one draw for a whole input, where a chip draws at every read.
"""

from operator import attrgetter

import torch
from torch import nn

import analogbnn


def by_name(model, flat, parameters):
    """Splits a flat vector of stds among those parameters."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    parts = flat.split([each.numel() for each in parameters])
    return {names[each]: part.view_as(each) for each, part in zip(parameters, parts, strict=True)}


def from_ivon(model, optimiser):
    stds = {}
    for group in optimiser.param_groups:
        stds |= by_name(model, (group["ess"] * (group["hess"] + group["weight_decay"])) ** -0.5, group["params"])
    return analogbnn.to_bayesian(model, stds)


def from_laplace_torch(model, la):
    learned = [each for each in model.parameters() if each.requires_grad]
    return analogbnn.to_bayesian(model, by_name(model, la.posterior_variance.sqrt(), learned))


def from_pyro(model, guide):
    """`model` is the ordinary network, and the guide's sites have its parameters' names."""
    stds = {}
    for name, parameter in model.named_parameters():
        parameter.data.copy_(attrgetter(name)(guide.locs))
        stds[name] = attrgetter(name)(guide.scales)
    return analogbnn.to_bayesian(model, stds)


layer = nn.Linear(3, 2)
print(by_name(layer, torch.full((8,), 0.01), [*layer.parameters()]))
