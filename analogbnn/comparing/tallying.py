"""From three networks' draws, block by block, to the tallies behind the checks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from analogbnn.stats.tally import JACKKNIFE_GROUPS, Tally, Terms, jackknife_masks
from analogbnn.tasks.task import Draws

_INPUTS_AT_A_TIME = 250

Tallies = dict[str, dict[str, Tally]]  # by level, then by name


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
