"""What cards and hardware files hold of real chips, as an array applies it."""

import itertools
import os
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import analogbnn
import devices
from crossbar import Array, Hardware
from crossbar.hardware import presets
from crossbar.programming.spec import specify
from devices import Device

GAUSSIAN, PCM = devices.load("gaussian"), devices.load("pcm")
RANGE = {"minimum": 10e-6, "maximum": 50e-6}
LIMITS = Hardware.ideal(device_limits=True)


def card(**sections):
    return Device.model_validate({"name": "typed", "read_noise": {}, "conductance": RANGE} | sections)


def test_programming_has_the_cards_bias_and_failures():
    programming = {"std": 0.2e-6, "bias": -0.4e-6, "failures": {"rate": 0.05, "mean": -8e-6, "std": 1e-6}}
    array = Array(torch.ones(200, 200), 0, card(programming=programming), LIMITS)
    errors = 1e6 * (array.silicon.devices().conductance[0, 0] - 50e-6)
    failed = errors < -3
    assert failed.mean() == pytest.approx(0.05, abs=0.004)
    found = [each(errors[which]) for which in (~failed, failed) for each in (np.mean, np.std)]
    assert found == pytest.approx([-0.4, 0.2, -8, 1], rel=0.05)


@pytest.mark.parametrize(("duration", "age"), [(10e-6, None), (1e-2, None), (10e-6, 1e6)])
def test_only_the_1_over_f_noise_within_a_prediction_samples_and_the_rest_is_fixed(duration, age):
    quiet = PCM.replace(programming=None, drift=None)
    with warnings.catch_warnings(action="ignore"):
        array = Array(torch.ones(200, 200), 0, quiet, LIMITS.replace(prediction_time=duration, age=age))
    within, whole = (np.log((time + 250e-9) / 500e-9) for time in (duration, age or 20))
    assert float(array.std.mean()) == pytest.approx(0.0088 * np.sqrt(within), rel=0.01)
    assert float(array.mean.std()) == pytest.approx(0.0088 * np.sqrt(whole - within), rel=0.02)


def test_a_version_1_card_has_no_slow_noise(samples):
    released = PCM.replace(spectrum=None, version=1)
    assert "spectrum" not in released.model_dump() and released.version == 1
    assert released.replace(spectrum=PCM.spectrum).version == 2
    array = Array(torch.ones(4, 4), 0, released.replace(programming=None), LIMITS)
    assert array.std.numpy() == pytest.approx(0.0088 * np.sqrt(np.log(4e7)), rel=1e-4)
    assert devices.load(samples / "device-v2.toml").sections.keys() >= {"spectrum", "nonlinearity"}


def test_a_tunable_cells_slow_noise_is_fixed_and_is_exported(tmp_path):
    device = card(spectrum={"white": 1, "lorentzians": [{"time": 100, "variance": 4}]})
    model = nn.Linear(150, 150, bias=False)
    chip = analogbnn.deploy(analogbnn.to_bayesian(model, std=0.01), device, LIMITS)
    (array,) = (each for each in chip.modules() if isinstance(each, Array))
    assert float((array.mean - model.weight.detach()).std()) == pytest.approx(0.02, rel=0.02)
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    torch.testing.assert_close(analogbnn.load_chip(tmp_path / "chip.h5", model)(torch.eye(150)), chip(torch.eye(150)))


def test_reads_correlate_by_each_time_constant_and_keep_their_shape():
    terms = [{"time": 2.0, "variance": 0.3}, {"time": 60.0, "variance": 0.5}]
    hardware = LIMITS.replace(read_interval=1.0, prediction_time=1e6)

    def reads(shape):
        device = card(spectrum={"white": 0.2, "lorentzians": terms}, read_noise={"shape": shape})
        return Array(torch.zeros(3000, 1), 1.0, device, hardware)(torch.ones(200, 1)).numpy()

    y, lags = reads("gaussian"), np.array([0, 1, 4, 30, 100])
    expected = 0.2 * (lags == 0) + 0.3 * np.exp(-lags / 2) + 0.5 * np.exp(-lags / 60)
    assert [np.mean(y[lag:] * y[: len(y) - lag]) for lag in lags] == pytest.approx(expected, abs=0.035)
    assert np.abs(reads("uniform")).max() == pytest.approx(np.sqrt(3), abs=0.01)


@pytest.mark.parametrize("correlation", [None, {"time": 1.0}])
def test_a_released_state_with_fewer_time_constants_loads(correlation):
    now, hardware = PCM.replace(correlation=correlation), Hardware(read_interval=0.01)
    with warnings.catch_warnings(action="ignore"):
        old, new = (Array(torch.eye(4), 0.1, each, hardware) for each in (now.replace(spectrum=None), now))
        new.load_state_dict(old.state_dict())
    assert torch.equal(new.mean, old.mean) and new(torch.ones(2, 4)).isfinite().all()


def test_a_hotter_chip_is_an_older_one_and_warns_beyond_the_data():
    drift = {"exponent": 0.05, "temperature": 85, "hottest": 125, "activation_energy": 1.0}
    hardware = LIMITS.replace(age=100, temperature=125, drift_compensation=False)
    array = Array(torch.ones(1, 1), 0, card(drift=drift), hardware)
    assert float(array.mean) == pytest.approx((100 * np.exp(11604.52 * (1 / 358.15 - 1 / 398.15))) ** -0.05, rel=1e-5)
    with pytest.warns(UserWarning, match="25 °C is beyond the data, of 85 to 125 °C"):
        Array(torch.ones(1, 1), 0, card(drift=drift), hardware.replace(temperature=25))


@pytest.mark.parametrize("read_voltage", [0.2, 0.0])  # which only leaves the cells' energy out
def test_the_iv_curve_bends_the_inputs(read_voltage):
    device = card(nonlinearity={"coefficients": [0.5, 4.0], "largest_voltage": 0.3})
    x = torch.linspace(-3, 3, 7)[:, None]
    volts = 0.2 * x / 3
    current = volts + 0.5 * volts**2 + 4 * volts**3
    hardware = LIMITS.replace(cost={"read_voltage": read_voltage})
    array = Array(torch.ones(1, 1), 0, device, hardware, calibration=x)
    torch.testing.assert_close(array(x), 3 * current / current[-1])


def test_a_fit_of_products_recovers_the_readout_that_made_them(run, tmp_path):
    torch.manual_seed(0)
    gains, offsets = (1 + 0.05 * torch.randn(8)).tolist(), (0.2 * torch.randn(8)).tolist()
    known = {"output_gains": gains, "output_offsets": offsets, "output_saturation": 15.0, "output_noise": 0.1}
    weights, x = torch.randn(8, 64).clamp(-2, 2), 3 * torch.rand(3000, 64) - 1.5
    measured = Array(weights, 0, GAUSSIAN, Hardware.ideal(**known), calibration=x)(x)
    for name, values in (("ideal", x @ weights.T), ("measured", 40 * measured)):
        pd.DataFrame(values.numpy()).to_csv(tmp_path / f"{name}.csv")
    run("fit", tmp_path / "measured.csv", "--kind", "products", "--targets", tmp_path / "ideal.csv", "--cell-output", 3)
    found, common = Hardware.from_file(tmp_path / "out" / "hardware.toml"), np.median(gains)
    assert np.multiply(found.output_gains, common) == pytest.approx(gains, abs=0.005)
    assert np.multiply(found.output_offsets, common) == pytest.approx(offsets, abs=0.01)
    assert (found.output_noise * common, found.output_saturation) == pytest.approx((0.1, 15), rel=0.03)
    linear = devices.fit(
        (x @ weights.T + torch.randn(3000, 8)).numpy(), targets=(x @ weights.T).numpy(), kind="products", cell_output=1
    )
    assert "output_saturation" not in linear.hardware


@pytest.mark.parametrize("step", ["recalibrate", "optimise"])
def test_compensation_removes_a_columns_gain_and_offset(step):
    torch.manual_seed(0)
    model, x = nn.Linear(8, 3), torch.randn(200, 8)
    hardware = Hardware.ideal(output_gains=[0.8, 1.1], output_offsets=[1])
    before, after = (analogbnn.deploy(model, GAUSSIAN, hardware, x, **{step: each}) for each in (False, True))
    assert (before(x) - model(x)).abs().max() > 0.5 > 1e-4 > (after(x) - model(x)).abs().max()


def test_a_hardware_file_names_its_base_and_then_only_what_differs(tmp_path):
    (tmp_path / "chip.toml").write_text('base = "HERMES"\nadc_bits = 6\n[cost]\nsamples = 4')
    base = Hardware.from_file("hermes")
    assert Hardware.from_file(tmp_path / "chip.toml") == base.replace(adc_bits=6, cost=base.cost.replace(samples=4))
    (tmp_path / "chip.toml").write_text('base = "herms"')
    with pytest.raises(ValueError, match="did you mean 'hermes'"):
        Hardware.from_file(tmp_path / "chip.toml")


@pytest.mark.parametrize("age", [300.0, 86_400.0])
def test_the_hermes_card_gives_the_conductances_of_aihwkits_model(age):
    model = pytest.importorskip("aihwkit.inference.noise.hermes").HermesNoiseModel()
    torch.manual_seed(0)
    shares = torch.tensor([0.05, 0.25, 0.5, 1.0])[:, None].expand(4, 20_000)
    programmed = model.apply_programming_noise_to_conductance(20.7 * shares)
    exponents = model.generate_drift_coefficients(20.7 * shares)
    theirs = model.apply_drift_noise_to_conductance(programmed, exponents, age - 300) / 20.7
    hardware = LIMITS.replace(age=age, drift_compensation=False)
    array = Array(shares, 0, devices.load("hermes-pcm"), hardware)
    stored = array.silicon.devices()
    ours = torch.normal(torch.tensor(stored.conductance), torch.tensor(stored.noise_std))[0, 0].T.float() / 20.7e-6
    torch.testing.assert_close([ours.mean(1), ours.std(1)], [theirs.mean(1), theirs.std(1)], rtol=0.04, atol=0)


@pytest.mark.parametrize("name", presets())
def test_a_real_chips_hardware_is_found_by_name_and_has_circuit_noise(name):
    assert specify(PCM, Hardware.from_file(name.upper())).hardware.output_noise
    with pytest.raises(ValueError, match=f"did you mean '{name}'"):
        Hardware.from_file(name[:-1])


def test_a_report_leads_with_what_the_card_lacks(run, tmp_path):
    quick = ("deploy", "--model", "regression", "--epochs", 1, "--samples", 4, "--inputs", 4, "--no-optimise")
    run(*quick, "--device", "laplace")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "realistic" not in page and "optimistic" not in page
    assert page.index("The card has no levels") < page.index("lie at a distance")
    summary = run(*quick, "--device", "pcm", "--hardware", "hermes", "--age", "1d", "--temperature", 85)
    assert (summary["hardware"]["age"], summary["hardware"]["temperature"]) == (86_400, 85)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "optimistic" not in page and "no activation energy" in page


@pytest.fixture
def validation(request):
    return runpy.run_path(str(request.config.rootpath / "scripts" / "validate_chips.py"))


@pytest.mark.real_data
def test_neurrams_accuracy_is_predicted_with_its_circuits_noise_and_not_without(validation):
    rows = itertools.islice(validation["neurram"](Path(os.environ["ANALOGBNN_DATA"]), 2), 1, 4)
    software, devices_alone, with_noise = (float(row.split("|")[3].split()[0]) for row in rows)
    assert software == 99.18 and abs(with_noise - 99.02) < 0.15 and abs(devices_alone - software) < 0.08


@pytest.mark.real_data
def test_the_default_circuit_gives_the_error_of_a_measured_fourier_transform(validation):
    data = Path(os.environ["ANALOGBNN_DATA"])
    noisy, quiet = (validation["fourier_errors"](data, Hardware(output_noise=each), 10) for each in (0.1, None))
    assert noisy[0] == pytest.approx([0.052, 0.038], abs=0.001)
    assert quiet[1:].mean() < 0.03 < noisy[1:].mean() < 0.06


@pytest.mark.real_data
def test_the_hermes_preset_gives_that_chips_kernel_error(validation):
    data = Path(os.environ["ANALOGBNN_DATA"])
    software, chip = (validation["kernel_errors"](data, each, 10) for each in (None, Hardware.from_file("hermes")))
    assert (chip - software).mean() == pytest.approx(0.2138 - 0.0962, rel=0.15)
