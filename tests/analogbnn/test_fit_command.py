import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import devices
from analogbnn.cli.app import main
from calibration_data import measured
from devices.cards.library import built_in
from devices.files import sha256


@pytest.fixture
def probe_file(tmp_path):
    rng = np.random.default_rng(0)
    parts = [
        pd.DataFrame({"state": name, "cell": cell, "t (ms)": range(800), "G (uS)": rng.laplace(g, g / 100, 800)})
        for name, g in (("<script>", 10), ("$x^", 30), ("_[/b]", 60))
        for cell in (1, 2)
    ]
    pd.concat(parts).to_csv(tmp_path / "probe.csv", index=False)
    return tmp_path / "probe.csv"


@pytest.mark.slow
def test_from_a_file_to_a_card_to_a_chip(run, probe_file, tmp_path):
    summary = run("fit", probe_file)
    assert summary["family"] == "laplace"
    assert [state["mean"] for state in summary["states"]] == pytest.approx([10e-6, 30e-6, 60e-6], rel=0.01)
    assert [state["state"] for state in summary["states"]] == ["<script>", "$x^", "_[/b]"]
    report = (tmp_path / "out" / "report.html").read_text()
    assert "<script>" not in report and "&lt;script&gt;" in report and "Q-Q plot" in report
    card = devices.load(tmp_path / "out" / "device.json")
    assert (card.kind, card.origins, card.read_noise.sources[0].sha256) == (
        "intrinsic",
        {"measured"},
        sha256(probe_file),
    )
    assert card.correlation.sampling_interval == pytest.approx(1e-3)
    deployed = run("deploy", "--device", tmp_path / "out" / "device.json", "--epochs", 10, "--inputs", 30)
    assert deployed["analog"]["accuracy"] > 0.85


@pytest.mark.slow
def test_a_simulated_trace_stays_simulated_and_torch_is_not_imported(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "fit.py"
    command = [sys.executable, "-X", "importtime", script, built_in()["ecram"].with_suffix(".h5"), "--out", tmp_path]
    imports = subprocess.run([*command, "--family", "gaussian"], capture_output=True, text=True, check=True).stderr
    assert "scipy" in imports and " torch\n" not in imports
    assert devices.load(tmp_path / "device.json").origins == {"simulated"}


def test_a_mistake_writes_nothing(refused, probe_file):
    assert "1 'state', 2 'cell'" in refused("fit", probe_file, "--value", "current")
    assert "kind" in refused("fit", probe_file, "--kind", "noise")
    assert "no such file" in refused("fit", "absent.csv")


def test_devices_lists_and_shows(capsys):
    for arguments in (["devices"], ["devices", "pcm"]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("mtj", "ecram", "rram", "student-t:DF", "published", "sha256"))


@pytest.fixture
def measurements():
    return Path(os.environ["ANALOGBNN_DATA"]) / "measurements"


@pytest.mark.real_data
def test_rram_noise_beats_a_gaussian_on_held_out_blocks(run, measurements):
    path = measurements / "stanford-rram" / "techA_tsdata.min.tsv.gz"
    summary = run("fit", path, "--rows", "--skip-columns", 2, "--unit", "S")
    assert [state["std"] for state in summary["states"]] == pytest.approx(np.loadtxt(path)[:, 2:].std(1, ddof=1))
    chosen = next(each for each in summary["ranking"] if each["family"] == summary["family"])
    assert chosen["gain"] > 2 * chosen["error"] > 0


@pytest.mark.real_data
def test_relaxation_grows_with_age(run, measurements, tmp_path):
    path = measurements / "stanford-rram" / "techC_relaxdata.min.tsv.gz"
    run("fit", path, "--kind", "relaxation", "--cell", 1, "--value", 4, "--state", 6, "--time", 7, "--unit", "S")
    drift, frame = devices.load(tmp_path / "out" / "device.json").drift, pd.read_csv(path, sep="\t", header=None)
    last = frame[(frame[5] == 15) & (frame[6] == 1e5)]
    assert drift.ages == (0.01, 0.1, 1, 4, 1e5)
    assert drift.std[-1](last[4].mean()) == pytest.approx((last[3] - last[4]).std(), rel=0.02)


@pytest.mark.real_data
def test_labview_samples(run, refused, measurements):
    short = measurements / "labview" / "labview_short.lvm"
    assert "--value" in refused("fit", short)
    assert run("fit", short, "--value", "Response")["states"][0]["mean"] == pytest.approx(1.2138708)
    assert "3 usable readings" in refused(
        "fit", measurements / "labview" / "labview_multi_time_column.lvm", "--value", 2
    )


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "section"), [("rram", "read_noise"), ("pcm", "programming"), ("rram-4k", "programming")]
)
def test_built_in_cards_are_what_their_script_fits(measurements, name, section):
    fitted, stored = (
        getattr(card, section) for card in (getattr(measured, name.replace("-", "_"))(measurements), devices.load(name))
    )
    x = np.linspace(-4, 4, 33)
    assert fitted.shape.cdf(x) == pytest.approx(stored.shape.cdf(x), abs=2e-3)
    assert fitted.std.values == pytest.approx(stored.std.values)
    assert fitted.sources == stored.sources
