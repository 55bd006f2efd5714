"""What a network's size costs: parameters, the PAC-Bayes bound, and for factors the chip of full rank."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import nn

from analogbnn.deployment.cost import Cost
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.held_weights import Held
from analogbnn.nn.latent import Latent
from analogbnn.nn.low_rank import LowRankLayer, posterior_of
from analogbnn.nn.network import find, swapped
from analogbnn.nn.posterior import Posterior
from analogbnn.studies.testbench import Testbench
from analogbnn.tasks.monte_carlo import draw_by_runs
from analogbnn.training.pac_bayes import Bound, pac_bayes
from crossbar import Hardware
from devices import Device

RISK_EXAMPLES, _TOGETHER = 2000, 50


@dataclass(frozen=True)
class Factors:
    """Of one layer. `energies` is empty after a fresh start."""

    rank: int
    parameters: int
    full_parameters: int
    energies: list[float]


@dataclass(frozen=True)
class Size:
    """Parameters count means, stds and all that is digital. The `full_` figures are for the same layers at full rank,
    with the factors' means and variances, on the same hardware. There is no cost if a layer is only half on arrays."""

    parameters: int
    bound: Bound | None
    factors: dict[str, Factors]
    full_parameters: int | None = None
    full_cost: Cost | None = None


def parameter_count(network: nn.Module) -> int:
    noise = {parameter for latent in find(network, Latent) for parameter in latent.parameters()}
    return sum(parameter.numel() for parameter in network.parameters() if parameter not in noise)


def measure_size(bench: Testbench, device: Device, hardware: Hardware, placement: Mapping[str, str]) -> Size:
    network = bench.network
    factors = {
        each.label: Factors(each.rank, parameter_count(each), parameter_count(each.merged()), each.energies)
        for each in find(network, LowRankLayer)
    }
    if not factors:
        return Size(parameter_count(network), _bound(bench), {})
    shared: dict[frozenset[Posterior], Posterior] = {}

    def merged(module: nn.Module, name: str) -> nn.Module | None:
        if not isinstance(module, LowRankLayer):
            return None
        layer = module.merged()
        layer.map.posterior = shared.setdefault(frozenset(find(module, Posterior)), posterior_of(layer))  # ties hold
        return layer

    full = swapped(copied(network, share_weights=True), merged)
    cost = None
    wholes = {f"{label}.{part}": label for label in factors for part in "AB"}
    if all(placement[f"{label}.A"] == placement[f"{label}.B"] for label in factors):
        analog = [wholes.get(label, label) for label, place in placement.items() if place == "analog"]
        with warnings.catch_warnings(action="ignore"):  # this chip is only counted
            options = bench.sampling.replace(
                analog=analog if bench.sampling.analog else None, distil=False, write_verify=False
            )
            of_full_rank = Testbench(replace(bench.subject, network=full), options, hardware=hardware)
            cost = of_full_rank.cost(of_full_rank.program(device, hardware.replace(layers={})))
    return Size(parameter_count(network), _bound(bench), factors, parameter_count(full), cost)


def _bound(bench: Testbench) -> Bound | None:
    """The empirical risk is that of a sample of the training set."""
    task = bench.task
    train = bench.subject.train
    seed = bench.seed("risk")
    if task is None or task.bounded_measure is None or train is None or len(train) < 8:
        return None
    if not find(bench.network, Posterior):
        return None
    examples = train.sample(RISK_EXAMPLES, seed)
    draws = draw_by_runs(Held(bench.network, _TOGETHER), examples.inputs, 1, task, seed)
    risk = float(task.bounded_loss(draws, examples.targets.numpy(), train.targets.numpy()).mean())
    return pac_bayes(bench.network, risk, len(train))
