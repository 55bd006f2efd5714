"""What a network's size costs: parameters, the PAC-Bayes bound, and for factors the chip of full rank."""

import warnings
from dataclasses import dataclass, replace

from torch import nn

from analogbnn.analyses.analysis import Analysis, Outcome, StudyContext
from analogbnn.analyses.shape_risk import worst_of_each_layer
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.cost import Cost
from analogbnn.display.content import Panel, Table
from analogbnn.display.cost_panel import ENERGY_NOTE, show_cost
from analogbnn.display.figures import show_distance
from analogbnn.display.prose import Prose
from analogbnn.display.spectra import kept_shares, spectrum_chart
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.held_weights import Held
from analogbnn.nn.latent import Latent
from analogbnn.nn.low_rank import LowRankLayer, posterior_of
from analogbnn.nn.network import find, swapped
from analogbnn.nn.posterior import Posterior
from analogbnn.tasks.monte_carlo import draw_by_runs
from analogbnn.training.pac_bayes import Bound, pac_bayes

RISK_EXAMPLES, _TOGETHER = 2000, 50
_COUNTS = {
    "cells": "cells",
    "tiles": "tiles",
    "dac_conversions": "DAC conversions",
    "adc_conversions": "ADC conversions",
}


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


def _run(study: StudyContext) -> Size:
    bench, placement = study.bench, study.outcome.placement
    device, hardware = study.setup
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


def shares_of_full_rank(size: Size, cost: Cost) -> dict[str, float]:
    if not (size.full_cost and size.full_parameters):
        return {}
    shares = {
        "parameters": size.parameters / size.full_parameters,
        "cells": cost.cells / size.full_cost.cells,
        "ADC conversions": cost.adc_conversions / size.full_cost.adc_conversions,
    }
    if cost.energy and size.full_cost.energy:
        shares["energy"] = cost.energy / size.full_cost.energy
    return shares


def _panels(size: Size, result: Outcome) -> list[Panel]:
    cost = result.analog.cost
    text = _TEMPLATE.text("panel", size, result)
    if not (full := size.full_cost) or not size.full_parameters:
        return [Panel("Size", text, folded=True)]
    figures = {"parameters": (size.parameters, size.full_parameters)}
    figures |= {label: (getattr(cost, name), getattr(full, name)) for name, label in _COUNTS.items()}
    saved: list[tuple] = [(label, ours, theirs, _saved(ours, theirs)) for label, (ours, theirs) in figures.items()]
    for label in ("energy", "latency", "area"):
        ours, theirs = getattr(cost, label), getattr(full, label)
        saved.append((label, show_cost(label, ours), show_cost(label, theirs), _saved(ours, theirs)))
    diagnosis = worst_of_each_layer(result)
    layers = [
        (
            name,
            each.rank,
            each.parameters,
            each.full_parameters,
            f"{kept_shares(each.energies)[each.rank - 1]:.0%}" if each.energies else "fresh start",
            *((d.effective_fan_in, show_distance(d.distance), d.at_risk or "no") if d else [None] * 3),
        )
        for name, each in size.factors.items()
        for d in [diagnosis.get(f"{name}.A")]
    ]
    header = (
        "layer",
        "rank",
        "parameters",
        "at full rank",
        "energy kept",
        "effective fan-in of A",
        "distance",
        "at risk",
    )
    spectra = {name: each.energies for name, each in size.factors.items() if each.energies}
    charts = [spectrum_chart(spectra, {name: each.rank for name, each in size.factors.items()})] if spectra else []
    tables = [Table(("for one prediction", "low rank", "full rank", "saved"), saved), Table(header, layers)]
    return [Panel("Size and rank", text, charts, tables)]


def _saved(ours: float | None, theirs: float | None) -> str | None:
    return f"{1 - ours / theirs:.0%}" if ours is not None and theirs else None


_TEMPLATE = Prose(
    """
% macro findings(size, result)
  % for name, share in (size | shares_of_full_rank(result.analog.cost)).items()
    {{ "Against the same layers at full rank, the factors take" if loop.first }}
    {{ share | percent }} of the {{ name }}{{ "." if loop.last else "," }}
  % endfor
% endmacro

% macro panel(size, result)
  The network has {{ size.parameters | show }} parameters.
  % set bound = size.bound
  % if bound
    The PAC-Bayes bound on the risk of one weight draw is
    {{ bound.bound | digits(3) }}{{ ", which is vacuous" if bound.vacuous }}. The risk is
    {{ result.task.bounded_measure }}, and is {{ bound.empirical_risk | digits(3) }} on
    {{ [RISK_EXAMPLES, bound.examples] | min | show }} of the {{ bound.examples | show }} training examples. The KL is
    {{ bound.kl | format(",.0f") }} nats. The bound takes the examples to be independent, and leaves out the biases.
  % endif
  % if size.full_cost
    Each factorised layer is two arrays, B and then A, with an ADC and a DAC between them. A sums only as many terms as
    the rank, so the device's shape shows there first. A negative saving is a cost. {{ ENERGY_NOTE }}
  % endif
% endmacro
""",
    shares_of_full_rank,
    RISK_EXAMPLES=RISK_EXAMPLES,
    ENERGY_NOTE=ENERGY_NOTE,
)

SIZE = Analysis("size", _run, panels=_panels, template=_TEMPLATE)
