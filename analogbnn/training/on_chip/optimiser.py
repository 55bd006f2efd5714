"""The optimiser of a network that is trained on the chip."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from analogbnn.deployment.pulsed_map import PulsedMap
from analogbnn.nn.network import find
from analogbnn.training.on_chip.algorithms import Algorithm, Gradient, MixedPrecision, PlainSgd
from analogbnn.training.on_chip.langevin import Langevin
from analogbnn.training.on_chip.tiki_taka import Agad, TikiTaka, TTv2
from devices.errors import InputError
from devices.settings import unknown

ALGORITHMS: dict[str, type[Algorithm]] = {
    kind.name: kind for kind in (PlainSgd, TikiTaka, TTv2, Agad, MixedPrecision, Langevin)
}


def algorithm_named(name: str) -> type[Algorithm]:
    if (plain := str(name).strip().lower().replace("_", "-").replace(" ", "-")) not in ALGORITHMS:
        raise InputError(unknown("algorithm", name, [*ALGORITHMS]))
    return ALGORITHMS[plain]


class PulsedSGD(torch.optim.Optimizer):
    """For a network from `to_pulsed`. Its arrays are updated by that `algorithm`, and its other parameters by SGD.

    With "langevin" all of them sample exp(-loss / `temperature`). So for a posterior, the loss is the sum of the
    negative log-likelihoods and the prior's; or it is that over the number of examples, and so is the temperature.
    """

    def __init__(self, network: nn.Module, lr: float, algorithm: str = "sgd", *, temperature: float = 1.0) -> None:
        if not isinstance(network, nn.Module) or not (maps := find(network, PulsedMap)):
            raise InputError(
                "PulsedSGD takes the network from analogbnn.to_pulsed itself: not its parameters, and no stored chip"
            )
        if not all(isinstance(each, int | float) and 0 <= each < math.inf for each in (lr, temperature)):
            raise InputError("`lr` and `temperature` must be finite numbers, and not negative")
        super().__init__(network.parameters(), {"lr": lr, "temperature": temperature})
        self.kind, self.maps = algorithm_named(algorithm), maps
        self.algorithms: Any = nn.ModuleList(nn.ModuleList(map(self.kind, each.arrays)) for each in maps)
        for each in maps:
            each.reads = []

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {name: getattr(self, name) for name in ("kind", "maps", "algorithms")}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        on_arrays = {each.weight: (each, own) for each, own in zip(self.maps, self.algorithms, strict=True)}
        tokens = {each.token for each in self.maps}
        for group in self.param_groups:
            rate, temperature = float(group["lr"]), group["temperature"]
            for parameter in group["params"]:
                if parameter in on_arrays:
                    _update(*on_arrays[parameter], rate, temperature)
                elif parameter.grad is not None and parameter not in tokens:
                    parameter.add_(parameter.grad, alpha=-rate)
                    if self.kind is Langevin:
                        noise = torch.randn(parameter.shape, generator=self.maps[0].arrays[0].generator())
                        parameter.add_(noise, alpha=math.sqrt(2 * rate * temperature))
        return loss

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"algorithm": self.kind.name, "on_the_chip": self.algorithms.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("algorithm") != self.kind.name:
            raise InputError(f"the state is of the algorithm {state_dict.get('algorithm')!r}, not {self.kind.name!r}")
        self.algorithms.load_state_dict(state_dict["on_the_chip"])
        super().load_state_dict({name: state_dict[name] for name in ("state", "param_groups")})


def _update(pulsed: PulsedMap, algorithms: Sequence[Algorithm], rate: float, temperature: float) -> None:
    digital = pulsed.weight.grad  # as from a penalty on the weights
    if not (reads := pulsed.take_reads()) and digital is None:
        return
    groups, inputs, outputs = pulsed.weight.shape
    reads = reads or [(torch.zeros(0, groups * inputs), torch.zeros(0, groups * outputs))]
    x, d = reads[0] if len(reads) == 1 else map(torch.cat, zip(*reads, strict=True))
    by_group = [(x, d)] if groups == 1 else [*zip(x.chunk(groups, dim=1), d.chunk(groups, dim=1), strict=True)]
    for k, (array, algorithm) in enumerate(zip(pulsed.arrays, algorithms, strict=True)):
        gradient = Gradient(*by_group[k], None if digital is None else digital[k].float())
        algorithm.update(array, gradient, rate, temperature)
    pulsed.show_the_weights()
