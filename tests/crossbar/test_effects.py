import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import devices
from crossbar import Array, Hardware
from crossbar.programming.conductance_map import ConductanceMap
from crossbar.read_cost import read_cost
from crossbar.usage import footprint, usage
from devices.cards.sections import Curve, Relaxation

GAUSSIAN, MTJ, RRAM, PCM = map(devices.load, ("gaussian", "mtj", "rram", "pcm"))
LIMITS = Hardware.ideal(device_limits=True)
# Noise of 1% of the conductance, over 10 to 100 uS.
PROPORTIONAL = RRAM.replace(
    conductance=RRAM.conductance.replace(minimum=1e-5, maximum=1e-4),
    read_noise=RRAM.read_noise.replace(
        shape=devices.Shape.parse("lognormal:0.4"), std=Curve(conductance=(1e-5, 1e-4), values=(1e-7, 1e-6))
    ),
)


def stored(array):
    return ConductanceMap(**{name: torch.from_numpy(values) for name, values in array.silicon.devices().maps.items()})


def randn(*size, seed=0):
    return torch.randn(*size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_intrinsic_pairs_reach_what_can_be_reached_and_count_the_rest():
    low, difference = 10 + 40 * randn(30, 30).sigmoid(), 50 * randn(30, 30, seed=1).tanh()
    low[0, 0], difference[0, 0] = 10, 90
    std = 0.01 * torch.hypot(low, low + difference.abs())
    array = Array(difference, std, PROPORTIONAL, LIMITS)
    torch.testing.assert_close(array.mean, difference)
    torch.testing.assert_close(array.std, std, rtol=1e-3, atol=0)
    torch.testing.assert_close(stored(array).conductance[0].amin(0).T, low * 1e-6, rtol=2e-3, atol=0)
    assert (usage(array).stds_below_floor, usage(array).stds_above_ceiling) == (0, 0)
    std[1, :7] = 0
    assert usage(Array(difference, std, PROPORTIONAL, LIMITS)).stds_below_floor == 7


@pytest.mark.parametrize("column_scaling", [False, True])
def test_a_constant_noise_gets_the_gain_that_matches_the_mean_variance(column_scaling):
    mean, std = randn(4, 50), 0.2 * randn(4, 50, seed=1).abs() * torch.arange(1, 5)[:, None]
    array = Array(mean, std, RRAM, LIMITS.replace(column_scaling=column_scaling))
    expected = std.square().mean(1 if column_scaling else (0, 1), keepdim=True).sqrt()
    torch.testing.assert_close(array.std, expected.expand(4, 50), rtol=0.01, atol=0)


@pytest.mark.parametrize(("error", "given_up"), [(0.001, True), (0.05, False)])
def test_the_range_is_given_up_for_noise_only_while_programming_errors_are_smaller(error, given_up):
    errors = PCM.programming.replace(std=Curve(conductance=(1e-5, 1e-4), values=(error * 1e-5, error * 1e-4)))
    mean = randn(40, 50).clamp(-2, 2)
    array = Array(mean, torch.full_like(mean, 0.5), PROPORTIONAL.replace(programming=errors), LIMITS)
    noise = 0.01 * stored(array).conductance[0].clamp(1e-5, 1e-4).norm(dim=0).T  # of each pair, as it was programmed
    std = torch.full_like(mean, 0.5) if given_up else noise * 2 / 9e-5  # the largest weight takes the whole span
    torch.testing.assert_close(array.std, std, rtol=0.02 if given_up else 1e-6, atol=0)
    assert ((array.mean - mean) / std).std() == pytest.approx(error / 0.01, rel=0.08)


def test_both_devices_of_a_pair_are_noisy_and_their_skews_partly_cancel():
    array = Array(torch.tensor([[1.0, 0.0, -1.0]]), 0, PROPORTIONAL, LIMITS)
    y = array(torch.eye(3).repeat(200_000, 1)).view(-1, 3).double().numpy()
    skew = PROPORTIONAL.shape.skew * (100**3 - 10**3) / (100**2 + 10**2) ** 1.5
    assert y.std(0) == pytest.approx(np.hypot([1, 0.1, 1], 0.1) / 90, rel=0.01)
    assert stats.skew(y) == pytest.approx([skew, 0, -skew], abs=0.05)


@given(st.sampled_from(["differential", "offset"]), st.integers(3, 9), st.integers(1, 3), st.booleans())
def test_slices_and_mappings_round_to_their_codes(mapping, levels, slices, column_scaling):
    hardware = Hardware.ideal(rows=4, mapping=mapping, levels=levels, slices=slices, column_scaling=column_scaling)
    mean, x = randn(5, 9, seed=levels), randn(6, 9)
    steps = (levels**slices - 1) // (2 if mapping == "offset" else 1)
    step = mean.abs().amax(1 if column_scaling else (0, 1), keepdim=True) / steps
    array = Array(mean, 0, MTJ, hardware)
    torch.testing.assert_close(array(x), x @ ((mean / step).round() * step).T)
    assert len(stored(array).conductance.unique()) <= levels
    assert 6e-6 <= stored(array).conductance.min() <= stored(array).conductance.max() <= 18.000001e-6


def test_an_offset_takes_up_the_adcs_range_and_column_scaling_frees_it():
    mean, x = randn(8, 64) * torch.logspace(-2, 0, 8)[:, None], randn(500, 64, seed=1).abs()

    def error(**changes):
        return (Array(mean, 0, MTJ, Hardware.ideal(adc_bits=8, **changes), calibration=x)(x) - x @ mean.T)[:, 0].std()

    assert error(mapping="offset") > 5 * error() > 100 * error(column_scaling=True)


def test_output_noise_is_a_share_of_one_cell_at_full_scale_for_each_tile():
    array = Array(
        torch.full((2, 8), 3.0), 0, MTJ, Hardware.ideal(rows=2, output_noise=0.1), calibration=torch.full((1, 8), 5.0)
    )
    assert array(torch.zeros(40_000, 8)).std(0) == pytest.approx(0.1 * 3 * 5 * 2, rel=0.015)


@pytest.mark.parametrize("engine", ["exact", "gaussian"])
@pytest.mark.parametrize(
    ("device", "noise_pulse", "by_bits"),
    [(GAUSSIAN, "analog", False), (GAUSSIAN, "bit-serial", True), (RRAM, "analog", True)],
)
def test_each_bit_plane_is_a_read_of_its_own(device, noise_pulse, by_bits, engine):
    hardware = LIMITS.replace(dac_bits=5, bit_serial=True, noise_pulse=noise_pulse)
    array = Array(torch.full((1, 1), 2.0), 0.5, device, hardware, engine=engine, calibration=torch.full((1, 1), 15.0))
    for code, sum_of_bits in ((15, 1 + 4 + 16 + 64), (-11, 1 + 4 + 64), (8, 64)):
        y = array(torch.full((40_000, 1), float(code)))
        assert y.mean().item() == pytest.approx(2 * code, abs=0.15)
        assert y.var().item() == pytest.approx(0.25 * (sum_of_bits if by_bits else code**2), rel=0.05)


def test_bit_serial_inputs_through_calibrated_adcs_give_the_product():
    mean, x = randn(5, 20), randn(300, 20, seed=1)
    y = Array(mean, 0, GAUSSIAN, Hardware(rows=8, bit_serial=True, output_noise=None), calibration=x)(x)
    assert (y - x @ mean.T).std() < 0.02 * (x @ mean.T).std()


def test_programming_error_has_its_shape_and_is_fixed():
    hardware = Hardware.ideal(mapping="offset", programming_error=0.02, programming_shape="lognormal:0.5")
    mean = randn(150, 150).tanh()
    array = Array(mean, 0, MTJ, hardware)
    errors = (array(torch.eye(150)).T - mean) / (0.02 * 2 * mean.abs().max())
    assert stats.kstest(errors.flatten(), hardware.programming_shape.cdf).pvalue > 1e-3
    assert stats.kstest(errors.flatten(), "norm").pvalue < 1e-9
    assert torch.equal(array(mean), array(mean))


def test_conductances_clipped_at_zero_are_counted():
    array = Array(torch.ones(100, 100), 0, GAUSSIAN, Hardware.ideal(programming_error=0.01))
    assert usage(array).conductances_clipped_at_zero == int((stored(array).conductance == 0).sum())
    assert usage(array).conductances_clipped_at_zero == pytest.approx(5000, abs=200)


def test_stuck_devices_and_noise_spread_have_their_statistics():
    mean = torch.zeros(200, 200)
    mean[0, 0] = 1
    array = Array(mean, 0.1, MTJ, Hardware.ideal(mapping="offset", stuck_low=0.03, stuck_high=0.01, noise_spread=0.3))
    for stuck, share in ((array.mean < -0.99, 0.03), (array.mean > 0.99, 0.01)):
        assert stats.binomtest(int(stuck.sum()), 40_000, share).pvalue > 1e-3
    assert array.std.log().std().item() == pytest.approx(0.3, rel=0.02)
    assert array.std.square().mean().item() == pytest.approx(0.01, rel=0.015)


def test_switching_one_effect_off_changes_no_other():
    mean, x = randn(20, 20), randn(5, 20)
    both, alone = (Array(mean, 0.1, MTJ, Hardware.ideal(programming_error=0.02, stuck_high=s)) for s in (0.1, None))
    same = stored(both).conductance == stored(alone).conductance
    assert (stored(both).conductance[~same] == 18e-6).all() and 0.85 < same.double().mean() < 0.95
    torch.testing.assert_close(both(x) - x @ both.mean.T, alone(x) - x @ alone.mean.T)


def test_power_law_drift_and_its_compensation():
    mean = torch.ones(100, 100)

    def held(**changes):
        return Array(mean, 1e-3, PCM, Hardware.ideal(**changes)).mean

    exponents = -held(age=2e4, drift_compensation=False).log() / np.log(2e4 / 20)
    assert (exponents.mean().item(), exponents.std().item()) == pytest.approx((0.049, 0.008), rel=0.03)
    assert held(age=2e4).mean().item() == pytest.approx(1, abs=1e-3)
    assert torch.equal(held(age=20), held())


def test_compensation_is_not_fooled_by_read_noise():
    assert (Array(randn(20, 20), 50.0, PCM, LIMITS.replace(age=20)).calibration.gains == 1).all()


def test_relaxation_is_interpolated_in_log_age_and_warns_past_the_measurements():
    def flat(*values):
        return tuple(Curve(conductance=(1e-5,), values=(value,)) for value in values)

    drift = Relaxation(
        shape=GAUSSIAN.shape, ages=(1, 100), shift=flat(-1e-6, -3e-6), std=flat(2e-7, 4e-7), origin="assumed"
    )

    def moved(age):
        hardware = Hardware.ideal(mapping="offset", age=age)
        return stored(Array(torch.ones(100, 100), 0, MTJ.replace(drift=drift), hardware)).conductance - 18e-6

    assert (moved(10).mean().item(), moved(10).std().item()) == pytest.approx((-2e-6, 3e-7), rel=0.03)
    with pytest.warns(UserWarning, match="past the last measured age"):
        assert torch.equal(moved(1e6), moved(100))


@pytest.mark.parametrize("name", ["gaussian", "lognormal:0.5", "two-level:0.2"])
def test_correlated_reads_keep_the_shape_and_decay_as_stated(name):
    device, hardware = devices.load(name), Hardware.ideal(read_interval=1e-3, correlation_time=5e-3)
    y = Array(torch.zeros(40, 1), 1.0, device, hardware)(torch.ones(20_000, 1)).double().numpy()
    apart, levels = y[::50].ravel(), np.array([-1.0, -0.2, 0.5, 2.5])
    expected = device.shape.cdf(levels)
    assert (
        np.abs((apart[:, None] <= levels).mean(0) - expected) <= 4 * np.sqrt(expected * (1 - expected) / len(apart))
    ).all()
    if device.shape.atoms is None:
        scores = stats.norm.ppf(device.shape.cdf(y))
        assert [(scores[k:] * scores[:-k]).mean() for k in (1, 5, 15)] == pytest.approx(
            np.exp([-0.2, -1, -3]), abs=0.015
        )
    assert np.abs(np.corrcoef(y[::50].T) - np.eye(40)).max() < 5 / 20


@pytest.mark.filterwarnings("ignore:.*sampling interval")
def test_measured_rram_noise_is_frozen_at_100_ns_and_keeps_its_state_across_calls():
    x, stored = randn(60, 9).float(), io.BytesIO()
    whole, parts, loaded = (
        Array(torch.zeros(99, 9), 1.0, RRAM, LIMITS.replace(rows=4, read_interval=1e-7)) for _ in range(3)
    )
    first = parts(x[:25])
    torch.save(parts.state_dict(), stored)
    loaded.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    assert torch.equal(whole(x), torch.cat([first, loaded(x[25:])]))
    y = whole(torch.ones(100, 9))
    assert y.std(0).mean() < 0.02 * y.std(1).mean()
    assert y.std(1).mean().item() == pytest.approx(3, rel=0.25)


def test_counts_are_what_a_read_does():
    x, hardware = randn(7, 10), Hardware(rows=4, columns=3, dac_bits=4, adc_bits=6, slices=2, bit_serial=True)
    hardware = hardware.replace(cost={"adc_energy": 5e-15})
    array = Array(randn(5, 10), 0.1, MTJ, hardware, calibration=x)
    array(x)
    cost, constants = read_cost(footprint(array), hardware), hardware.cost
    assert (usage(array).tiles, usage(array).cells) == (3 * 6, 50 * 5)  # two slices, and the noise cells
    assert (cost.pulses, cost.tile_reads, cost.dac_conversions) == (3, 6 * 7, 20 * 7)
    assert cost.adc_conversions == array.program.adc.conversions / 7 == 15 * 7
    assert cost.items["ADCs"].energy == pytest.approx(105 * 64 * constants.adc_energy, abs=0)


@pytest.mark.parametrize("device", [RRAM, PCM])
def test_an_all_zero_layer_on_intrinsic_cells(device):
    x = randn(4, 3)
    assert not Array(torch.zeros(2, 3), 0, device, Hardware(column_scaling=True), calibration=x)(x).any()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"conductance_range": (2e-6, 2e-6)}, "conductance_range"),
        ({"row_resistance": -1}, "row_resistance"),
        ({"age": -1}, "age"),
        ({"read_interval": 0}, "read_interval"),
        ({"stuck_low": 0.6, "stuck_high": 0.6}, "stuck_low"),
        ({"column_resistance": 1}, "set conductance_range"),
        ({"slices": 2}, "set levels"),
        ({"mapping": "offset", "levels": 2}, "mapping"),
        ({"bit_serial": True}, "dac_bits"),
        ({"cost": {"adc_enrgy": 1}}, "adc_energy"),
    ],
)
def test_impossible_hardware_is_refused_by_name(changes, cause):
    with pytest.raises(ValueError, match=cause):
        Array(torch.ones(2, 2), 1, GAUSSIAN, Hardware.ideal(**changes))


@pytest.mark.parametrize("changes", [{"conductance_range": (0, 1e-3)}, {"age": 5}, {"read_interval": 1e-7}])
def test_what_the_card_does_not_know_warns(changes):
    with pytest.warns(UserWarning, match=next(iter(changes))):
        Array(torch.ones(2, 2), 1, RRAM, Hardware(**changes))


OPTIONAL = {
    "mapping": "offset",
    "slices": 2,
    "column_scaling": True,
    "bit_serial": True,
    "std_quantile": 0.8,
    "programming_error": 0.01,
    "noise_spread": 0.2,
    "stuck_low": 0.05,
    "age": 1e4,
    "row_resistance": 30,
    "correlation_time": 1,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=60)
@given(st.sampled_from([MTJ, RRAM, PCM]), st.sets(st.sampled_from(sorted(OPTIONAL))))
def test_any_mix_of_effects_reads_what_the_array_says_it_holds(device, chosen):
    hardware = Hardware(rows=4, columns=2, levels=32, dac_bits=6, adc_bits=14, read_interval=100, output_noise=None)
    mean, x = randn(3, 7), torch.tensor([[1.0, -2, 4, 8, -16, 0, 2]]).double()
    mean[1] = 0
    # Inputs of one bit each have the same variance whether or not they go in bit by bit.
    array = Array(mean, 0.2 * randn(3, 7, seed=1).abs(), device, hardware.replace(**{k: OPTIONAL[k] for k in chosen}))
    array.calibrate(torch.cat([31 * randn(200, 7).sign(), x]))
    y, std = array(x.expand(4000, 7)), (x**2 @ array.std.T**2).sqrt()[0]
    assert ((y.mean(0) - array.mean @ x[0]).abs() < 0.08 * std + 0.05).all()
    torch.testing.assert_close(y.std(0), std, rtol=0.08, atol=0.05)


@pytest.mark.parametrize("hardware", [Hardware.ideal(programming_error=0.01), Hardware(rows=400, age=1e4)])
def test_a_large_array_is_programmed_in_blocks_with_one_gain_and_errors_of_their_own(hardware):
    mean = randn(1, 300).T.expand(300, 800) * torch.tensor([1.0] * 799 + [3.0])
    array = Array(mean, 0.1, PCM if hardware.age else MTJ, hardware)
    errors, devices = array.mean - mean, stored(copy.deepcopy(array))
    assert len(errors.unique(dim=1).T) == 800 and errors.std() < 0.5
    gains = array.program.by_row(array.calibration.gains * array.program.full_scale) / array.spec.span
    assert len(array.calibration.gains.unique()) == (4 if hardware.age else 1)
    held = (devices.conductance[0, 0] - devices.conductance[0, 1]) * gains
    torch.testing.assert_close(held.T.float(), array.mean.float(), atol=1e-5, rtol=1e-5)


def test_a_column_of_vanishing_means_does_not_spoil_its_tiles_adc():
    mean, x = randn(2, 50) * torch.tensor([[1.0], [1e-12]]), randn(200, 50)
    array = Array(mean, 0.01, MTJ, Hardware(column_scaling=True, device_limits=False, output_noise=None), calibration=x)
    assert (array(x) - x @ mean.T).std() < 0.3


def test_a_quantile_of_the_stds_sets_the_ceiling_and_the_ratio_the_floor():
    std = torch.arange(1.0, 102)[None]
    array = Array(torch.zeros(1, 101), std, MTJ, Hardware.ideal(std_quantile=0.9, noise_ratio=9.1))
    torch.testing.assert_close(array.std, std.clamp(10, 91) * (2 * std**2 > 100))
    assert (usage(array).stds_below_floor, usage(array).stds_above_ceiling) == (9, 10)


def test_an_intrinsic_card_takes_a_noise_ratio_that_is_off_and_no_other():
    Array(torch.ones(2, 2), 0.1, devices.load("pcm"), Hardware(noise_ratio="off"))
    with pytest.raises(ValueError, match="limit of a tunable noise cell"):
        Array(torch.ones(2, 2), 0.1, devices.load("pcm"), Hardware(noise_ratio=4))
