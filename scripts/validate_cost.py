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
from analogbnn.deployment.cost import Cost, prediction_cost
from crossbar import Hardware
from crossbar.constants import Constants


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


# Wan et al., Nature 2022: TOPS/W by input and output bits, and a core's area. Le Gallo et al., Nature Electronics 2023.
_NEURRAM = {(1, 3): 43.1, (2, 4): 40.3, (4, 6): 16.0, (6, 8): 8.3, (8, 10): 6.4}
NEURRAM = [Published(f"NeuRRAM, {x}/{y} bits", 130, 1.8, 128, 256, x, y, tops) for (x, y), tops in _NEURRAM.items()]
HERMES = Published("HERMES", 14, 0.8, 256, 256, 8, 8, 9.76, "hermes-pcm")
PRESETS = {"neurram": NEURRAM[2], "hermes": HERMES}
WHOLE_TILE = 128  # rows that are read at once. Chips that read a few have sense amplifiers in place of ADCs
_NEURRAM_CORE_MM2, _HERMES_TOPS_PER_MM2 = 1.16, 1.59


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
    """One tile, with an ADC for each column. One-bit inputs need only a switch."""
    bits = {"dac_bits": max(chip.input_bits, 2), "adc_bits": max(chip.output_bits, 2)}
    cost = Constants(node=chip.node, supply_voltage=chip.volts)
    return Hardware(rows=None, columns=None, bit_serial=chip.input_bits == 1, cost=cost).replace(**bits)


def modelled(chip: Published, hardware: Hardware | None = None) -> Cost:
    """Of Gaussian weights that fill one core."""
    torch.manual_seed(0)
    layer, x = nn.Linear(chip.rows, chip.columns, bias=False), torch.rand(8, chip.rows)
    nn.init.normal_(layer.weight)
    deployed = analogbnn.deploy(layer, devices.load(chip.card), hardware or default_hardware(chip), x)
    return prediction_cost(deployed, x[:1], 1)


def energy_ratios(chips: list[Published]) -> np.ndarray:
    """Measured over modelled energy."""
    return np.array([(modelled(chip).tops_per_watt or math.nan) / chip.tops_per_watt for chip in chips])


def groups(data: Path) -> dict[str, list[Published]]:
    survey = [*surveyed(data)]
    return {
        "NeuRRAM": NEURRAM,
        "HERMES": [HERMES],
        "survey, whole tiles": [chip for chip in survey if chip.rows >= WHOLE_TILE],
        "survey, fewer rows": [chip for chip in survey if chip.rows < WHOLE_TILE],
    }


def table(data: Path) -> Iterator[str]:
    yield "| Measured over modelled energy | Figures | Median | Least | Most | Within 3x |\n|---|---|---|---|---|---|"
    for name, chips in groups(data).items():
        ratios = energy_ratios(chips)
        figures = " | ".join(f"{each:.2g}" for each in (np.median(ratios), ratios.min(), ratios.max()))
        yield f"| {name} | {len(ratios)} | {figures} | {(np.abs(np.log(ratios)) < np.log(3)).sum()} |"
    yield "\n| Preset | TOPS/W | Measured |\n|---|---|---|"
    costs = {name: modelled(chip, Hardware.from_file(name)) for name, chip in PRESETS.items()}
    for name, cost in costs.items():
        yield f"| {name} | {cost.tops_per_watt:.3g} | {PRESETS[name].tops_per_watt:g} |"
    area, density = costs["neurram"].area, costs["hermes"].tops_per_mm2
    assert area and density
    yield f"\nA NeuRRAM core at 4/6 bits: {area * 1e6:.2f} mm² modelled, {_NEURRAM_CORE_MM2} measured"
    yield f"HERMES: {density:.1f} TOPS/mm² modelled, {_HERMES_TOPS_PER_MM2} measured"


if __name__ == "__main__":
    if "ANALOGBNN_DATA" not in os.environ:
        raise SystemExit("it needs the data sets in $ANALOGBNN_DATA")
    print(*table(Path(os.environ["ANALOGBNN_DATA"])), sep="\n")
