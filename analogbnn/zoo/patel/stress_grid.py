"""The stress test over a grid of small networks, or under one of the zoo's models."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.progress import Progress, silent
from analogbnn.stats.tails import FEWEST_POOLED
from analogbnn.studies.grids.runner import Workers, check_any_finished, check_grid, run_points
from analogbnn.studies.grids.stress import StressTest, row_over_seeds, swap_shapes
from analogbnn.studies.grids.workers import Outcome
from analogbnn.tasks.monte_carlo import check_size
from analogbnn.zoo.catalogue import content_of, find_model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.patel.matching_model import matching_model
from analogbnn.zoo.trained_models import check_run, trained_subject
from devices import Device, Shape
from devices.errors import InputError
from devices.settings import Settings

_MOST_WEIGHTS = 20_000_000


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
