import re

import numpy as np
import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.cost import prediction_cost
from analogbnn.training.hardware_aware import device_in_the_loop
from crossbar import Hardware
from crossbar.nonidealities import NON_IDEALITIES, active_anywhere, without
from crossbar.programming.spec import specify
from devices.cards.sections import Curve

MTJ, PCM, RRAM = map(devices.load, ("mtj", "pcm", "rram"))
QUICK = ("--epochs", 10, "--samples", 40, "--inputs", 60)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("device", [MTJ, PCM.replace(read_noise=RRAM.read_noise)])
def test_each_effect_switches_off_alone_and_all_off_is_ideal(device):
    hardware = Hardware(
        **{"programming_error": 0.01, "noise_spread": 0.1, "stuck_low": 0.01, "row_resistance": 1, "output_noise": 0.1},
        **{"read_interval": 1, "correlation_time": 5, "bit_serial": True, "age": 100 if device.drift else None},
        **{"output_gains": [0.9], "output_saturation": 50},
        **{"adc_offset": 1, "adc_gain_error": 0.01, "adc_nonlinearity": 1},
    )
    device = device.replace(nonlinearity={"coefficients": [1.0], "largest_voltage": 0.2})
    active = active_anywhere(device, hardware)
    assert len(active) >= len(NON_IDEALITIES) - 4
    for kind in active:
        needs_it = [other for other in active if other is kind or (other.within_adc and kind.name == "ADC")]
        assert active_anywhere(*without([kind], device, hardware)) == [each for each in active if each not in needs_it]
    bnn, x = analogbnn.to_bayesian(nn.Linear(9, 4)), torch.randn(5, 9)
    bare = analogbnn.deploy(bnn, *without(active, device, hardware))
    torch.testing.assert_close(bare(x), analogbnn.deploy(bnn, devices.load("gaussian"), Hardware.ideal())(x))


@pytest.mark.slow
@pytest.mark.in_full
def test_the_budget_finds_the_planted_fault_and_chips_differ(run, tmp_path):
    (tmp_path / "chip.toml").write_text('stuck_high = 0.02\ndac_bits = "off"\n[cost]\nadc_energy = 1e-15\n')
    summary = run(
        "deploy", "--device", "laplace", "--hardware", tmp_path / "chip.toml", "--budget", "--chips", 3, *QUICK
    )
    worst, *rest = summary["budget"]["effects"]
    assert (worst["effect"], len(rest)) == ("stuck devices", 3)
    assert worst["alone"]["outputs"]["low"] > 0.1 > 0.02 > worst["left_out"]["outputs"]["distance"]
    assert set(summary["budget"]["layers"]) == {"hidden1", "hidden2", "head"}
    lot = summary["chips"]
    assert lot["spreads"]["distance"]["std"] == pytest.approx(np.std([d["distance"] for d in lot["distances"]], ddof=1))
    assert (lot["good"], lot["good_high"]) == pytest.approx((0, 1 - 0.025 ** (1 / 3)))
    assert "given" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("reads", [0.05, 5.0, 1e7])
def test_correlated_reads_lose_samples_but_keep_their_distribution(reads):
    bnn, samples = analogbnn.to_bayesian(nn.Linear(4, 40)), 60
    hardware = Hardware.ideal(read_interval=1, correlation_time=reads)
    result = analogbnn.compare(
        bnn, analogbnn.deploy(bnn, devices.load("gaussian"), hardware), torch.randn(50, 4), samples
    )
    lags = np.abs(np.subtract.outer(*[np.arange(samples)] * 2))
    assert result.effective_samples == pytest.approx(1 / np.exp(-lags / reads).mean(), rel=0.1)
    assert result.outputs.low < 0 < result.outputs.high < 0.02


@pytest.mark.slow
def test_the_effective_samples_head_the_report(run, tmp_path):
    (tmp_path / "chip.toml").write_text('read_interval = 1e-7\noutput_noise = "off"')
    summary = run("deploy", "--device", "rram", "--hardware", tmp_path / "chip.toml", *QUICK)
    assert summary["effective_samples"] < 3
    report = (tmp_path / "out" / "report.html").read_text()
    assert re.search('class="headline bad">Different: .* Reads are correlated: .{1,20} 10 samples are worth', report)
    assert "a longer read_interval" in report and "more Monte Carlo samples" not in report
    assert "faster noise went unmeasured" in report


def test_the_cost_of_a_convolution_by_hand():
    x = torch.randn(1, 3, 6, 6)
    chip = analogbnn.deploy(analogbnn.to_bayesian(nn.Conv2d(3, 8, 3)), RRAM, Hardware(rows=16), x)
    cost, reads = prediction_cost(chip, x, samples=10), 10 * 16
    assert (cost.cells, cost.tiles, cost.tile_reads) == (2 * 27 * 8, 2, 2 * reads)
    assert (cost.dac_conversions, cost.adc_conversions) == (27 * reads, 2 * 8 * reads)
    assert (cost.digital_macs, cost.digital_random_numbers) == (2 * 27 * 8 * reads, 8 * reads)
    assert cost.latency == pytest.approx(reads * RRAM.correlation.independent_interval)
    siemens = chip.map.arrays[0].silicon.devices().conductance.sum().item()
    assert cost.cell_energy / (reads * 0.9 * 0.25**0.5 * 0.2 * siemens * 1e-8) == pytest.approx(1)


def test_recalibration_undoes_a_loss_of_gain():
    model, x = nn.Conv2d(4, 6, 3, groups=2), torch.rand(200, 4, 5, 5)
    bnn, hardware = analogbnn.to_bayesian(model, std=0), Hardware.ideal(age=1e7, drift_compensation=False)
    plain, mended = (analogbnn.deploy(bnn, PCM, hardware, x[:100], recalibrate=each) for each in (False, True))
    assert (mended(x) - model(x))[100:].square().mean() < 0.1 * (plain(x) - model(x))[100:].square().mean()


@pytest.mark.parametrize("column_scaling", [False, True])
@pytest.mark.parametrize("device", [MTJ, RRAM, PCM.replace(programming=None, spectrum=None)])
def test_constrained_weights_are_held_as_they_are(device, column_scaling):
    bnn, hardware = (
        analogbnn.to_bayesian(nn.Linear(30, 20)),
        Hardware.ideal(device_limits=True, column_scaling=column_scaling),
    )
    posterior = bnn.map.posterior
    posterior.log_std.data += 2 * torch.randn(20, 30)

    def errors():
        array = analogbnn.deploy(bnn, device, hardware).map.arrays[0]
        of_stds = (array.std - posterior.std).abs() / posterior.std.clamp_min(1e-4)
        return (array.mean - posterior.mean).abs().max(), of_stds.quantile(0.95)

    assert errors()[1] > 0.9
    with device_in_the_loop(bnn, specify(device, hardware)):
        (bnn(torch.randn(4, 30)).sum() + analogbnn.kl(bnn)).backward()
        assert posterior.constraint.log_full_scale.grad.abs().sum() > 0
    assert errors()[0] < 1e-6 and errors()[1] < 0.03


@pytest.mark.parametrize("std", [1e-4, 10])
def test_training_draws_the_programming_error_that_a_chip_has_at_the_pairs_level(std):
    one_percent = Curve(conductance=(1e-5, 1e-4), values=(1e-7, 1e-6))
    device = RRAM.replace(
        conductance=RRAM.conductance.replace(minimum=1e-5, maximum=1e-4),
        read_noise=RRAM.read_noise.replace(std=one_percent),
        programming=PCM.programming.replace(std=one_percent.replace(values=(3e-7, 3e-6))),
    )
    bnn, hardware = analogbnn.to_bayesian(nn.Linear(100, 100), std), Hardware.ideal(device_limits=True)
    posterior = bnn.map.posterior
    with device_in_the_loop(bnn.train(), specify(device, hardware)):
        drawn, noise = posterior.moments()
    assert ((drawn - posterior.mean) / noise).std().item() == pytest.approx(3, rel=0.04)


@pytest.mark.parametrize("std", [1e-4, 1.0])
def test_training_draws_the_greater_of_the_posteriors_noise_and_the_circuits(std):
    bnn = analogbnn.to_bayesian(nn.Linear(30, 20, bias=False), std)
    hardware, x = Hardware.ideal(output_noise=1.0), torch.ones(4000, 30)
    with device_in_the_loop(bnn.eval(), specify(devices.load("gaussian"), hardware)), torch.no_grad():
        drawn = bnn(x).var(0).mean().item()
    of_the_circuit = bnn.map.posterior.mean.abs().max().item() ** 2
    assert drawn == pytest.approx(max(30 * std**2, of_the_circuit), rel=0.03)


@pytest.mark.slow
def test_training_for_rram_keeps_the_score_and_the_uncertainty(run):
    summary = run("deploy", "--device", "rram", "--train-for-device", "--samples", 100)
    free = summary["remedy"]["software"]
    assert summary["analog"]["nll"] < free["nll"] + 0.03
    assert 0.5 < summary["analog"]["epistemic_entropy"] / free["epistemic_entropy"] < 2
    assert summary["remedy"]["changes"]["nll"]["change"] == pytest.approx(
        summary["analog"]["nll"] - summary["remedy"]["software"]["nll"]
    )


@pytest.mark.slow
def test_stds_that_an_intrinsic_cell_cannot_reach_do_not_cost_the_other_columns_their_noise(run):
    """Unused units keep their prior's wide stds. ADC ranges for those would leave the others 60% of their variance."""
    summary = run("deploy", "--device", "rram", "--samples", 32, "--engine", "gaussian")
    assert summary["outputs"]["distance"] < 0.02 and summary["uncertainty_kept"] > 0.8
