"""What the release at commit edb8c60 stored opens whole.

The files in samples/edb8c60 were written by running this module, `python tests/release/test_edb8c60.py FOLDER`, on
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
from crossbar import Hardware

RELEASE = Path(__file__).parents[1] / "samples" / "edb8c60"
TOKENS = torch.randint(5, (24, 3), generator=torch.Generator().manual_seed(0))
PERIPHERY = {"output_gains": (1.0, 1.05), "output_offsets": (0.1,), "output_saturation": 20.0}
ADC_ERRORS = {"adc_offset": 0.5, "adc_gain_error": 0.02, "adc_nonlinearity": 0.5}
CHIPS = {
    "default": ("mtj", {}),
    "noisy": ("mtj", {"output_noise": 0.05, "input_scaling": "per-read", "rows": 3, **PERIPHERY, **ADC_ERRORS}),
    "serial": ("ecram", {"bit_serial": True, "unsigned_inputs": True, "layers": {"head": {"slices": 2}}}),
    "aged": ("pcm", {"age": 1e4, "stuck_low": 0.05, "row_resistance": 2.0, "mapping": "offset"}),
}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix, self.head = nn.Embedding(5, 4), nn.Conv1d(4, 4, 2), nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.mix(self.words(tokens).mT).relu().flatten(1))


def ordinary(seed):
    torch.manual_seed(seed)
    return Tagger().double()


def network(name, seed):
    if name == "laplace":
        return analogbnn.laplace(ordinary(seed), TOKENS, TOKENS[:, 0] % 3, seed=seed)
    bayesian = analogbnn.to_bayesian(ordinary(seed), {"head.bias": 0.02}, relative_std=0.1, seed=seed).eval()
    if name == "bayesian":
        return bayesian
    device, settings = CHIPS[name]
    return analogbnn.deploy(bayesian, devices.load(device), Hardware(**settings), TOKENS, seed, optimise=True)


def record(target):
    target.mkdir(parents=True)
    outputs = {}
    for name in ("bayesian", "laplace", *CHIPS):
        stored = network(name, 0)
        stored(TOKENS)
        state = {key: value.clone().contiguous() for key, value in stored.state_dict().items()}
        safetensors.torch.save_file(state, target / f"{name}.safetensors")
        if name in CHIPS:
            analogbnn.save_chip(stored, target / f"{name}.h5")
        outputs[name] = stored(TOKENS[:4]).tolist()
    (target / "outputs.json").write_text(json.dumps(outputs) + "\n")
    readings = 10 + np.random.default_rng(0).normal(0, 0.1, 4000) + 0.2 * (np.arange(4000) // 97 % 2)
    analogbnn.write_report(devices.fit(readings, unit="uS", interval=0.01), target / "fit")
    (target / "fit" / "device.json").rename(target / "device.json")


def outputs_of(name):
    return json.loads((RELEASE / "outputs.json").read_text())[name]


@pytest.mark.parametrize("name", ["bayesian", "laplace", *CHIPS])
def test_a_state_dict_goes_on_where_it_stopped(name):
    fresh = network(name, 1)
    fresh.load_state_dict(safetensors.torch.load_file(RELEASE / f"{name}.safetensors"))
    np.testing.assert_allclose(fresh(TOKENS[:4]).detach(), outputs_of(name), atol=1e-5)


@pytest.mark.parametrize("name", CHIPS)
def test_a_chip_file_goes_on_where_it_stopped(name):
    loaded = analogbnn.load_chip(RELEASE / f"{name}.h5", ordinary(1))
    np.testing.assert_allclose(loaded(TOKENS[:4]), outputs_of(name), atol=1e-5)


def test_a_fitted_card_keeps_every_field():
    stored = json.loads((RELEASE / "device.json").read_text())
    assert (stored["version"], "spectrum" in stored) == (2, True)
    assert devices.load(RELEASE / "device.json").model_dump(mode="json", exclude_unset=True) == stored


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        record(Path(sys.argv[1]))
