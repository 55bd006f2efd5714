import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.analyses.shifted_inputs import SHIFTED
from analogbnn.deployment.chip_layers import named_arrays
from analogbnn.deployment.cost import MEASURED_OVER_MODELLED_ENERGY, prediction_cost
from analogbnn.display.cost_panel import ENERGY_NOTE
from crossbar import Array, Hardware, circuits
from crossbar.circuits import Constants
from devices.errors import InputError

MTJ, RRAM = devices.load("mtj"), devices.load("rram")


def chip_of(model, x, device=MTJ, **settings):
    return analogbnn.deploy(analogbnn.to_bayesian(model, 0.01), device, Hardware(**settings), x)


def cost(model, x, device=MTJ, samples=10, **settings):
    return prediction_cost(chip_of(model, x, device, **settings), x[:1], samples)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def test_the_adc_fit_gives_its_published_figures():
    assert circuits.surveyed_adc(6, 28, 1e8)[0] * 1e12 == pytest.approx(0.83, abs=0.005)
    assert np.multiply(circuits.surveyed_adc(8, 28, 1e8), 1e12) == pytest.approx([1.33, 3200], rel=0.02)


@pytest.mark.parametrize("adc", [circuits.sar_adc, circuits.ramp_adc])
def test_more_bits_and_a_larger_node_cost_more_of_everything(adc):
    by_bits = [adc(bits, 256, Constants()) for bits in range(2, 13)]
    by_node = [adc(8, 256, Constants(node=node)) for node in (14, 28, 65, 130)]
    assert (np.diff(by_node, axis=0) > 0).all()
    assert (np.diff(np.array(by_bits)[:, [0, 2]], axis=0) > 0).all() and by_bits[-1].area > by_bits[0].area


def test_a_layer_by_hand():
    found = cost(nn.Linear(512, 256), torch.randn(4, 512), samples=1, cost={"columns_per_adc": 1})
    delay = 8 * (0.00653 * 256 + 0.64) * 1e-9
    assert [found.items[name].time for name in ("cells", "ADCs")] == pytest.approx([10e-9, delay], abs=0)
    a_bit = 20.74e-12 / 256 * 28 / 32
    assert found.items["data movement"].energy == pytest.approx((512 * 8 + 2 * 256 * 16) * a_bit, rel=1e-9, abs=0)
    assert found.dac_energy == pytest.approx(512 * 8 * 50e-15 * 0.81, rel=1e-9, abs=0)
    assert found.sum_energy == pytest.approx(
        256 * (10 + 16) * (3 * 0.7 + 2 * 1.05 + 2.1) * 1e-15 * 0.81, rel=1e-9, abs=0
    )
    assert found.adc_area == pytest.approx(512 * circuits.surveyed_adc(8, 28, 1 / delay)[1], rel=1e-9, abs=0)
    assert found.cell_area == pytest.approx(3 * 512 * 256 * 20 * 28e-9**2, rel=1e-9, abs=0)
    assert found.tops_per_watt == pytest.approx(2 * 512 * 256 / found.energy / 1e12)
    whole = [sum(getattr(item, name) for item in found.items.values()) for name in ("energy", "area", "time")]
    assert whole == pytest.approx([found.energy, found.area, found.latency], rel=1e-9, abs=0)


def test_what_lies_between_the_layers_is_counted_and_costs_the_same_on_both_chips():
    block = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True)
    found = analogbnn.study(block, torch.randn(20, 5, 16), samples=2, layers="linear*", optimise=False).analog.cost
    macs = {name: item.energy / Constants().digital_mac_energy for name, item in found.items.items()}
    assert macs["normalisation"] == pytest.approx(2 * 4 * 5 * 16) and macs["activations"] >= 5 * (24 + 2 * 16)
    assert macs["attention"] == pytest.approx(2 * 5 * 5 * 16 + 4 * 2 * 5 * 5)
    for name in ("biases", "activations", "normalisation", "attention", "buffers", "digital layers"):
        assert found.items[name].energy == found.digital_items[name].energy > 0
    assert found.digital_items["fetching weights"].energy > 0 and found.throughput > 1 / found.latency


def test_a_deterministic_network_does_not_wait_and_its_slow_noise_is_then_fixed():
    model, x = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Flatten()), torch.randn(40, 2, 30)
    networks = model, analogbnn.to_bayesian(model)
    plain, bayesian = (analogbnn.study(each, x, None, RRAM, samples=4, optimise=False).analog.cost for each in networks)
    assert plain.latency < 1e-5 and bayesian.items["waiting"].time > 1 and plain.once["programming"].energy > 0
    slow = RRAM.replace(spectrum={"white": 0.1, "lorentzians": [{"time": 0.01, "variance": 0.9}]})
    fixed, varying = (analogbnn.deploy(each, slow, calibration=x)[0].map.arrays[0].spec.slow_noise for each in networks)
    assert fixed == pytest.approx(3, rel=0.01) and varying < 0.1


def test_shared_adcs_trade_area_for_time():
    layer, x = nn.Linear(64, 64), torch.randn(4, 64)
    own, shared = (cost(layer, x, samples=1, cost={"columns_per_adc": count}) for count in (1, 8))
    assert shared.adc_area / own.adc_area == pytest.approx(1 / 8) and shared.energy == own.energy
    assert shared.items["ADCs"].time / own.items["ADCs"].time == pytest.approx(8)


def test_groups_run_at_once_and_layers_wait_together():
    x = torch.randn(2, 16, 5, 5)
    grouped, single = cost(nn.Conv2d(16, 16, 3, groups=16), x), cost(nn.Conv2d(1, 1, 3), x[:, :1])
    assert grouped.latency == pytest.approx(single.latency, rel=0.02) and grouped.tiles == 16
    deep = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4)))
    assert cost(deep, torch.randn(4, 8), RRAM).latency == pytest.approx(10 * RRAM.correlation.independent_interval)
    assert cost(deep, torch.randn(4, 8)).latency == pytest.approx(4 * cost(deep[0], torch.randn(4, 8)).latency)


def test_released_settings_override_the_models_even_at_their_old_defaults(tmp_path):
    given = {"read_time": 100e-9, "dac_energy": 10e-15, "adc_energy": 5e-15}
    layer, x = nn.Linear(20, 10), torch.randn(4, 20)
    analogbnn.save_chip(chip_of(layer, x, cost=given), tmp_path / "chip.h5")
    found = prediction_cost(analogbnn.load_chip(tmp_path / "chip.h5", layer), x[:1], 1)
    expected = [100e-9, 20 * 8 * 10e-15, 10 * 256 * 5e-15]
    assert [found.items["cells"].time, found.dac_energy, found.adc_energy] == pytest.approx(expected, rel=1e-9, abs=0)
    assert Hardware.model_validate_json(Hardware().model_dump_json()).cost.overrides == ()
    assert Constants().replace(adc_energy=5e-15).replace(node=14).overrides == ("adc_energy",)


def errors_of(name, std, shared=1):
    """Of 2,000 columns that pass their input on, in least significant bits."""
    x, settings = torch.linspace(-1, 1, 41)[:, None], {name: std, "cost": {"columns_per_adc": shared}}
    array = Array(torch.ones(2000, 1), 0.0, MTJ, Hardware.ideal(adc_bits=12, **settings), calibration=1.5 * x)
    return x / 1.5, (array(x) - x) / (1.5 / 2047)


@pytest.mark.parametrize(
    ("name", "std", "profile"),
    [
        ("adc_offset", 20, torch.ones_like),
        ("adc_gain_error", 0.02, lambda u: 2047 * u.abs()),
        ("adc_nonlinearity", 20, lambda u: (u - u**3).abs() / (3**-0.5 - 3**-1.5)),
    ],
)
def test_each_adc_has_errors_of_its_own(name, std, profile):
    u, errors = errors_of(name, std)
    assert errors.std(1).tolist() == pytest.approx((std * profile(u))[:, 0].tolist(), rel=0.05, abs=0.4)
    shared = errors_of(name, std, shared=4)[1][0].view(-1, 4)
    assert (shared == shared[:, :1]).all() and len(shared.unique()) > 20


def test_adc_errors_are_stored_and_recalibration_removes_the_linear_ones(tmp_path):
    layer, x = nn.Linear(16, 30), torch.randn(300, 16)
    hardware = Hardware.ideal(adc_bits=10, adc_offset=20, adc_gain_error=0.05, range_headroom=1.3)
    plain, corrected = (analogbnn.deploy(layer, MTJ, hardware, x, recalibrate=each) for each in (False, True))
    assert (corrected(x) - layer(x)).std() < (plain(x) - layer(x)).std() / 10
    analogbnn.save_chip(plain, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", layer)(x), plain(x))


@pytest.mark.real_data
def test_the_ratio_beside_every_energy_is_that_of_the_published_chips(request):
    script = runpy.run_path(str(request.config.rootpath / "scripts" / "validate_cost.py"))
    ratios = script["energy_ratios"](script["groups"](Path(os.environ["ANALOGBNN_DATA"]))["survey, whole tiles"])
    assert len(ratios) == 9 and np.median(ratios) == pytest.approx(MEASURED_OVER_MODELLED_ENERGY, abs=0.05)
    assert f"from {ratios.min():.1g} to {ratios.max():.0f} times" in ENERGY_NOTE


@pytest.mark.parametrize("name", ["neurram", "hermes"])
def test_a_preset_is_within_twice_its_chips_efficiency(request, name):
    script = runpy.run_path(str(request.config.rootpath / "scripts" / "validate_cost.py"))
    chip = script["PRESETS"][name]
    assert 0.5 < script["tops_per_watt"](chip, Hardware.from_file(name)) / chip.tops_per_watt < 2


def test_a_deterministic_network_costs_one_plain_pass_and_has_no_epistemic_detector():
    torch.manual_seed(0)
    model, x = nn.Linear(20, 3), torch.randn(60, 20)
    result = analogbnn.study(model, x, model(x).argmax(1), samples=8, optimise=False, shifted=3 * x)
    cost = result.analog.cost
    assert (cost.samples, cost.digital_macs, cost.digital_random_numbers, cost.adc_conversions) == (1, 60, 0, 3)
    assert result.record(SHIFTED) is None and result.analog.scores["epistemic_entropy"] == 0


def test_only_the_bayesian_layers_of_a_digital_network_draw_their_weights():
    model, x = nn.Sequential(nn.Linear(20, 8), nn.ReLU(), nn.Linear(8, 3)), torch.randn(60, 20)
    network = analogbnn.to_bayesian(model, 0.01, layers="2")
    cost = analogbnn.study(network, x, model(x).argmax(1), samples=8, optimise=False).analog.cost
    assert (cost.digital_macs, cost.digital_random_numbers) == (10 * (20 * 8 + 2 * 8 * 3), 10 * 3)


def test_each_slice_has_tiles_of_its_own_in_the_cost_in_the_export_and_in_a_chips_limit():
    network, x = nn.Linear(8, 4), torch.randn(40, 8)
    chip = analogbnn.deploy(network, devices.load("mtj"), Hardware(slices=3), x)
    assert prediction_cost(chip, x, 1).tiles == len(named_arrays(chip)[0].tiles) == 3
    with pytest.raises(InputError, match="the smallest takes 3"):
        analogbnn.deploy(network, devices.load("mtj"), Hardware(slices=3, tiles=2), x)


def test_one_precise_layer_does_not_make_the_whole_digital_chip_precise():
    network, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 1)), torch.randn(40, 64)
    coarse = Hardware(dac_bits=4)
    circuits = coarse, coarse.replace(layers={"1": {"dac_bits": 8, "slices": 2}}), Hardware(slices=2)
    chips = (analogbnn.deploy(network, devices.load("mtj"), each, x) for each in circuits)
    least, mixed, most = (prediction_cost(chip, x, 1).digital_energy for chip in chips)
    assert least < mixed < least + 0.05 * (most - least)
