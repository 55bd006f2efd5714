"""One run of training on the chip or in floating point, the search for its rate, and devices with a flaw less."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from analogbnn.cache import cache_folder, file_key
from analogbnn.deployment.pulsed_map import to_pulsed
from analogbnn.digests import digest
from analogbnn.nn.examples import Data, Examples, first_example
from analogbnn.nn.loaders import as_labelled
from analogbnn.nn.network import find
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.regression import SharedNoise
from analogbnn.tasks.scoring import measure, scores_of
from analogbnn.tasks.task import Task
from analogbnn.training.checkpoint import load_checkpoint, save_checkpoint
from analogbnn.training.on_chip.algorithms import Algorithm
from analogbnn.training.on_chip.optimiser import PulsedSGD
from crossbar import Hardware
from crossbar.pulsed.pulsed_array import PulsedArray
from crossbar.read_cost import on_the_host, read_cost, total
from crossbar.streams import derive
from crossbar.usage import footprint
from devices import Device
from devices.cards.pulses import PulseSteps
from devices.cards.sections import Curve
from devices.errors import InputError, NotFiniteError

FLOAT = "floating point"
_FIRST_RATE, _FACTOR, _MOST_RATES = 0.1, 3.0, 6
_OF_A_RUN, _POINTS, _MOST_CHECKED = 0.25, 8, 1000  # a rate's trial; a curve's points, and the examples for each
_FINER = 10  # times the states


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
            save_checkpoint(path, network.state_dict(), asdict(found))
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
            except NotFiniteError:
                loss = math.inf
            losses[power] = loss if math.isfinite(loss) else math.inf
        return {_FIRST_RATE * _FACTOR**power: loss for power, loss in sorted(losses.items())}

    def _batches(self) -> Iterator[Examples]:
        while True:
            yield from (self.train[rows] for rows in torch.randperm(len(self.train)).split(self.batch_size))


def trainer_for(
    model: nn.Module, data: Data, test: Any, task: Task | str | None, batch_size: int, seed: int
) -> Trainer:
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
    test = data.sample(tested, order) if test is None else as_labelled(model, test, "test")
    held_out = data.sample(held, order, skip=tested)
    identity = digest(itertools.chain([model, found], parts, held_out.parts(), test.parts()))
    return Trainer(model, found, parts[0], held_out, test, batch_size, identity)


def _kept(path: Path, network: nn.Module) -> Run | None:
    """With the network as that run left it. None if there is none, or it is damaged."""
    try:
        state, record = load_checkpoint(path)
    except (OSError, ValueError):
        return None
    network.load_state_dict(state)
    return Run(**record)


def _energy(parts: nn.Module) -> float:
    """So far, with the first writes of the cells and their references."""
    energy, arrays = 0.0, find(parts, PulsedArray)
    for array in arrays:
        _, pulses, *reads = array.counts.tolist()
        constants = array.spec.hardware.cost
        energy += 2 * array.shares.numel() * constants.write_energy + pulses * constants.pulse_energy
        for count, side in zip(reads, array.arrays, strict=True):
            energy += count * total(read_cost(footprint(side), array.spec.hardware).items).energy
    operations = sum(int(each.host_operations) for each in parts.modules() if isinstance(each, Algorithm))
    return energy + (on_the_host(arrays[0].spec.hardware.cost, operations).energy if arrays else 0.0)


def without_each_flaw(device: Device, hardware: Hardware) -> dict[str, tuple[Device, Hardware]]:
    """Those that it has."""
    pulses, reach = device.pulses, device.conductance
    assert pulses and pulses.up and pulses.down and reach
    up, down = pulses.up, pulses.down
    step = (reach.maximum - reach.minimum) / pulses.states(reach.minimum, reach.maximum)

    def with_steps(change: Callable[[PulseSteps, int], PulseSteps]) -> Device:
        return device.replace(pulses=pulses.replace(up=change(up, 1), down=change(down, -1)))

    cards = {
        "asymmetry": with_steps(lambda own, sign: own.replace(mean=Curve(conductance=(0.0,), values=(sign * step,)))),
        # The noise of crossing the range stays the same, so that this is no test of the noise.
        "few states": with_steps(
            lambda own, _: own.replace(mean=own.mean.times(1 / _FINER), std=own.std.times(_FINER**-0.5))
        ),
        "write noise": with_steps(lambda own, _: own.replace(std=own.std.times(0))),
        "spread": device.replace(pulses=pulses.replace(spread=None)) if pulses.spread else device,
    }
    found = {flaw: (card, hardware) for flaw, card in cards.items() if card != device}
    quiet = hardware.replace(output_noise=None, dac_bits=None, adc_bits=None)
    return found | ({"the circuit's noise": (device, quiet)} if quiet != hardware else {})
