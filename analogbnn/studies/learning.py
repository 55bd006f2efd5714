"""What accuracy does a device train to? Several algorithms on the chip beside floating point, and what limits them."""

import math
import pickle
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

import devices
from analogbnn.deployment.pulsed_map import to_pulsed
from analogbnn.nn.batches import Inputs
from analogbnn.nn.loaders import as_data
from analogbnn.progress import Progress, silent
from analogbnn.serialising import plain, versions
from analogbnn.studies.grids.runner import Workers, run_points
from analogbnn.studies.study import DeviceLike, hardware_from
from analogbnn.tasks.task import Task
from analogbnn.training.on_chip.optimiser import ALGORITHMS, algorithm_named
from analogbnn.training.on_chip.runs import FLOAT, Run, Trainer, trainer_for, without_each_flaw
from crossbar import Hardware
from crossbar.streams import derive
from devices import Device
from devices.errors import InputError
from devices.settings import Settings

USUAL = tuple(name for name in ALGORITHMS if name != "langevin")
_USUAL_SAMPLES = 60_000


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
    workers: int | None = 1,
    progress: Progress | None = None,
) -> Learning:
    """Train an ordinary model on arrays of `device` by each algorithm, and in floating point, from its own weights.

    `test` is (inputs, targets), by default a fifth of (x, y). Up to a tenth of the rest is held out, to choose each
    algorithm's learning rate. By default a run sees 60,000 examples, or at most 20 `epochs`. With `limits`, the first
    algorithm is also run with each of the device's flaws switched off. `workers` are as for `sweep`. The result has
    the frame `scores`, the dict `summary`, and the trained `networks`.
    """
    start, advance, pool = time.monotonic(), progress or silent, Workers(workers=workers)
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
    trainer = trainer_for(model, as_data(model, x, y), test, task, batch_size, seed)
    samples = round(epochs * len(trainer.train)) if epochs else min(_USUAL_SAMPLES, 20 * len(trainer.train))
    jobs = {
        name: _Job(algorithm=name, setup=setup, samples=samples, seeds=seeds, seed=seed) for name in (FLOAT, *names)
    }
    flaws = without_each_flaw(*setup) if limits else {}
    jobs |= {f"without {flaw}": jobs[names[0]].replace(setup=own) for flaw, own in flaws.items()}
    if pool.processes > 1 and trainer.identity:  # they fill the cache, from which this process then takes each run
        run_points(partial(_elsewhere, pickle.dumps(trainer)), [*jobs.values()], None, pool, advance)
    searches, runs, networks = {}, {}, {}
    for number, (label, job) in enumerate(jobs.items()):
        advance("Training", number, len(jobs))
        searches[label], runs[label], networks[label] = job.done_by(trainer)
    advance("Training", len(jobs), len(jobs))
    return Learning(
        name=type(model).__name__,
        device=setup[0],
        hardware=circuit,
        score=trainer.score,
        samples=samples,
        runs={name: runs[name] for name in (FLOAT, *names)},
        searches={name: searches[name] for name in (FLOAT, *names)},
        limited=names[0],
        limits={flaw: runs[f"without {flaw}"] for flaw in flaws},
        networks={name: networks[name] for name in (FLOAT, *names)},
        seconds=time.monotonic() - start,
    )


class _Job(Settings):
    """One algorithm on one device. Each gets a rate of its own: one that suits a noisy device would hide all that a
    quiet one gains."""

    algorithm: str
    setup: tuple[Device, Hardware]
    samples: int
    seeds: int
    seed: int

    def done_by(self, trainer: Trainer) -> tuple[dict[float, float], list[Run], nn.Module]:
        """Each rate's loss, each seed's run, and the first one's network."""
        with warnings.catch_warnings(action="ignore"):
            losses = trainer.best_rate(self.algorithm, self.setup, self.samples, derive(self.seed, "search"))
            rate = min(losses, key=losses.__getitem__)
            seeds = (derive(self.seed, "run", number) for number in range(self.seeds))
            found = [trainer.run(self.algorithm, self.setup, rate, self.samples, seed) for seed in seeds]
        return losses, [run for run, _ in found], found[0][1]


def _elsewhere(trainer: bytes, job: _Job) -> None:
    """It comes as bytes, since torch would send tensors through shared memory, of which a container has little."""
    job.done_by(pickle.loads(trainer))
