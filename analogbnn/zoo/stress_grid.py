"""The stress test under one of the zoo's models, or over small networks that match a distribution."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import nn

from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.nn.examples import Examples
from analogbnn.nn.outputs import output_of
from analogbnn.progress import Progress, silent
from analogbnn.stats.divergences import FEWEST_POOLED, MARGIN, energy_distances
from analogbnn.stats.tally import Terms
from analogbnn.studies.grids.runner import Workers, check_any_finished, check_grid, run_points
from analogbnn.studies.grids.stress import StressTest, row_over_seeds, swap_shapes
from analogbnn.studies.grids.workers import Outcome
from analogbnn.tasks.likelihoods import distance_terms
from analogbnn.tasks.monte_carlo import check_size
from analogbnn.tasks.task import Draws, Statistics, Task
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.catalogue import content_of, find_model
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import check_run, trained_subject
from devices import Device, Shape
from devices.errors import InputError
from devices.settings import Settings

_DRAWS = 4
ACTIVATIONS = {"elu": nn.ELU, "relu": nn.ReLU}
_MOST_WEIGHTS = 20_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Matching(Task):
    """The output itself is the prediction. The loss, E|X - y| - E|X - X'| / 2, is half the energy distance to the
    targets' distribution, plus a constant."""

    predictive_measure = "energy distance"
    predictive_margin = MARGIN

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        outputs = output_of(network, batch.inputs.repeat_interleave(_DRAWS, dim=0))
        return _energy_score(outputs.view(len(batch), _DRAWS, -1), batch.targets)

    def draw(self, network: nn.Module, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"outputs": output_of(network, inputs)}

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        return distance_terms(energy_distances(reference["outputs"], other["outputs"]))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        return {"crps": _energy_score(torch.from_numpy(draws["outputs"]), torch.from_numpy(targets)).numpy()}

    def scores(self, statistics: Statistics) -> dict[str, float]:
        return {"crps": statistics["crps"].mean()}


def _energy_score(samples: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Unbiased, from (examples, samples, coordinates)."""
    count = samples.shape[1]
    within = (samples[:, :, None] - samples[:, None]).abs().sum((1, 2)) / max(count * (count - 1), 1)
    return ((samples - targets[:, None]).abs().mean(1) - within / 2).sum(1)


@lru_cache(maxsize=4)
def _problem(target: Shape) -> Problem:
    rng = np.random.RandomState(0)
    x = rng.uniform(-1, 1, (6144, 1))
    y = np.sin(2 * x) + (0.4 + 0.1 * x) * target.ppf(rng.uniform(1e-9, 1 - 1e-9, x.shape))
    examples = Examples(torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=torch.float32))
    return Problem(Matching(), Splits(train=examples[:4096], validation=examples[4096:5120], test=examples[5120:]))


def matching_model(width: int, depth: int, activation: str = "elu", target: Shape = Shape("gaussian")) -> Model:  # noqa: B008
    """`depth` hidden layers of `width` units, for y = sin(2x) + (0.4 + 0.1 x) e, with e from the `target` shape."""

    def build() -> nn.Module:
        network = perceptron((1, *[width] * depth, 1), ACTIVATIONS[activation])
        for layer in [*network][:-1:2]:  # or a narrow ReLU network may start with every unit dead
            nn.init.constant_(layer.get_parameter("bias"), 0.5)
        return network

    return Model(
        name=f"matching-{activation}",
        description=f"{depth} hidden layers of {width} {activation} units.",
        load=lambda given: _problem(target),
        build=build,
        training=Training(epochs=20, learning_rate=min(0.02, 1 / (width * depth)), kl_weight=0, epochs_a_check=20),
        initial_std=0.3 / (width * (depth + 1)) ** 0.5,
        prior_std=1.0,
    )


class DefaultGrid(NamedTuple):
    shapes: tuple[str, ...]
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    seeds: int


# The Gaussian is the control.
USUAL_GRID = DefaultGrid(
    ("gaussian", "mtj", "ecram", "bimodal:6", "lognormal:1", "student-t:4"), (1, 4, 16, 64), depths=(1, 4), seeds=5
)
FULL_GRID = DefaultGrid(("gaussian", "lognormal:1", "student-t:4"), (16, 32, 64, 128), depths=(1, 16), seeds=20)


class Networks(Settings):
    """The networks, and how they are sampled. With a `model`, its own take the place of the small ones."""

    model: str | None = None
    data: Path | None = None
    activation: Literal["elu", "relu"] = "elu"
    target: Shape = Shape("gaussian")
    epochs: int | None = Field(default=None, ge=1)
    inputs: int = Field(default=100, ge=2)
    samples: int | None = Field(default=None, ge=2)


class Stress(Settings):
    networks: Networks
    devices: tuple[Device, ...] = Field(min_length=1)
    widths: tuple[Annotated[int, Field(ge=1, le=4096)], ...]
    depths: tuple[Annotated[int, Field(ge=1, le=64)], ...]
    seeds: int = Field(ge=1)
    seed: int = 0

    @model_validator(mode="after")
    def _small(self) -> Self:
        if (weights := max(self.widths) ** 2 * (max(self.depths) - 1)) > _MOST_WEIGHTS:
            raise InputError(f"the largest network has {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}")
        return self


class StressCase(Settings):
    """`content` stands for a model's data and code, so that no stored point outlives them."""

    networks: Networks
    content: str
    devices: tuple[Device, ...]
    width: int | None
    depth: int | None
    seed: int


def run_stress(settings: Stress, folder: Path, workers: Workers, progress: Progress = silent) -> StressTest:
    networks = settings.networks
    names = [device.name for device in settings.devices]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two of the shapes are both called {twice[0]!r}")
    sizes: list = [*itertools.product(sorted({*settings.depths}), sorted({*settings.widths}))]
    if networks.model:
        sizes = [(None, None)]
    check_grid(len(sizes) * settings.seeds * len(names))
    check_size(networks.inputs, networks.samples or 2)
    seeds = range(settings.seed, settings.seed + settings.seeds)
    # A small network is quick to sample, and a point takes all its shapes. A model's shapes are shared out.
    batches = [settings.devices]
    content = ""
    if networks.model:
        for seed in seeds:  # trained here, with every thread and a progress bar
            _subject(networks, None, None, seed, progress)
        batches = [(device,) for device in settings.devices]
        content = content_of(networks.model, Options(data=networks.data))
    points = [
        StressCase(networks=networks, content=content, devices=batch, width=width, depth=depth, seed=seed)
        for (depth, width), seed, batch in itertools.product(sizes, seeds, batches)
    ]
    outcomes = run_points(_at_point, points, folder, workers, progress)
    found = defaultdict(list)
    check_any_finished(outcomes)
    for point, outcome in zip(points, outcomes, strict=True):
        for name, figures in outcome.get("result", {}).items():
            found[name, point.depth, point.width].append(figures)
    keys = [(name, depth, width) for name in names for depth, width in sizes]
    return StressTest(
        settings=settings.model_dump(mode="json"),
        cards=settings.devices,
        rows=[row_over_seeds(*key, found[key]) for key in keys if found[key]],
        failures=[_failure(*each) for each in zip(points, outcomes, strict=True) if "error" in each[1]],
        warnings=sorted({text for outcome in outcomes for text in outcome["warnings"]}),
    )


def _at_point(point: StressCase) -> dict[str, dict[str, Any]]:
    networks = point.networks
    subject = _subject(networks, point.width, point.depth, point.seed)
    # The small networks are cheap, and twice the pool halves the variance of their tails.
    pooled = FEWEST_POOLED if networks.model else 2 * FEWEST_POOLED
    return swap_shapes(subject, point.devices, networks.inputs, networks.samples, pooled, point.seed)


def _subject(
    networks: Networks, width: int | None, depth: int | None, seed: int, progress: Progress = silent
) -> Subject:
    if networks.model:
        model = find_model(networks.model, Options(data=networks.data))
    else:
        model = matching_model(width or 1, depth or 1, networks.activation, networks.target)
    settings = model.training.replace(seed=seed, epochs=networks.epochs or model.training.epochs)
    problem = model.load(networks.data)
    check_run(model, problem, Sampling(samples=networks.samples, inputs=networks.inputs))
    return trained_subject(model, problem, settings, progress)


def _failure(point: StressCase, outcome: Outcome) -> str:
    which = point.devices[0].name if point.networks.model else f"width {point.width}, depth {point.depth}"
    return f"{which}, seed {point.seed}: {outcome['error']}"
