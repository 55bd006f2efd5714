"""What is done to save time changes no result, and the time that is announced follows the work."""

import platform
import subprocess
import sys

import numpy as np
import pytest
import threadpoolctl
import torch
from scipy import optimize, stats
from torch import nn

import analogbnn
import devices
from analogbnn.comparing import duration
from analogbnn.comparing.comparison import Reference
from analogbnn.comparing.rounds import Rounds
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.nn.examples import Examples
from analogbnn.progress import silent
from analogbnn.studies.grids.runner import attempt
from analogbnn.tasks.monte_carlo import draw_blocks
from analogbnn.tasks.scoring import representative
from crossbar import Hardware
from crossbar.programming.spec import specify

X = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))


class Gaussian(nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def forward(self, x):
        return self.shift + torch.randn(len(x), 1)


def test_oversampling_the_reference_narrows_the_distance_by_its_closed_form_and_adds_no_bias():
    def distance(oversampling):
        reference = Reference(Gaussian(0.0), Examples(torch.zeros(8000, 1)), 64, 1, None, 0, oversampling=oversampling)
        return reference.judge(Gaussian(0.0))[1].outputs

    plain, oversampled = distance(1), distance(4)
    narrower = (oversampled.high - oversampled.low) / (plain.high - plain.low)
    assert narrower == pytest.approx((1 + 1 / 4) / 2, rel=0.1)  # as 1 / n + 1 / m
    assert abs(oversampled.distance) < oversampled.high - oversampled.low


def test_an_oversampled_reference_finds_a_known_distance():
    shift = optimize.brentq(lambda s: 8**0.5 * (stats.foldnorm.mean(s / 2**0.5) - stats.halfnorm.mean()) - 0.005, 0, 1)
    reference = Reference(Gaussian(0.0), Examples(torch.zeros(16_000, 1)), 64, 1, None, 0, oversampling=4)
    found = reference.judge(Gaussian(shift))[1].outputs
    assert abs(found.distance - 0.005) < found.high - found.low < 0.001


def test_a_representative_sample_has_the_whole_sets_error_far_more_nearly_than_a_random_one():
    generator = torch.Generator().manual_seed(0)
    data = Examples(torch.zeros(2000, 1), torch.randn(2000, 1, generator=generator) ** 3)
    network, task = nn.Linear(1, 2, bias=False), analogbnn.Regression()

    def scatter(samples):
        return np.sqrt(np.mean([float(each.targets.abs().mean() - data.targets.abs().mean()) ** 2 for each in samples]))

    chosen = [representative(data, 500, network, task, seed) for seed in range(12)]
    assert all(len(each.targets.unique()) == 500 for each in chosen)
    assert scatter(chosen) < scatter(data.sample(500, seed) for seed in range(12)) / 3


def test_a_large_deterministic_regression_still_draws_each_samples_observation_noise():
    network = nn.Sequential(nn.Linear(6, 120_000), nn.Linear(120_000, 2))
    ((_, draws),) = draw_blocks(network, Examples(X[:3]), 5, analogbnn.Regression(), 0)
    assert (draws["predictive"].std(1) > 0).all()


def test_a_point_runs_on_one_thread_of_blas():
    def threads(_):
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        assert attempt(threads, Sampling())["result"] <= {1}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_activations_are_not_faulted_in_again():
    code = """
import resource, sys
from analogbnn.heap import reuse_freed_memory
if sys.argv[1] == "reuse":
    reuse_freed_memory()
bytearray(50_000_000)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(5):
    bytearray(50_000_000)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    reused, plain = (int(subprocess.check_output([sys.executable, "-c", code, way])) for way in ("reuse", "plain"))
    assert reused < plain / 10


def test_the_estimated_time_follows_the_passes_that_a_study_needs(monkeypatch):
    monkeypatch.setattr(duration, "seconds_an_example", lambda *_: 1.0)

    def seconds(bayesian, noisy, samples):
        settings = Sampling(engine="auto", samples=samples, inputs=20, optimise=False)
        spec = specify(devices.load("mtj"), Hardware() if noisy else Hardware.ideal())
        return duration.study_seconds(nn.Linear(6, 3), Examples(X, X), 0, settings, 10, 0, bayesian, spec)

    assert seconds(False, False, 10) == seconds(False, False, 1000) < seconds(False, True, 10) < seconds(True, True, 10)
    assert seconds(False, True, 1010) - seconds(False, True, 10) >= 1000 * 20  # no chip beats the float network


def test_a_patch_embedding_does_not_make_a_transformer_as_slow_as_a_convolutional_network(monkeypatch):
    monkeypatch.setattr(duration, "seconds_an_example", lambda *_: 1.0)
    dense, patches = nn.Linear(100, 100), nn.Conv1d(3, 10, 3)

    def seconds(*layers):
        spec = specify(devices.load("pcm"), Hardware())
        return duration.study_seconds(nn.Sequential(*layers), Examples(X, X), 0, Sampling(), 1, 0, False, spec)

    assert seconds(patches, dense) == pytest.approx(seconds(dense), rel=0.05)
    assert seconds(patches) > 2 * seconds(dense)


@pytest.mark.parametrize("prediction_samples", [20, 32, 40])
def test_each_round_has_more_samples_than_the_last(prediction_samples):
    rounds = Rounds(Gaussian(0.0), Examples(X), None, prediction_samples, None, 0, silent, is_oversampled=True)
    assert rounds.counts[0] == 2 * prediction_samples and (np.diff(rounds.counts) > 0).all()


def test_a_few_samples_are_judged_against_as_many():
    assert Rounds(Gaussian(0.0), Examples(X), 8, 1, None, 0, silent, is_oversampled=True).at(8).further is None
