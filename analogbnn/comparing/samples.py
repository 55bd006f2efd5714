"""A network's Monte Carlo samples, in bounded memory, and the tallies that the checks take of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import nn

from analogbnn.deployment.chip_layers import has_correlated_reads
from analogbnn.nn.examples import Data
from analogbnn.progress import Progress
from analogbnn.stats.tally import JACKKNIFE_GROUPS, Tally, Terms, jackknife_masks
from analogbnn.tasks.monte_carlo import Order, draw_blocks
from analogbnn.tasks.task import Draws, Task
from crossbar.streams import derive

KEPT_VALUES = 20_000_000
_INPUTS_AT_A_TIME = 250

Tallies = dict[str, dict[str, Tally]]  # by level, then by name


@dataclass
class Samples:
    """Iterating gives each block's draws. The first blocks are kept, up to `KEPT_VALUES` outputs, and the others are
    drawn again from their seeds whenever they are needed. `earlier` holds an earlier round's samples of all the inputs,
    which count among these."""

    network: nn.Module
    blocks: Data
    count: int
    task: Task | None
    seed: int
    label: str
    progress: Progress
    order: Order
    run_length: int = 1
    earlier: Draws | None = None
    _kept: list[Draws] = field(default_factory=list, init=False)
    _full: bool = field(default=False, init=False)
    _whole: bool = field(default=False, init=False)
    _apart: dict[int, "Samples"] = field(default_factory=dict, init=False)

    @property
    def by_runs(self) -> bool:
        return self.order is Order.RUNS

    def for_predictions(self, size: int) -> "Samples":
        """Samples that make several independent predictions, each of `size` in a row. These serve if they are enough,
        unless reads are correlated: a prediction's then follow each other on the chip."""
        fewest = JACKKNIFE_GROUPS if self.by_runs else 2
        run_length = size if has_correlated_reads(self.network) else 1
        if self.count >= fewest * size and run_length == 1:
            return self
        if size not in self._apart:
            count = max(fewest, self.count // size) * size
            seed = derive(self.seed, "predictions")
            label = f"predictions of the {self.label}"
            self._apart[size] = replace(self, count=count, seed=seed, label=label, run_length=run_length, earlier=None)
        return self._apart[size]

    def as_read(self) -> "Samples":
        """One after another, as the chip gives them."""
        return replace(self, order=Order.CONSECUTIVE, earlier=None) if has_correlated_reads(self.network) else self

    def __iter__(self) -> Iterator[Draws]:
        position = len(self._kept)
        yield from self._kept[:position]
        if self._whole:
            return
        earlier = self.earlier or {}
        fresh = self.count - (earlier["outputs"].shape[1] if earlier else 0)
        start = sum(len(block["outputs"]) for block in self._kept[:position])
        arguments = fresh, self.task, derive(self.seed, self.count) if earlier else self.seed, self.label, self.progress
        for block, new in draw_blocks(self.network, self.blocks, *arguments, self.order, position, self.run_length):
            own = slice(start, start := start + len(block))
            draws = new | {name: np.concatenate([old[own], new[name]], axis=1) for name, old in earlier.items()}
            if position == len(self._kept) and not self._full:
                self._keep(draws)
            position += 1
            yield draws
        self._whole = not self._full

    def whole(self) -> Draws | None:
        """The draws of all the inputs, if they are in memory."""
        return self.kept() if self._whole else None

    def kept(self) -> Draws:
        """The draws of the first inputs: of all, unless they are too many or their outputs differ in number."""
        if not (self._full or self._whole):
            for _ in self:
                if self._full:
                    break
        if len(self._kept) == 1:
            return self._kept[0]
        return {name: np.concatenate([block[name] for block in self._kept]) for name in self._kept[0]}

    def _keep(self, draws: Draws) -> None:
        outputs = [block["outputs"] for block in (*self._kept, draws)]
        fits = sum(each.size for each in outputs) <= KEPT_VALUES and outputs[0].shape[2] == outputs[-1].shape[2]
        if fits or not self._kept:
            self._kept.append(draws)
        else:
            self._full = True


class Source(NamedTuple):
    """Draws `by_runs` come from runs in which the inputs share their noise."""

    blocks: Iterable[Draws]
    by_runs: bool = False


def tallied(terms: Callable[..., dict[str, Terms]], *sources: Source) -> Tallies:
    """`terms` takes the draws of each source. What runs share is found by a jackknife over the runs."""
    tallies: Tallies = defaultdict(lambda: defaultdict(Tally))
    any_by_runs = any(source.by_runs for source in sources)
    for blocks in zip(*(source.blocks for source in sources), strict=True):
        for start in range(0, _shape(blocks[0])[0], _INPUTS_AT_A_TIME):
            inputs = slice(start, start + _INPUTS_AT_A_TIME)
            sides = [{name: values[inputs] for name, values in block.items()} for block in blocks]
            subsets = [terms(*each) for each in _jackknife(sides, sources)] if any_by_runs else []
            for level, whole in terms(*sides).items():
                for name, values in whole.items():
                    tallies[level][name].add(values, [each[level][name] for each in subsets] if any_by_runs else None)
    return tallies


def _shape(draws: Draws) -> tuple[int, ...]:
    return next(iter(draws.values())).shape


def _jackknife(sides: list[Draws], sources: Iterable[Source]) -> Iterable[tuple[Draws, ...]]:
    """The sides with each group left out in turn. One that is not by runs, and has too few for that, stays whole."""

    def subsets(draws: Draws, by_runs: bool) -> Iterable[Draws]:
        masks = jackknife_masks(_shape(draws)[1])
        if not masks and not by_runs:
            return [draws] * JACKKNIFE_GROUPS
        return ({name: values[:, mask] for name, values in draws.items()} for mask in masks)

    return zip(*(subsets(side, source.by_runs) for side, source in zip(sides, sources, strict=True)), strict=False)
