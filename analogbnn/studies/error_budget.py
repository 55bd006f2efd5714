"""The error budget: ablations of each non-ideality and of each layer."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from torch import nn

from analogbnn.deployment.chip_layers import maps_by_label, with_one_layer_on_chip
from analogbnn.nn.network import find
from analogbnn.nn.randomness import draws_noise
from analogbnn.studies.effects import active_effects, without
from analogbnn.studies.rounds import ROUNDS, USUAL_SAMPLES
from analogbnn.studies.testbench import Testbench
from analogbnn.studies.verdicts import Comparison
from crossbar import Hardware
from crossbar.converters import Converter
from crossbar.readout import Readout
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
    active = active_effects(device, hardware)

    def judge(off: list[str], label: str) -> Comparison:
        return bench.rounds.judge(bench.program(*without(off, device, hardware), distil=False), label, USUAL_SAMPLES)[1]

    effects = [
        Ablation(
            name,
            judge([other for other in active if other != name], f"chip with {name} alone"),
            judge([name], f"chip without {name}"),
        )
        for name in active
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
    active, found = [name for name in active_effects(device, hardware) if name not in _SEEN_ELSEWHERE], {}
    settings = bench.sampling.replace(inputs=min(bench.sampling.inputs, _INPUTS_FOR_CAUSES), distil=False)
    settings = settings.replace(samples=min(settings.samples or ROUNDS[0], ROUNDS[0]))
    rough = Testbench(
        replace(bench.subject, calibration=bench.calibration.sample(_CALIBRATION_FOR_CAUSES, 0)),
        settings,
        bench.progress,
        hardware=hardware,
    )
    if bench.subject.is_large:
        found = _on_one_chip(bench, chip, active)
    for name in () if found else active:
        others = [other for other in active_effects(device, hardware) if other != name]
        alone = rough.program(*without(others, device, hardware))
        found[name] = rough.rounds.judge(alone, f"chip with {name} alone")[1].outputs.distance
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _on_one_chip(bench: Testbench, chip: nn.Module, active: list[str]) -> dict[str, float]:
    """Mapping a large network again for each would take too long. So its converters are bypassed: what is left is the
    cells', and a converter's is what it adds to that."""
    readouts = find(chip, Readout)
    converters: dict[str, list[Converter]] = {
        "DAC": [readout.dac for readout in readouts if not readout.hardware.bit_serial],
        "ADC": [readout.adc for readout in readouts],
    }

    def distance(kept: str | None) -> float:
        label = f"chip with its {kept} alone" if kept else "chip without converters"
        with ExitStack() as undo:
            for converter in (each for name in converters if name != kept for each in converters[name]):
                undo.enter_context(converter.bypassed())
            return bench.rounds.judge(chip, label, ROUNDS[0])[1].outputs.distance

    cells = distance(None)
    found = {name: distance(name) - cells for name in converters if name in active}
    unused = () if draws_noise(bench.network) else ("noise range and levels",)
    return found | {" + ".join(name for name in active if name not in (*converters, *unused)) or "noise shape": cells}
