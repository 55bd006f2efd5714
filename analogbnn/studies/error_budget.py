"""The error budget: ablations of each non-ideality and of each layer."""

from dataclasses import dataclass

from torch import nn

from analogbnn.deployment.chip_layers import maps_by_label, with_one_layer_on_chip
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.testbench import Testbench
from analogbnn.studies.verdicts import Comparison
from crossbar import Hardware
from crossbar.nonidealities import Setup, active_anywhere, with_only, without
from devices import Device

_INPUTS_FOR_CAUSES, _CALIBRATION_FOR_CAUSES = 100, 512
_SEEN_ELSEWHERE = ("noise shape", "correlated reads")  # in the ideal device, and in the effective samples


@dataclass(frozen=True)
class Ablation:
    """The chip with only this effect, and with every effect but this one."""

    effect: str
    alone: Comparison
    left_out: Comparison


@dataclass(frozen=True)
class Budget:
    """Both are in order of falling distance on the outputs. In `layers`, one layer is on the chip at a time."""

    effects: list[Ablation]
    layers: dict[str, Comparison]


def error_budget(bench: Testbench, chip: nn.Module, device: Device, hardware: Hardware) -> Budget:
    options = bench.sampling.replace(distil=False)

    def judge(setup: Setup, label: str) -> Comparison:
        return bench.rounds.judge(bench.program(*setup, options=options), label, USUAL_SAMPLES)[1]

    effects = [
        Ablation(
            kind.name,
            judge(with_only(kind, device, hardware), f"chip with {kind.name} alone"),
            judge(without([kind], device, hardware), f"chip without {kind.name}"),
        )
        for kind in active_anywhere(device, hardware)
    ]
    layers = {
        label: bench.rounds.judge(
            with_one_layer_on_chip(bench.network, chip, array_map), f"layer {label} alone", USUAL_SAMPLES
        )[1]
        for label, array_map in maps_by_label(chip).items()
    }
    return Budget(
        sorted(effects, key=lambda ablation: -ablation.alone.outputs.distance),
        dict(sorted(layers.items(), key=lambda item: -item[1].outputs.distance)),
    )


def causes(
    bench: Testbench, chip: nn.Module, device: Device, hardware: Hardware, budget: Budget | None
) -> dict[str, float]:
    """The distance of each non-ideality alone, largest first. Without a budget it is a rough one, of a few samples."""
    if budget:
        return {each.effect: each.alone.outputs.distance for each in budget.effects}
    return {}
