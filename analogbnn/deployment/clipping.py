"""How much a chip's converters clip over a whole run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from torch import nn

from analogbnn.deployment.chip_layers import arrays_by_label, hardware_of
from crossbar.readout import CLIPPING_ADVICE, is_much_clipping

_MOST_NAMED = 3

Clipping = dict[str, tuple[int, int]]  # by converter: the conversions that clipped, and all of them


def clipping_so_far(network: nn.Module) -> Clipping:
    arrays = arrays_by_label(network) if hardware_of(network) else {}
    return {
        f"the {kind} of {label}": (converter.clipped, converter.conversions)
        for label, array in arrays.items()
        for kind, converter in (("DAC", array.program.dac), ("ADC", array.program.adc))
    }


@contextmanager
def counting_clipped(network: nn.Module) -> Iterator[Clipping]:
    """What it gives is filled when the block ends."""
    before = clipping_so_far(network)
    within: Clipping = {}
    yield within
    for name, (clipped, conversions) in clipping_so_far(network).items():
        within[name] = clipped - before[name][0], conversions - before[name][1]


def about_clipping(clipping: Mapping[str, tuple[int, int]]) -> str | None:
    much = [
        (clipped / total, name, total)
        for name, (clipped, total) in clipping.items()
        if is_much_clipping(clipped, total)
    ]
    if not much:
        return None
    named = [f"{share:.0%} of {total:,} in {name}" for share, name, total in sorted(much, reverse=True)[:_MOST_NAMED]]
    others = f", and many in {len(much) - _MOST_NAMED} more converters" if len(much) > _MOST_NAMED else ""
    return f"Many conversions clip: {', '.join(named)}{others}. The likely cause is that {CLIPPING_ADVICE}."
