"""Collecting the reads that layers get, in software and after the errors of the layers that are mapped already."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import nn

from analogbnn.deployment.calibration import calibration_batches, typical_vectors
from analogbnn.deployment.site import Unit
from analogbnn.nn.batches import Inputs, beside, call, count
from analogbnn.nn.examples import Data
from analogbnn.nn.layer import Layer
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find
from analogbnn.nn.randomness import sampling
from crossbar.mapping.reads import Reads
from crossbar.streams import derive

HELD_OUT_ONE_IN = 4
_FEWEST_BATCHES = 8
_VALUES_A_LAYER, _READS_A_ROW, _MOST_READS = 4_000_000, 4, 50_000
# One pass for each layer would take a large model hours. These bound the multiply-adds of all the passes, and the
# values that one pass collects.
_MOST_WORK, _MOST_VALUES = 6e12, 100_000_000


class _Collected(Exception):
    """Ends a forward once the layers that are wanted have had their reads."""


class Collector:
    """`shadow` is a copy of the `software` network, in which the mapped layers get the means that they will hold. Both
    draw the same noise, so their reads differ by the mapping's errors alone."""

    def __init__(self, software: nn.Module, shadow: nn.Module, units: list[Unit], typical: Data, seed: int) -> None:
        self.networks, self.typical, self.seed = (shadow, software), typical, seed
        self.twin = dict(zip(find(software, Layer), find(shadow, Layer), strict=True))
        for weight_map in (*find(software, MeanFieldMap), *find(shadow, MeanFieldMap)):
            weight_map.std_gain *= bool(weight_map.posterior.std.any())  # a deterministic layer then draws nothing
        self.calls: list[Unit] = []
        self.reads, self.widths = Counter[Unit](), dict[Unit, int]()

        def note(unit: Unit, weight_map: nn.Module, arguments: tuple) -> None:
            self.calls.append(unit)
            for vectors in typical_vectors(arguments[0], arguments[1], first):
                self.reads[unit] += vectors.shape[:-1].numel() * len(typical) // count(first)
                self.widths[unit] = vectors.shape[-1]

        first = next(self._batches())
        with sampling(software, seed), ExitStack() as hooks:
            for unit in units:
                for layer in unit.layers:
                    hooks.enter_context(layer.map.register_forward_pre_hook(partial(note, unit)))
            call(software, beside(software, first, copy=True))
        self.units = sorted(units, key=lambda unit: self.calls.index(unit) if unit in self.calls else len(self.calls))

    def stages(self) -> Iterator[list[Unit]]:
        """The units in the order of their first reads: one at a time, or in a large model a few that share a pass."""
        work = sum(self.reads[unit] * unit.first.size.numel() for unit in self.units if not unit.looks_up)
        size = max(1, round(len(self.units) * 2 * work / _MOST_WORK))
        stage: list[Unit] = []
        for unit in self.units:
            if len(stage) == size or (stage and sum(map(self._values, [*stage, unit])) > _MOST_VALUES):
                yield stage
                stage = []
            stage.append(unit)
        yield stage

    def collect(self, units: list[Unit]) -> dict[Unit, tuple[Reads, Reads]]:
        """Reads to fit to, and held-out reads of other examples. A unit that is never read is left out."""
        found: dict[Unit, tuple[list, list]] = defaultdict(lambda: ([], []))
        for number, batch in enumerate(self._batches() if units else ()):
            ours, theirs = (self._reads_of(network, units, batch, number) for network in self.networks)
            for unit, reads in ours.items():
                # A network that routes by its activations may give the two different reads.
                software = theirs[unit] if unit in theirs and theirs[unit].shape == reads.shape else reads
                found[unit][number % HELD_OUT_ONE_IN == 1].append((reads, software))
        parts = {unit: (fit or held_out, held_out or fit) for unit, (fit, held_out) in found.items()}
        return {unit: (_joined(fit), _joined(held_out)) for unit, (fit, held_out) in parts.items()}

    def _batches(self) -> Iterator[Inputs]:
        return calibration_batches(self.typical, max(1, len(self.typical) // _FEWEST_BATCHES))

    def _kept_share(self, unit: Unit) -> float:
        width = self.widths.get(unit, 1)
        enough = max(min(_VALUES_A_LAYER // width, _MOST_READS), _READS_A_ROW * width // unit.first.operation.groups)
        return min(1.0, enough / max(self.reads[unit], 1))

    def _values(self, unit: Unit) -> float:
        return 0 if unit.looks_up else self._kept_share(unit) * self.reads[unit] * self.widths.get(unit, 0)

    def _reads_of(self, network: nn.Module, units: list[Unit], batch: Inputs, number: int) -> dict[Unit, torch.Tensor]:
        reads, generator = defaultdict(list), torch.Generator().manual_seed(number)

        def keep(unit: Unit, weight_map: nn.Module, arguments: tuple) -> None:
            for vectors in typical_vectors(arguments[0], arguments[1], batch):
                rows = vectors.flatten(0, -2)
                chosen = torch.rand(len(rows), generator=generator) < self._kept_share(unit)
                reads[unit].append(rows[chosen.to(rows.device)].float().cpu())

        def stop(*_: object) -> None:
            raise _Collected

        last = max((place for place, unit in enumerate(self.calls) if unit in units), default=len(self.calls))
        later = {*self.calls[last + 1 :]} - {*self.calls[: last + 1]}
        with sampling(network, derive(self.seed, "calibration", number)), ExitStack() as hooks, suppress(_Collected):
            for unit in itertools.chain(units, later):
                for layer in unit.layers:
                    own = self.twin[layer] if network is self.networks[0] else layer
                    hooks.enter_context(
                        own.map.register_forward_pre_hook(stop if unit in later else partial(keep, unit))
                    )
            call(network, beside(network, batch, copy=True))
        return {unit: rows for unit, each in reads.items() if len(rows := torch.cat(each))}


def _joined(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Reads:
    return Reads(*(torch.cat(side) for side in zip(*pairs, strict=True)))
