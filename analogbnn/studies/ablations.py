"""Ablations of each non-ideality and of each layer, which check the error budget by simulation."""

from dataclasses import dataclass

from torch import nn

from analogbnn.deployment.chip_layers import maps_by_label, with_one_layer_on_chip
from analogbnn.deployment.design import Design
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.testbench import Testbench
from analogbnn.studies.verdicts import Comparison
from crossbar.nonidealities import Setup, active_anywhere, with_only, without


@dataclass(frozen=True)
class Ablation:
    """The chip with only this effect, and with every effect but this one."""

    effect: str
    alone: Comparison
    left_out: Comparison


@dataclass(frozen=True)
class Ablations:
    """Both are in order of falling distance on the outputs. In `layers`, one layer is on the chip at a time."""

    effects: list[Ablation]
    layers: dict[str, Comparison]


def ablations(bench: Testbench, chip: nn.Module, design: Design, setup: Setup) -> Ablations:
    """Every chip has the recipes of the `design`."""
    options = bench.sampling.replace(distil=False)

    def judge(other: Setup, label: str) -> Comparison:
        return bench.rounds.judge(bench.program(*other, options=options, design=design), label, USUAL_SAMPLES)[1]

    effects = [
        Ablation(
            kind.name,
            judge(with_only(kind, *setup), f"chip with {kind.name} alone"),
            judge(without([kind], *setup), f"chip without {kind.name}"),
        )
        for kind in active_anywhere(*setup)
    ]
    layers = {
        label: bench.rounds.judge(
            with_one_layer_on_chip(bench.network, chip, array_map), f"layer {label} alone", USUAL_SAMPLES
        )[1]
        for label, array_map in maps_by_label(chip).items()
    }
    return Ablations(
        sorted(effects, key=lambda ablation: -ablation.alone.outputs.distance),
        dict(sorted(layers.items(), key=lambda item: -item[1].outputs.distance)),
    )
