"""The cost model against published chips: python scripts/validate_cost.py

It prints the table of docs/validation.md, and needs $ANALOGBNN_DATA. The default model is not fitted to these chips.
Each preset has one constant that is fitted to its chip.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.cost import prediction_cost
from crossbar import Hardware
from crossbar.circuits import Constants
from crossbar.read_cost import OF_THE_TILES, Item, total


class Published(NamedTuple):
    """One read of one core. A multiply-add is two operations."""

    name: str
    node: float
    volts: float
    rows: int
    columns: int
    input_bits: int
    output_bits: int
    tops_per_watt: float
    card: str = "rram-4k"
    read_time: float | None = None


# Wan et al., Nature 2022: TOPS/W by input and output bits, and a core's area. Le Gallo et al., Nature Electronics 2023.
_NEURRAM = {(1, 3): 43.1, (2, 4): 40.3, (4, 6): 16.0, (6, 8): 8.3, (8, 10): 6.4}
NEURRAM = [Published(f"NeuRRAM, {x}/{y} bits", 130, 1.8, 128, 256, x, y, tops) for (x, y), tops in _NEURRAM.items()]
HERMES = [
    Published("HERMES, one phase", 14, 0.8, 256, 256, 8, 8, 9.76, "hermes-pcm", 133e-9),
    Published("HERMES, four phases", 14, 0.8, 256, 256, 8, 8, 2.48, "hermes-pcm", 512e-9),
]
# Ambrogio et al., Nature 2023. Its figure is the whole chip's; its supply is taken to be that of HERMES.
SPEECH = Published("IBM's speech chip", 14, 0.8, 512, 512, 8, 8, 12.4, "pcm")
PRESETS = {"neurram": NEURRAM[2], "hermes": HERMES[1]}
WHOLE_TILE = 128  # rows that are read at once. Chips that read a few have sense amplifiers in place of ADCs
_NEURRAM_CORE_MM2 = 1.16


def surveyed(data: Path) -> Iterator[Published]:
    """The non-volatile rows of the UIUC benchmarking table, whose operations are of one bit by one bit."""
    table = pd.read_csv(data / "chips" / "imc-benchmarks.csv")
    for _, row in table[table["Architecture"] == "eNVM"].iterrows():
        node, volts, x, w, y, rows, one_bit_macs, tops = row[
            ["Tech (nm)", "Supply V(V)", "B_x", "B_w", "B_ADC", "R_C", "B_core", "TOPS/W"]
        ].astype(float)
        volts, columns = Constants().supply_voltage if math.isnan(volts) else volts, round(one_bit_macs / x / w / rows)
        yield Published(f"row {row['Index']}", node, volts, int(rows), columns, int(x), int(y), tops / x / w)


def default_hardware(chip: Published) -> Hardware:
    """One tile. One-bit inputs need only a switch."""
    bits = {"dac_bits": max(chip.input_bits, 2), "adc_bits": max(chip.output_bits, 2)}
    cost = Constants(node=chip.node, supply_voltage=chip.volts)
    cost = cost.replace(read_time=chip.read_time) if chip.read_time else cost
    return Hardware(rows=None, columns=None, bit_serial=chip.input_bits == 1, cost=cost).replace(**bits)


def modelled(chip: Published, hardware: Hardware | None = None) -> Item:
    """One read of Gaussian weights that fill one core. The published figures leave out the host and the buffers."""
    torch.manual_seed(0)
    layer, x = nn.Linear(chip.rows, chip.columns, bias=False), torch.rand(8, chip.rows)
    nn.init.normal_(layer.weight)
    deployed = analogbnn.deploy(layer, devices.load(chip.card), hardware or default_hardware(chip), x)
    items = prediction_cost(deployed, x[:1], 1).items
    return total({name: items[name] for name in OF_THE_TILES if name != "gains"})


def tops_per_watt(chip: Published, hardware: Hardware | None = None) -> float:
    return 2 * chip.rows * chip.columns / modelled(chip, hardware).energy / 1e12


def energy_ratios(chips: list[Published]) -> np.ndarray:
    """Measured over modelled energy."""
    return np.array([tops_per_watt(chip) / chip.tops_per_watt for chip in chips])


def groups(data: Path) -> dict[str, list[Published]]:
    survey = [*surveyed(data)]
    return {
        "survey, whole tiles": [chip for chip in survey if chip.rows >= WHOLE_TILE],
        "survey, fewer rows": [chip for chip in survey if chip.rows < WHOLE_TILE],
    }


def table(data: Path) -> Iterator[str]:
    yield "| Measured over modelled energy | Figures | Median | Least | Most | Within 3x |\n|---|---|---|---|---|---|"
    for name, chips in groups(data).items():
        ratios = energy_ratios(chips)
        figures = " | ".join(f"{each:.2g}" for each in (np.median(ratios), ratios.min(), ratios.max()))
        yield f"| {name} | {len(ratios)} | {figures} | {(np.abs(np.log(ratios)) < np.log(3)).sum()} |"
    yield "\n| TOPS/W | Measured | Predicted |\n|---|---|---|"
    for chip in (*NEURRAM, *HERMES, SPEECH):
        yield f"| {chip.name} | {chip.tops_per_watt:g} | {tops_per_watt(chip):.3g} |"
    for name, chip in PRESETS.items():
        fitted = tops_per_watt(chip, Hardware.from_file(name))
        yield f"| the preset {name}, fitted | {chip.tops_per_watt:g} | {fitted:.3g} |"
    area = modelled(NEURRAM[2]).area * 1e6
    yield f"\nA NeuRRAM core at 4/6 bits: {area:.2f} mm² predicted, {_NEURRAM_CORE_MM2} measured"


if __name__ == "__main__":
    if "ANALOGBNN_DATA" not in os.environ:
        raise SystemExit("it needs the data sets in $ANALOGBNN_DATA")
    print(*table(Path(os.environ["ANALOGBNN_DATA"])), sep="\n")
