import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import devices
from analogbnn.stats.divergences import energy_distances

QUICK = ("--epochs", 10, "--samples", 20, "--inputs", 40)


@pytest.mark.in_full
def test_digits_on_mtj(run, tmp_path):
    summary = run("deploy", "--device", "mtj", "--model", "digits", "--epochs", 10)
    assert summary["engine"] == "exact"
    assert summary["software"]["accuracy"] > 0.9 and summary["analog"]["accuracy"] > 0.9
    assert summary["ideal"]["outputs"]["verdict"] == "equivalent"
    assert summary["nearest"]["outputs"]["low"] > 5 * summary["outputs"]["high"]
    assert [layer["name"] for layer in summary["layers"]] == ["hidden1", "hidden2", "head"]
    with h5py.File(tmp_path / "out" / "samples.h5") as file:
        distances = energy_distances(file["software/outputs"][:], file["analog/outputs"][:])
    assert distances.shape == (250, 10)
    assert distances.mean() == pytest.approx(summary["outputs"]["distance"])
    report = (tmp_path / "out" / "report.html").read_text()
    assert "read noise simulated" in report and "KL weight" in report
    assert report.count("<img") == report.count('src="data:image/png') > 8


def test_regression_on_an_ideal_gaussian_is_equivalent(run):
    summary = run("deploy", "--device", "gaussian", "--ideal", "--model", "regression", "--epochs", 10)
    assert summary["outputs"]["verdict"] == summary["predictive"]["verdict"] == "equivalent"
    assert summary["analog"]["mae"] == pytest.approx(summary["software"]["mae"], abs=0.01)
    assert summary["hardware"]["adc_bits"] is None


def test_a_users_text_stays_text_and_the_gaussian_engine_is_flagged(run, tmp_path, samples):
    devices.load("two-level:0.3").replace(name="<script>$x^", description="<script>[/b]").save(tmp_path / "card.json")
    hardware = ("--hardware", samples / "hardware-v1.toml")
    summary = run("deploy", "--device", tmp_path / "card.json", "--engine", "gaussian", *hardware, *QUICK)
    report = (tmp_path / "out" / "report.html").read_text()
    assert "<script>" not in report and "&lt;script&gt;$x^" in report
    assert "no evidence" in report
    assert summary["hardware"]["adc_bits"] == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--device", "mjt"), "unknown device 'mjt'"),
        (("--device", "student-t:2"), "no finite variance"),
        (("--model", "digit"), "did you mean 'digits'"),
        (("--engine", "fast"), "unknown engine"),
        (("--samples", 1), "samples"),
        (("--samples", 10**10), "limit"),
        (("--epochs", 0), "epochs"),
        (("--hardware", "absent.toml"), "absent.toml"),
        (("--hardware", "a.toml", "--ideal"), "--ideal"),
        (("--model", "utkface", "--data", "absent"), "absent"),
    ],
)
def test_a_mistake_ends_with_one_message(refused, arguments, cause):
    assert cause in refused("deploy", *arguments)


def test_a_misspelt_hardware_setting_is_named(refused, tmp_path):
    (tmp_path / "chip.toml").write_text("adc_bit = 4")
    assert "chip.toml" in (message := refused("deploy", "--hardware", tmp_path / "chip.toml"))
    assert "did you mean 'adc_bits'" in message


def test_the_scripts_help_starts_without_torch():
    script = Path(__file__).parents[2] / "scripts" / "deploy.py"
    result = subprocess.run([sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True)
    assert "--device" in result.stdout
    assert "typer" in result.stderr and "torch" not in result.stderr
