"""What the release at commit c2014f8 stored opens whole.

The files in samples/c2014f8 were written by running this module, `python tests/release/test_c2014f8.py FOLDER`, on
that release. They are never written again.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import analogbnn
import devices
from crossbar import Array, Hardware, Transposed

RELEASE = Path(__file__).parents[1] / "samples" / "c2014f8"
X = torch.rand(48, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
SPARES = {"row_copies": 2, "column_copies": 2, "reads": 2, "rows": 8, "columns": 5}
# The device, the hardware and the weights' relative std.
CHIPS = {
    "spares": ("mtj", SPARES | {"adc_offset": 0.5}, 0.1),
    "rotated": ("pcm", {"energy_allowance": 8, "row_copies": 1.5, "age": 1e7, "rows": 6, "row_resistance": 5.0}, None),
    "copies": ("pcm", {"copies": 3, "age": 1e6}, 0.2),
    "correlated": ("rram", {"read_interval": 1e-3, "bit_serial": True, "mapping": "offset"}, 0.1),
    "two ways": ("mtj", {"column_scaling": True, "rows": 4}, 0.1),
}


def ordinary(name, seed):
    torch.manual_seed(seed)
    if name == "two ways":
        return analogbnn.BidirectionalVAE(nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 2)), (6,)).double()
    return nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 2)).double()


def stored(name, seed):
    if name not in CHIPS:
        hardware = Hardware(age=1e7, rows=4, columns=2, column_scaling=True, levels=4, slices=2)
        weights = torch.randn(6, 6, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
        array = Array(weights, 0.1 * weights.abs(), devices.load("pcm"), hardware, seed, calibration=X)
        return array if name == "array" else Transposed(array, calibration=X)
    device, settings, std = CHIPS[name]
    model = ordinary(name, seed)
    network = model if std is None else analogbnn.to_bayesian(model, relative_std=std, seed=seed)
    return analogbnn.deploy(network, devices.load(device), Hardware(**settings), X, seed, optimise=True)


def outputs(chip):
    """Of several calls, which read different copies."""
    calls = [chip(X[:3]) for _ in range(4)]
    return [(each[0] if isinstance(each, tuple) else each).tolist() for each in calls]


def record(target):
    target.mkdir(parents=True)
    found = {}
    for name in ("array", "transposed", *CHIPS):
        chip = stored(name, 0)
        chip(X)
        state = {key: value.clone().contiguous() for key, value in chip.state_dict().items()}
        safetensors.torch.save_file(state, target / f"{name.replace(' ', '-')}.safetensors")
        if name in CHIPS:
            analogbnn.save_chip(chip, target / f"{name.replace(' ', '-')}.h5")
        found[name] = outputs(chip)
    (target / "outputs.json").write_text(json.dumps(found) + "\n")


def outputs_of(name):
    return json.loads((RELEASE / "outputs.json").read_text())[name]


@pytest.mark.parametrize("name", ["array", "transposed", *CHIPS])
def test_a_state_dict_goes_on_where_it_stopped(name):
    fresh = stored(name, 1)
    fresh.load_state_dict(safetensors.torch.load_file(RELEASE / f"{name.replace(' ', '-')}.safetensors"))
    np.testing.assert_allclose(outputs(fresh), outputs_of(name), atol=1e-5)


@pytest.mark.parametrize("name", CHIPS)
def test_a_chip_file_goes_on_where_it_stopped_and_does_so_once_it_is_saved_again(name, tmp_path):
    loaded = analogbnn.load_chip(RELEASE / f"{name.replace(' ', '-')}.h5", ordinary(name, 1))
    analogbnn.save_chip(loaded, tmp_path / "chip.h5")
    for chip in (loaded, analogbnn.load_chip(tmp_path / "chip.h5", ordinary(name, 1))):
        np.testing.assert_allclose(outputs(chip), outputs_of(name), atol=1e-5)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        record(Path(sys.argv[1]))
