"""From what a user passes as x and y, such as a DataLoader, to examples."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from analogbnn.nn.batches import as_inputs, count, tensors_in
from analogbnn.nn.examples import Data, Examples, Stream, fingerprint
from analogbnn.nn.network import find
from analogbnn.nn.outputs import with_decoder_inputs
from analogbnn.nn.randomness import forked_torch_generator
from crossbar.streams import derive
from crossbar.torch_modes import at_least_single
from devices.errors import InputError

_TARGET_KEYS = ("labels", "label", "targets", "target")
_BATCH = 64  # of a Dataset that comes without a loader


def as_data(network: nn.Module, x: object, y: object = None, name: str = "x") -> Data:
    """A loader's batches may hold their own targets. `name` is the argument's."""
    find(network, nn.Module)
    if isinstance(x, Examples | Stream):
        return x
    if isinstance(x, Dataset):
        x = DataLoader(x, _BATCH)
    targets = None if y is None else _targets(y, network)
    if isinstance(x, Mapping) and "labels" in x:
        targets = _targets(x["labels"], network) if targets is None else targets
        x = {key: value for key, value in x.items() if key != "labels"}
    if not isinstance(x, DataLoader):
        return _examples(network, as_inputs(x, network, name), targets, name)
    if targets is not None and not _keeps_the_order(x):
        raise InputError(
            f"y cannot be matched to {name}, a DataLoader that shuffles or reorders; let it yield (inputs, targets)"
        )
    stream = Stream(_Replay(x, network, targets, name))
    if next(stream.parts(), None) is None:
        raise InputError(f"{name} must hold at least one input, and the DataLoader gave none")
    return stream


def as_labelled(network: nn.Module, given: Any, name: str) -> Data:
    """From one argument: (x, y), or a loader of such pairs."""
    inputs, targets = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    return as_data(network, inputs, targets, name=name)


def _keeps_the_order(loader: DataLoader) -> bool:
    """Whether it gives its data set's examples from the first to the last, by whichever kind of sampler."""
    if isinstance(loader.dataset, IterableDataset) or (loader.num_workers > 1 and not loader.in_order):
        return False
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    for seed in range(2):
        with forked_torch_generator(seed):
            order = np.concatenate([np.empty(0), *(np.ravel(each) for each in sampler)])
        if not np.array_equal(order, np.arange(len(order))):
            return False
    return True


class _Replay:
    """Reads a loader under a seed, so that even one that shuffles gives every network the same batches."""

    def __init__(self, loader: DataLoader, network: nn.Module, targets: torch.Tensor | None, name: str) -> None:
        self.loader, self.network, self.targets, self.name = loader, network, targets, name
        self.seen: dict[int, list[tuple[int, str]]] = {}

    def __call__(self, seed: int) -> Iterator[Examples]:
        seen, start = [], 0
        for batch in self._batches(seed):
            inputs, targets = self._inputs_and_targets(batch)
            inputs = as_inputs(inputs, self.network, f"a batch of {self.name}")
            if self.targets is not None:
                targets = self.targets[start : start + count(inputs)]
            part = _examples(
                self.network, inputs, None if targets is None else _targets(targets, self.network), self.name
            )
            seen.append((len(part), fingerprint(Examples(part.targets))))
            start += len(part)
            yield part
        if self.targets is not None and start != len(self.targets):
            raise InputError(f"{self.name} has {start:,} inputs, and there are {len(self.targets):,} targets")
        if self.seen.setdefault(seed, seen) != seen:
            raise InputError(
                f"{self.name} gave other examples on a second pass; use a DataLoader that can be read again, and that "
                "shuffles with torch's generator or not at all"
            )

    def _batches(self, seed: int) -> Iterator[Any]:
        batches_of = self.loader.batch_sampler or self.loader.sampler
        owners = self.loader, getattr(batches_of, "sampler", None), batches_of
        own = next(filter(None, (getattr(each, "generator", None) for each in owners)), None) or torch.Generator()
        before = own.get_state()
        own.manual_seed(seed)
        try:
            with forked_torch_generator(seed):
                batches = iter(self.loader)
            for number in range(2**62):
                with forked_torch_generator(derive(seed, "batch", number)):
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch
        finally:
            own.set_state(before)

    def _inputs_and_targets(self, batch: Any) -> tuple[Any, Any]:
        """The last value is the target, unless the network's forward cannot do without it."""
        if isinstance(batch, Mapping):
            key = next((key for key in _TARGET_KEYS if key in batch), None)
            return {name: value for name, value in batch.items() if name != key}, batch.get(key)
        if not isinstance(batch, tuple | list):
            return batch, None
        *inputs, last = batch
        if not inputs or (len(inputs) == 1 and isinstance(inputs[0], tuple | list | Mapping)):
            return (inputs[0], last) if inputs else (last, None)
        parameters = inspect.signature(self.network.forward).parameters.values()
        positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        if len(batch) <= sum(each.default is each.empty for each in positional):
            return tuple(batch), None
        could_be_an_argument = len(batch) <= len(positional) and positional[len(inputs)].name != "output_size"
        if could_be_an_argument and getattr(last, "ndim", 0) > 1 and last[0].numel() > 1:
            raise InputError(
                f"the last value in a batch of {self.name} could be the targets or the network's argument "
                f"{positional[len(inputs)].name!r}; let the DataLoader yield ((arguments), targets), or a mapping"
            )
        return inputs[0] if len(inputs) == 1 else tuple(inputs), last


def _targets(given: object, network: nn.Module) -> torch.Tensor:
    targets = as_inputs(given, network, "y", least=torch.float32)
    if not isinstance(targets, torch.Tensor) or not targets.isfinite().all():
        raise InputError("y must be one tensor or array, with no NaN or infinite values")
    return at_least_single(targets.detach().cpu())


def _examples(network: nn.Module, inputs: Any, targets: torch.Tensor | None, name: str) -> Examples:
    if targets is not None and len(targets) != count(inputs):
        remedy = ""
        if tensors_in(inputs)[0].shape[1:2] == (len(targets),):
            remedy = f". If time comes first, pass {name}.transpose(0, 1), and wrap the model so that it turns it back"
        raise InputError(f"{name} has {count(inputs):,} inputs, and there are {len(targets):,} targets{remedy}")
    return Examples(*with_decoder_inputs(network, inputs, targets))
