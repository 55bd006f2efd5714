import runpy

import h5py
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import analogbnn
import devices
from crossbar import Array, Hardware

MTJ, PCM = devices.load("mtj"), devices.load("pcm")
CHIPS = {
    "tunable": (MTJ, Hardware(rows=7, columns=3, output_noise=0.01)),
    "offset slices": (MTJ, Hardware(rows=7, columns=3, mapping="offset", slices=2, column_scaling=True, dac_bits=4)),
    "intrinsic": (PCM, Hardware(rows=7, age=1e4, row_resistance=50, column_resistance=20)),
    "serial and correlated": (MTJ, Hardware(bit_serial=True, read_interval=1, correlation_time=30)),
}


def model():
    return nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5))


def deployed(name):
    torch.manual_seed(0)
    x = torch.randn(40, 2, 4, 4)
    return analogbnn.deploy(analogbnn.to_bayesian(model()), *CHIPS[name], x, seed=3, recalibrate=True), x


@pytest.mark.parametrize("name", CHIPS)
def test_the_same_chip_loads_from_its_maps(name, tmp_path):
    chip, x = deployed(name)
    chip(x)
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", model())(x), chip(x))


def test_the_documented_layout_gives_the_weights_and_an_edit_takes_effect(tmp_path):
    chip, _ = deployed("tunable")
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    with h5py.File(tmp_path / "chip.h5", "r+") as file:
        array, tile = file["layers/1/0"], file["layers/1/0/tiles/1_1"]
        assert (tile.attrs["first_row"], tile.attrs["first_column"]) == (6, 3)
        plus, minus = tile["conductance"][0]
        gains = array["program/full_scale"][1, 3:] * array["calibration/gains"][1, 3:] / 12e-6
        np.testing.assert_allclose((plus - minus) * gains, chip[4].map.arrays[0].mean.T[6:11, 3:], 1e-5)
        tile["conductance"][...] = 6e-6
    assert not analogbnn.load_chip(tmp_path / "chip.h5", model())[4].map.arrays[0].mean.T[6:11, 3:].any()


def test_chip_version_1_opens(samples):
    chip = analogbnn.load_chip(samples / "chip-v1.h5", nn.Linear(2, 1, bias=False))
    y = chip(torch.tensor([[1.0, 0.5]]).expand(20_000, 2))
    assert (y.mean().item(), y.std().item()) == pytest.approx((0.8, 0.1 * 1.25**0.5), rel=0.02)


@pytest.mark.parametrize("version", [2, 3])
def test_chip_versions_with_a_plan_open(samples, version):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False))
    chip = analogbnn.load_chip(samples / f"chip-v{version}.h5", model)
    assert analogbnn.placement(chip) == {"0.B": "analog", "0.A": "analog", "1": "digital, Bayesian"}
    assert chip(torch.ones(1, 2)).item() == pytest.approx(1.5)


def test_a_damaged_file_or_another_model_is_refused(tmp_path):
    path = tmp_path / "chip.h5"
    analogbnn.save_chip(deployed("tunable")[0], path)
    other_activation = model()
    other_activation[2] = nn.Tanh()
    for other, cause in (
        (None, "pass the network"),
        (nn.Linear(3, 3), "right model"),
        (other_activation, "other layers"),
    ):
        with pytest.raises(ValueError, match=cause):
            analogbnn.load_chip(path, other)
    with pytest.raises(ValueError, match="must be an instance"):
        analogbnn.load_chip(path, nn.Linear)
    with pytest.raises(ValueError, match="is a folder"):
        analogbnn.load_chip(tmp_path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="damaged"):
        analogbnn.load_chip(path, model())


@pytest.fixture
def aihwkit():
    torch.manual_seed(0)
    return pytest.importorskip("aihwkit", reason="aihwkit is not installed")


@pytest.mark.filterwarnings("ignore:over 5%")
def test_tiles_and_converters_are_aihwkits(aihwkit):
    from aihwkit.nn import AnalogLinear

    from analogbnn.exchange.aihwkit_tiles import plain_config

    mean, x, hardware = torch.randn(7, 10), torch.randn(500, 10), Hardware.ideal(rows=4, dac_bits=5, adc_bits=4)
    array = Array(mean, 0, MTJ, hardware, calibration=x[:20])
    program = array.program
    program.output_ranges.fill_(3.0 * array.spec.cell_current / float(program.full_scale[0, 0] * program.input_range))
    config = plain_config(hardware, float(x[:20].abs().max()), 3.0)
    config.mapping.max_input_size = 4
    theirs = AnalogLinear(10, 7, bias=False, rpu_config=config).eval()
    theirs.set_weights(mean)
    assert len(list(theirs.analog_tiles())) == 3
    # A sum that lies on a threshold may round either way.
    assert ((array(x) - theirs(x)).abs() < 1e-5).float().mean() > 0.999


@pytest.mark.parametrize("share", [0.03, 0.2, 0.5, 1.0])
@pytest.mark.parametrize("seconds", [100.0, 1e6])
def test_pcm_statistics_are_aihwkits(aihwkit, share, seconds):
    from aihwkit.inference import PCMLikeNoiseModel

    mean = torch.full((200, 200), share)
    mean[0, 0] = 1
    hardware = Hardware.ideal(device_limits=True, age=20 + seconds)
    array, slow = (Array(mean, 0, PCM, hardware.replace(slow_noise=each)) for each in (False, True))
    conductance, std, with_slow = (
        torch.from_numpy(each[0, 0]).flatten() * 1e6
        for each in (*array.silicon.devices().maps.values(), slow.silicon.devices().conductance)
    )
    std = (std.square() + (with_slow - conductance).square()).sqrt()
    theirs, target = PCMLikeNoiseModel(), 25 * mean.flatten()
    programmed, nu = theirs.apply_programming_noise_to_conductance(target), theirs.generate_drift_coefficients(target)
    drifted = PCMLikeNoiseModel(read_noise_scale=0).apply_drift_noise_to_conductance(programmed, nu, seconds)
    read = theirs.apply_drift_noise_to_conductance(programmed, nu, seconds)
    if share < 0.2:  # aihwkit clips a read at zero, and its programming error is Gaussian where the card's is measured
        ours = (std / conductance)[conductance > 0.3].square().mean().sqrt()
        assert 0.9 < ours / (read / drifted - 1)[drifted > 0.3].std() < 1.1
        return
    assert abs(conductance.mean() / drifted.mean() - 1) < 0.003
    assert abs(conductance.std() / drifted.std() - 1) < 0.04
    assert abs(std.square().mean().sqrt() / (read - drifted).std() - 1) < 0.015


@pytest.mark.parametrize("name", ["tunable", "offset slices", "intrinsic"])
def test_the_aihwkit_model_is_the_same_chip(aihwkit, name):
    chip, x = deployed(name)
    exported = analogbnn.to_aihwkit(chip)
    assert len(list(exported.analog_tiles())) >= 5
    assert analogbnn.compare(chip, exported, x, samples=200).outputs.verdict == "equivalent"


def test_the_aihwkit_model_keeps_each_std_and_the_shape(aihwkit):
    bnn, device = analogbnn.to_bayesian(nn.Linear(1, 2, bias=False)), devices.load("lognormal:0.7")
    bnn.map.posterior.log_std.data = torch.tensor([[0.1], [2.0]]).log()
    y = analogbnn.to_aihwkit(analogbnn.deploy(bnn, device, Hardware.ideal()))(torch.ones(20_000, 1))
    for scores in ((y - bnn.map.posterior.mean.T) / torch.tensor([0.1, 2.0])).detach().T:
        assert stats.kstest(scores, device.shape.cdf).pvalue > 1e-3
    with pytest.raises(ValueError, match="bit-serial"):
        analogbnn.to_aihwkit(deployed("serial and correlated")[0])


@pytest.mark.slow
def test_an_imported_noise_model_gives_the_published_figures(aihwkit):
    from aihwkit.inference import PCMLikeNoiseModel

    card = analogbnn.card_from_aihwkit(PCMLikeNoiseModel(read_noise_scale=0), MTJ, ages=[3580.0])
    assert card.programming.shape.family == "gaussian"
    assert card.programming.std([0, 12.5e-6]) == pytest.approx([0.26348e-6, 0.9527e-6], rel=0.03)
    assert card.drift.shift[0](25e-6) == pytest.approx(25e-6 * (180**-0.049 - 1), rel=0.01)


@pytest.mark.slow
def test_a_model_that_draws_its_error_anew_at_each_age_is_not_counted_twice(aihwkit):
    from aihwkit.inference import ReRamWan2022NoiseModel

    card, mean = analogbnn.card_from_aihwkit(ReRamWan2022NoiseModel(g_max=40), MTJ), torch.full((200, 200), 0.5)
    mean[0, 0] = 1
    for age, powers in ReRamWan2022NoiseModel(g_max=40).coeff_dic.items():
        conductance = Array(mean, 0, card, Hardware.ideal(device_limits=True, age=age)).silicon.devices().conductance
        assert 1e6 * conductance[0, 0].flatten()[1:].std() == pytest.approx(np.polyval(powers[::-1], 0.5), rel=0.03)


@pytest.mark.slow
def test_export_writes_the_chip_and_its_aihwkit_model(aihwkit, tmp_path, capsys):
    from analogbnn.cli.app import main
    from analogbnn.zoo.catalogue import find_model

    with pytest.raises(SystemExit, match="0"):
        main(["export", "--epochs", "10", "--aihwkit", "--out", str(tmp_path)])
    assert "different" not in capsys.readouterr().out
    test = find_model("digits").load(None).data.test
    for network in (analogbnn.load_chip(tmp_path / "chip.h5"), runpy.run_path(tmp_path / "aihwkit_model.py")["model"]):
        assert (network(test.inputs).argmax(1) == test.targets).float().mean() > 0.85


def test_chip_version_4_opens_with_its_layout_and_its_copies(samples):
    """Of two layers on pcm, optimised, whose first has 3 programmed copies. Its outputs were recorded after it."""
    chip = analogbnn.load_chip(samples / "chip-v4.h5", nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)))
    assert [chip(torch.ones(1, 3)).item() for _ in range(4)] == pytest.approx(
        [-0.22, -0.1447, -0.1898, -0.2602], abs=1e-3
    )


def test_chip_version_5_opens_with_its_design(samples):
    """Of two layers on pcm, optimised, write-verified and aged. Its outputs were recorded after it."""
    chip = analogbnn.load_chip(samples / "chip-v5.h5", nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)))
    assert [chip(torch.ones(1, 3)).item() for _ in range(4)] == pytest.approx(
        [-0.209, -0.274, -0.2144, -0.1948], abs=1e-3
    )
    assert chip[0].map.design.options.write_verify and chip[0].map.design.hardware.age == 1e4
