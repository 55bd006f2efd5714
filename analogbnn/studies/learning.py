"""What accuracy does a device train to? Several algorithms on the chip beside floating point, and what limits them."""

import copy
import itertools
import json
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

import devices
from analogbnn.cache import cache_folder, file_key
from analogbnn.deployment.pulsed_map import to_pulsed
from analogbnn.digests import digest
from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Data, Examples, first_example
from analogbnn.nn.loaders import as_data
from analogbnn.nn.network import find
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.progress import Progress, silent
from analogbnn.serialising import plain, versions
from analogbnn.studies.study import DeviceLike, hardware_from
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.regression import SharedNoise
from analogbnn.tasks.scoring import measure, scores_of
from analogbnn.tasks.task import Task
from analogbnn.training.on_chip.algorithm import Algorithm
from analogbnn.training.on_chip.optimiser import ALGORITHMS, PulsedSGD, algorithm_named
from analogbnn.training.on_chip.what_limits import without_each_flaw
from crossbar import Hardware
from crossbar.pulsed.pulsed_array import PulsedArray
from crossbar.read_cost import on_the_host, read_cost, total
from crossbar.streams import derive
from crossbar.usage import footprint
from devices import Device
from devices.errors import InputError
from devices.files import write_whole

FLOAT = "floating point"
USUAL = tuple(name for name in ALGORITHMS if name != "langevin")
_FIRST_RATE, _FACTOR, _MOST_RATES = 0.1, 3.0, 6
_OF_A_RUN, _POINTS, _MOST_CHECKED = 0.25, 8, 1000  # a rate's trial; a curve's points, and the examples for each
_USUAL_SAMPLES = 60_000


@dataclass(frozen=True)
class Run:
    """`curve` holds the score on held-out examples at even stages, from the start on. `score` is the test set's at the
    end. `pulses` are for each weight, and `energy` is that of the arrays and the algorithm, in joules."""

    curve: list[float]
    score: float
    loss: float
    pulses: float
    energy: float


@dataclass(frozen=True)
class Trainer:
    model: nn.Module
    task: Task
    train: Examples
    held_out: Data
    test: Data
    batch_size: int
    identity: str | None

    def run(
        self,
        algorithm: str,
        setup: tuple[Device, Hardware],
        rate: float,
        samples: int,
        seed: int,
        is_trial: bool = False,
    ) -> tuple[Run, nn.Module]:
        """The rate falls to 0 along a cosine. A finished run is kept in the cache, so that a killed command goes on."""
        network = copy.deepcopy(self.model) if algorithm == FLOAT else to_pulsed(self.model, *setup, seed)
        settings = [
            algorithm,
            *(each.model_dump_json() for each in setup),
            rate,
            samples,
            seed,
            is_trial,
            self.batch_size,
        ]
        path = self.identity and cache_folder() / "learning" / f"{file_key(f'{self.identity} {settings}')}.safetensors"
        if path and (found := _kept(path, network)):
            return found, network.eval()
        is_float = algorithm == FLOAT
        optimiser = torch.optim.SGD(network.parameters(), rate) if is_float else PulsedSGD(network, rate, algorithm)
        steps = max(samples // self.batch_size, _POINTS)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        curve, uncounted = [], 0.0
        with forked_torch_generator(derive(seed, "learning")):
            for step, batch in zip(range(steps), self._batches(), strict=False):
                if not is_trial and step % math.ceil(steps / _POINTS) == 0:
                    before = _energy(network)
                    curve.append(self.scores(network, self.held_out)[self.score])
                    uncounted += _energy(network) - before
                optimiser.zero_grad()
                loss = self.task.loss(network.train(), batch, len(self.train)).mean()
                if not loss.isfinite():
                    return Run([], math.nan, math.inf, 0.0, 0.0), network
                loss.backward()
                optimiser.step()
                schedule.step()
        parts = nn.ModuleList([network, getattr(optimiser, "algorithms", nn.Identity())])
        weights = sum(array.shares.numel() for array in find(network, PulsedArray))
        pulses = sum(int(array.counts[1]) for array in find(parts, PulsedArray)) / max(weights, 1)
        energy, last = _energy(parts) - uncounted, self.scores(network, self.held_out)
        score = math.nan if is_trial else self.scores(network, self.test)[self.score]
        found = Run([*curve, last[self.score]], score, last["nll"], pulses, energy)
        if path:
            state = {name: each.clone().contiguous() for name, each in network.state_dict().items()}
            write_whole({path: safetensors.torch.save(state, {"run": json.dumps(asdict(found))})})
        return found, network.eval()

    @cached_property
    def score(self) -> str:
        scores = self.scores(self.model, self.held_out)
        return next(name for name in ("accuracy", "mae", "perplexity", "nll") if name in scores)

    def scores(self, network: nn.Module, data: Data) -> dict[str, float]:
        """Of one noisy read."""
        return scores_of(self.task, measure(network, self.task, data, 0, 1))

    def best_rate(self, algorithm: str, setup: tuple[Device, Hardware], samples: int, seed: int) -> dict[float, float]:
        """The held-out loss of short runs, by their rate. It walks by factors of 3, until the best has a worse one on
        either side."""
        losses: dict[int, float] = {}
        while len(losses) < _MOST_RATES:
            best = min(losses, key=lambda power: (losses[power], power), default=0)
            if (power := next((each for each in (best, best - 1, best + 1) if each not in losses), None)) is None:
                break
            rate = _FIRST_RATE * _FACTOR**power
            try:
                loss = self.run(algorithm, setup, rate, round(_OF_A_RUN * samples), seed, is_trial=True)[0].loss
            except InputError as error:
                if "NaN or infinite" not in str(error):
                    raise
                loss = math.inf
            losses[power] = loss if math.isfinite(loss) else math.inf
        return {_FIRST_RATE * _FACTOR**power: loss for power, loss in sorted(losses.items())}

    def _batches(self) -> Iterator[Examples]:
        while True:
            yield from (self.train[rows] for rows in torch.randperm(len(self.train)).split(self.batch_size))


@dataclass(frozen=True, repr=False, eq=False)
class Learning:
    """`runs` go by algorithm, with one for each seed, and `networks` holds each one's first. `limits` holds runs of the
    algorithm `limited` with one flaw switched off, by that flaw. `searches` has each rate's held-out loss."""

    name: str
    device: Device
    hardware: Hardware
    score: str
    samples: int
    runs: dict[str, list[Run]]
    searches: dict[str, dict[float, float]]
    limited: str
    limits: dict[str, list[Run]]
    networks: dict[str, nn.Module]
    seconds: float
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def sign(self) -> int:
        """1 if a higher score is better."""
        return 1 if self.score == "accuracy" else -1

    @property
    def best(self) -> str:
        """The algorithm of the least held-out loss."""
        return min(
            (name for name in self.runs if name != FLOAT), key=lambda name: sum(run.loss for run in self.runs[name])
        )

    @property
    def rates(self) -> dict[str, float]:
        return {name: min(losses, key=losses.__getitem__) for name, losses in self.searches.items()}

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each algorithm, with its means over the seeds."""
        means = {
            name: {self.score: mean_of(runs, "score"), "rate": self.rates[name]}
            | {figure: mean_of(runs, figure) for figure in ("pulses", "energy")}
            for name, runs in self.runs.items()
        }
        return pd.DataFrame(means).T.rename_axis("algorithm")

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        rows = self.scores.to_dict("index")
        summary = {
            "format": "analogbnn-learn-summary",
            "version": 1,
            "model": self.name,
            "score": self.score,
            "samples": self.samples,
            "best": self.best,
            "algorithms": {
                name: {**row, "runs": self.runs[name], "search": [*self.searches[name].items()]}
                for name, row in rows.items()
            },
            "limited": self.limited,
            "limits": {flaw: {self.score: mean_of(runs, "score"), "runs": runs} for flaw, runs in self.limits.items()},
            "device": self.device.model_dump(mode="json"),
            "hardware": self.hardware.model_dump(),
            "versions": versions("torch", "numba"),
            "seconds": self.seconds,
        }
        return plain(summary)

    def __repr__(self) -> str:
        return f"{self.name} on {self.device.name}\n\n{self.scores.to_string(float_format='{:.4g}'.format)}"


def mean_of(runs: Sequence[Run], figure: str) -> float:
    return float(np.mean([getattr(run, figure) for run in runs]))


def learn(
    model: nn.Module,
    x: Inputs,
    y: object = None,
    device: DeviceLike = "enode",
    hardware: Hardware | str | PathLike[str] | None = None,
    *,
    test: Any = None,
    task: Task | str | None = None,
    algorithms: Sequence[str] = USUAL,
    epochs: float | None = None,
    batch_size: int = 10,
    seeds: int = 3,
    limits: bool = True,
    seed: int = 0,
    progress: Progress | None = None,
) -> Learning:
    """Train an ordinary model on arrays of `device` by each algorithm, and in floating point, from its own weights.

    `test` is (inputs, targets), by default a fifth of (x, y). Up to a tenth of the rest is held out, to choose each
    algorithm's learning rate. By default a run sees 60,000 examples, or at most 20 `epochs`. With `limits`, the first
    algorithm is also run with each of the device's flaws switched off. The result has the frame `scores`, the dict
    `summary`, and the trained `networks`.
    """
    start, advance = time.monotonic(), progress or silent
    circuit = hardware_from(hardware, ideal=False)
    assert circuit is not None
    setup = devices.load(device), circuit
    names = [
        *dict.fromkeys(
            algorithm_named(name).name for name in ([algorithms] if isinstance(algorithms, str) else algorithms)
        )
    ]
    if not names or "langevin" in names:
        raise InputError(f"`algorithms` takes some of {', '.join(USUAL)}; langevin samples, in a loop of your own")
    if min(batch_size, seeds) < 1 or seed < 0 or not 0 < (1 if epochs is None else epochs) < math.inf:
        raise InputError("`epochs`, `batch_size` and `seeds` must be above 0, and `seed` not negative")
    to_pulsed(model, *setup)  # so that it is refused, or warns, now and once
    trainer = _trainer(model, as_data(model, x, y), test, task, batch_size, seed)
    samples = round(epochs * len(trainer.train)) if epochs else min(_USUAL_SAMPLES, 20 * len(trainer.train))
    flaws = without_each_flaw(*setup) if limits else {}
    jobs, done = (len(names) + 1) * (seeds + 1) + len(flaws) * seeds, itertools.count()

    def over_the_seeds(
        label: str, algorithm: str, own: tuple[Device, Hardware], rate: float
    ) -> list[tuple[Run, nn.Module]]:
        found = []
        for number in range(seeds):
            advance(f"Training {label}", next(done), jobs)
            found.append(trainer.run(algorithm, own, rate, samples, derive(seed, "run", number)))
        return found

    searches, rates, runs, networks = {}, {}, {}, {}
    with warnings.catch_warnings(action="ignore"):
        for name in (FLOAT, *names):
            advance(f"Choosing the rate of {name}", next(done), jobs)
            searches[name] = trainer.best_rate(name, setup, samples, derive(seed, "search"))
            rates[name] = min(searches[name], key=searches[name].__getitem__)
            found = over_the_seeds(f"by {name}", name, setup, rates[name])
            runs[name], networks[name] = [run for run, _ in found], found[0][1]
        without = {
            flaw: [run for run, _ in over_the_seeds(f"without {flaw}", names[0], own, rates[names[0]])]
            for flaw, own in flaws.items()
        }
    advance("Training", jobs, jobs)
    seconds = time.monotonic() - start
    return Learning(
        type(model).__name__, *setup, trainer.score, samples, runs, searches, names[0], without, networks, seconds
    )


def _trainer(model: nn.Module, data: Data, test: Any, task: Task | str | None, batch_size: int, seed: int) -> Trainer:
    if (found := task_for(model, data, task)) is None or first_example(data).targets is None:
        raise InputError("`learn` needs targets: pass `y`")
    if isinstance(found, SharedNoise):
        found = found.fitted(model, data)
    if len(data) < 20:
        raise InputError(f"`learn` needs 20 examples or more, and there are {len(data)}")
    tested = 0 if test is not None else len(data) // 5
    held = min((len(data) - tested) // 10, _MOST_CHECKED)
    order = derive(seed, "split")
    parts = [*data.sample(len(data), order, skip=tested + held).parts()]
    if len(parts) > 1:
        raise InputError("`learn` takes its training examples as tensors, and not from a loader")
    given = test if isinstance(test, tuple | list) else (test,)
    test = data.sample(tested, order) if test is None else as_data(model, *given, name="test")
    held_out = data.sample(held, order, skip=tested)
    identity = digest(itertools.chain([model, found], parts, held_out.parts(), test.parts()))
    return Trainer(model, found, parts[0], held_out, test, batch_size, identity)


def _kept(path: Path, network: nn.Module) -> Run | None:
    """With the network as that run left it. None if there is none, or it is damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            found = Run(**json.loads(file.metadata()["run"]))
        state = safetensors.torch.load_file(path)
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError):
        return None
    network.load_state_dict(state)
    return found


def _energy(parts: nn.Module) -> float:
    """So far."""
    energy, arrays = 0.0, find(parts, PulsedArray)
    for array in arrays:
        _, pulses, *reads = array.counts.tolist()
        energy += pulses * array.spec.hardware.cost.pulse_energy
        for count, side in zip(reads, array.arrays, strict=True):
            energy += count * total(read_cost(footprint(side), array.spec.hardware).items).energy
    operations = sum(int(each.host_operations) for each in find(parts, Algorithm))  # type: ignore[type-abstract]
    return energy + (on_the_host(arrays[0].spec.hardware.cost, operations).energy if arrays else 0.0)
