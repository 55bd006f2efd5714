"""Maximising the evidence lower bound."""

import copy
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from torch import nn

from analogbnn.deployment.defaults import prediction_samples
from analogbnn.nn.batches import beside
from analogbnn.nn.examples import Data, Examples, Stream
from analogbnn.nn.network import kl
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.progress import Progress, silent
from analogbnn.tasks.monte_carlo import is_stochastic
from analogbnn.tasks.scoring import measure, scores_of
from analogbnn.tasks.task import Task
from analogbnn.training.checkpoint import load_checkpoint, save_checkpoint
from analogbnn.training.muon import Muon
from analogbnn.training.splits import Splits
from crossbar.streams import derive
from devices.errors import InputError
from devices.settings import Settings

_WARM_UP = 0.03
_LARGEST_GRADIENT = 10.0


class Training(Settings):
    """The loss is mean NLL + kl_weight KL / (size of the training set), so a kl_weight of 1 is the true ELBO.

    The rate rises to `learning_rate`, then falls as a cosine. The KL's weight rises from 0 over the share `kl_warm_up`
    of the steps. The network is validated and saved every `epochs_a_check` epochs. With `mixed_precision`,
    deterministic layers train in bfloat16 on a processor that has instructions for it.
    """

    epochs: int = Field(ge=0, le=1_000_000)
    batch_size: int = Field(default=128, ge=1)
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(default=3e-3, gt=0)
    kl_weight: float = Field(default=1.0, ge=0)
    kl_warm_up: float = Field(default=0.0, ge=0, le=1)
    epochs_a_check: int = Field(default=1, ge=1)
    mixed_precision: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Validation:
    epoch: int
    loss: float
    validation: dict[str, float]


@dataclass(frozen=True)
class TrainingData:
    """`augment` and `lengths` are those of `Splits`. A stream keeps its own batches."""

    train: Data
    validation: Data
    augment: Callable[[torch.Tensor, torch.Generator], torch.Tensor] | None = None
    lengths: torch.Tensor | None = None


def maximise_elbo(
    network: nn.Module,
    task: Task,
    data: Splits | TrainingData,
    settings: Training,
    checkpoint: Path | None = None,
    progress: Progress = silent,
    origin: dict[str, str | None] | None = None,
) -> list[Validation]:
    """Train in place, and return the validation history.

    With a `checkpoint`, a run that was interrupted goes on from it and ends with the very same weights; a finished one
    is only loaded. It records the run's `origin`.
    """
    optimiser = _optimiser(network, settings)
    history = _resume(checkpoint, network, optimiser) if checkpoint and checkpoint.exists() else []
    for epoch in range(history[-1].epoch if history else 0, settings.epochs):
        with forked_torch_generator(derive(settings.seed, "torch", epoch)), torch.enable_grad():
            loss = _run_epoch(network, task, data, settings, optimiser, epoch, progress)
        if (epoch + 1) % settings.epochs_a_check and epoch + 1 < settings.epochs:
            continue
        history.append(Validation(epoch + 1, loss, _validate(network, task, data.validation, settings.seed)))
        if checkpoint:
            _save(checkpoint, network, optimiser if epoch + 1 < settings.epochs else None, history, origin)
    network.eval()
    return history or [Validation(0, math.nan, _validate(network, task, data.validation, settings.seed))]


def _optimiser(network: nn.Module, settings: Training) -> torch.optim.Optimizer:
    if settings.optimiser == "muon":
        return Muon(network, settings.learning_rate)
    return torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)


def _validate(network: nn.Module, task: Task, validation: Data, seed: int) -> dict[str, float]:
    task = task.fitted(network, validation)
    samples = prediction_samples(None, is_stochastic(network, task, validation))
    return scores_of(task, measure(network, task, validation, derive(seed, "validation"), samples))


def _batches(data: Splits | TrainingData, size: int, generator: torch.Generator) -> tuple[int, Iterable[Examples]]:
    """The number of an epoch's batches, and the batches."""
    train = data.train
    if isinstance(train, Stream):
        return len(train.sizes), train.parts(generator.initial_seed())
    order = torch.randperm(len(train), generator=generator)
    count = math.ceil(len(train) / size)
    if data.lengths is None:
        return count, (train[chosen] for chosen in order.tensor_split(count))
    by_length = order[data.lengths[order].argsort(stable=True)].tensor_split(count)
    return count, (train[by_length[k]] for k in torch.randperm(count, generator=generator))


def _run_epoch(
    network: nn.Module,
    task: Task,
    data: Splits | TrainingData,
    settings: Training,
    optimiser: torch.optim.Optimizer,
    epoch: int,
    progress: Progress,
) -> float:
    generator = torch.Generator().manual_seed(derive(settings.seed, "order", epoch))
    count, batches = _batches(data, settings.batch_size, generator)
    size = len(data.train)
    steps = count * settings.epochs
    total = 0.0
    network.train()
    for step, batch in enumerate(batches, start=epoch * count):
        inputs = data.augment(batch.inputs, generator) if data.augment else batch.inputs
        batch = Examples(*beside(network, (inputs, batch.targets)))
        with torch.autocast("cpu", torch.bfloat16) if settings.mixed_precision and _has_bfloat16() else nullcontext():
            loss = task.loss(network, batch, size).mean()
        if settings.kl_weight:
            warmth = min(1.0, (step + 1) / (settings.kl_warm_up * steps)) if settings.kl_warm_up else 1.0
            loss = loss + warmth * settings.kl_weight * kl(network) / size
        if not loss.isfinite():
            raise InputError(f"training diverged in epoch {epoch + 1}: the loss is {loss.item()}")
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT)
        rate = min(1.0, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.param_groups[0]["lr"] = settings.learning_rate * rate
        optimiser.step()
        torch.clear_autocast_cache()  # or a deterministic layer would go on with its first weights
        total += loss.item() * len(batch) / size
        progress("Training", step + 1, steps)
    return total


def _has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower. Older releases of torch do not say."""
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _save(
    path: Path, network: nn.Module, optimiser: torch.optim.Optimizer | None, history: list[Validation], origin: object
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items() if optimiser else ():
        tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
    save_checkpoint(path, tensors, {"history": [asdict(check) for check in history], "origin": origin})


def _resume(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> list[Validation]:
    tensors, record = load_checkpoint(path)
    weights: dict[str, torch.Tensor] = {}
    state: dict[str, Any] = copy.deepcopy(optimiser.state_dict())
    for key, value in tensors.items():
        part, _, name = key.partition("/")
        if part == "network":
            weights[name] = value
        else:
            index, _, name = name.partition("/")
            state["state"].setdefault(int(index), {})[name] = value
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"{path}: it holds another network; delete it to train again") from None
    optimiser.load_state_dict(state)
    return [Validation(**check) for check in record["history"]]
