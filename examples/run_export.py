"""Run an export with numpy alone, and check it against its golden vectors: python run_export.py FOLDER

`Tiles` stands in for real hardware: analogbnn.connected(chip, Tiles(folder).read). `run` is the digital host.
"""

import json
import sys
from pathlib import Path

import numpy as np


class Tiles:
    """Tiles that hold their targets, with no noise. `conductances` is in siemens, by a tile's name."""

    def __init__(self, folder):
        self.arrays = json.loads((Path(folder) / "program.json").read_text())["arrays"]
        self.settings = {tile["name"]: tile for array in self.arrays for tile in array["tiles"]}
        self.conductances = {}
        for name, tile in self.settings.items():
            held = {
                plane: np.loadtxt(Path(folder) / file, delimiter=",", ndmin=2) for plane, file in tile["files"].items()
            }
            net = np.zeros_like(next(iter(held.values()))) + held.get("plus", 0) - held.get("minus", 0)
            self.conductances[name] = 1e-6 * (net.T if tile["transposed"] else net)

    def read(self, name, dac_codes):
        tile = self.settings[name]
        amperes = (dac_codes * tile["volts_a_code"]) @ self.conductances[name]
        codes = amperes / (tile["amperes_a_code"] or 1)
        top = tile["largest_adc_code"]
        return codes.round().clip(-top, top) if top else codes


def hadamard(size):
    return np.ones((1, 1)) if size == 1 else np.kron([[1, 1], [1, -1]], hadamard(size // 2))


def run(array, x, read, copy=0, calibrated=True):
    """One array's product, from (reads, inputs) to (reads, outputs)."""
    if array["looks_up"]:
        x = (x == np.arange(array["inputs"])).astype(float)
    x = (x - array["centre"]) * array["scale"]
    if blocks := array["rotation_blocks"]:
        parts = np.split(x, np.cumsum(blocks)[:-1], axis=1)
        x = np.hstack([part @ (hadamard(size) / size**0.5) for part, size in zip(parts, blocks, strict=True)])
    x = x[:, array["sources"]]
    y = 0
    for down, full_scale in enumerate(np.array(array["full_scale"])):
        tiles = [tile for tile in array["tiles"] if tile["down"] == down and tile["copy"] == copy]
        part = x[:, slice(*tiles[0]["rows"])]
        largest = {"fixed": np.ones((1, 1)), "per-read": x, "per-tile": part}[array["input_scaling"]]
        largest = np.abs(largest).max(1, keepdims=True)
        codes, drive = converted(array, part / largest.clip(1e-300))
        amperes = np.zeros((len(x), len(full_scale)))
        for tile in tiles * array["reads"]:
            for pulse, worth in pulses(array, tile, codes):
                one_read = read(tile["name"], pulse) * (tile["amperes_a_code"] * tile["gain"] * worth)
                amperes[:, slice(*tile["columns"])] += one_read / array["reads"]
        if calibrated:
            amperes = (amperes - array["calibration"]["offsets"][down]) * array["calibration"]["gains"][down]
        driven = drive.sum(1, keepdims=True)
        share = amperes / array["cell_current"] - array["reference"] * driven
        y = y + share * full_scale * array["input_range"] * (driven if array["looks_up"] else largest)
    y = y.reshape(len(x), -1, array["column_copies"]).mean(2) + array["bias"]
    return y + array["calibration"]["shift"] if calibrated else y


def converted(array, x):
    """The DAC codes, and the shares of the read voltage that they stand for."""
    least, top = array["dac"]["least_code"], array["dac"]["largest_code"]
    if not top:
        return x / array["input_range"], x / array["input_range"]
    codes = (x / (array["input_range"] / top)).round().clip(least, top)
    return codes, codes / top


def pulses(array, tile, codes):
    """Each with what its conversion counts for."""
    if not tile["serial_bits"]:
        return [(codes, 1)]
    top = array["dac"]["largest_code"]
    return [(np.sign(codes) * (np.abs(codes) // 2**bit % 2), 2**bit / top) for bit in range(tile["serial_bits"])]


def check(folder, read=None):
    """Of all conversions, the shares that equal the golden ones and that are within their tolerance; and the largest
    relative error in any array's outputs."""
    tiles, golden = Tiles(folder), np.load(Path(folder) / "golden.npz")
    read = read or tiles.read
    equal, within, errors = [], [], []
    for array in (each for each in tiles.arrays if f"{each['name']}.inputs" in golden):
        for name in (tile["name"] for tile in array["tiles"]):
            error = np.abs(read(name, golden[f"{name}.dac"]) - golden[f"{name}.adc"]).ravel()
            equal.append(error < 1e-6)
            within.append(error <= golden[f"{name}.tolerance"].ravel() + 1e-6)
        for copy in range(array["copies"] or 1):
            wanted = golden[array["name"] + (f"_k{copy}" if array["copies"] else "") + ".outputs"]
            found = run(array, golden[f"{array['name']}.inputs"], read, copy, calibrated=False)
            errors.append(np.abs(found - wanted).max() / (np.abs(wanted).max() or 1))
    return np.concatenate(equal).mean(), np.concatenate(within).mean(), max(errors)


if __name__ == "__main__":
    equal, within, error = check(sys.argv[1])
    print(f"{equal:.2%} of the ADC codes are equal, and {within:.2%} within tolerance.")
    print(f"The arrays' outputs differ by at most {error:.1e} of their range.")
    sys.exit(0 if within == 1 else 1)
