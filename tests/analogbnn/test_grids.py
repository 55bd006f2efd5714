import csv
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import devices
from analogbnn.exchange.sweep_file import read_grid
from analogbnn.studies.grids.runner import Workers, run_points
from analogbnn.training.loop import Training

BIN = Path(sys.executable).parent
SWEEP = """
epochs = 10
samples = 60
inputs = 120
[hardware]
adc_bits = [1, 3, 5, 10, 12, "off"]
energy_allowance = 1
[find]
smallest = "adc_bits"
against = "off"
"""


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
@pytest.mark.in_full
def test_stress_tells_the_bulk_from_the_tails(run, tmp_path):
    devices.load("lognormal:1").replace(name="=1+1").save(tmp_path / "card.json")
    shapes = ("--shape", "gaussian", "--shape", "student-t:4", "--shape", tmp_path / "card.json")
    summary = run("stress", *shapes, "--width", 4, "--width", 1, "--depth", 1, "--seeds", 5, "--workers", 1)
    rows = {(row["shape"], row["width"]): row for row in summary["rows"]}
    assert all(rows["gaussian", w]["verdict"] == rows["gaussian", w]["tail_verdict"] == "equivalent" for w in (1, 4))
    assert rows["student-t:4", 4]["tail_verdict"] == "different"
    assert rows["=1+1", 1]["verdict"] == "different"
    assert summary["safe_widths"][0] == {"shape": "gaussian", "depth": 1, "bulk": 1, "tails": 1}
    with (tmp_path / "out" / "results.csv").open() as file:
        assert [row["shape"] for row in csv.DictReader(file)][-1] == "'=1+1"
    page = (tmp_path / "out" / "report.html").read_text()
    assert "none to 4" in page and f"--out {tmp_path / 'out' / 'digits'}" in page


def test_stress_under_a_model(run):
    (row,) = run("stress", "--model", "digits", "--epochs", 10, "--shape", "mtj")["rows"]
    assert (row["width"], row["verdict"], row["tail_verdict"]) == (None, "equivalent", "equivalent")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    from analogbnn.cli.app import main

    folder = tmp_path_factory.mktemp("sweep")
    (folder / "sweep.toml").write_text(SWEEP)
    with pytest.raises(SystemExit, match="0"):
        main(["sweep", str(folder / "sweep.toml"), "--workers", "1", "--out", str(folder)])
    return folder / "sweep.toml", json.loads((folder / "summary.json").read_text())


@pytest.mark.slow
def test_a_sweep_answers_and_records_its_failed_point(swept):
    _, summary = swept
    assert summary["answers"] == [{"value": 10, "next": "different", "next_value": 5}]
    assert "adc_bits" in summary["rows"][0]["error"]
    assert [row["verdict"] for row in summary["rows"][1:]] == ["different"] * 2 + ["equivalent"] * 3


@pytest.mark.slow
@pytest.mark.in_full
def test_a_killed_sweep_keeps_its_points_and_ends_the_same(swept, run, tmp_path):
    file, expected = swept
    points = tmp_path / "out" / "points"
    with subprocess.Popen([BIN / "analogbnn", "sweep", file, "--workers", "2", "--out", points.parent]) as process:
        wait_for(lambda: len([*points.glob("*.json")]) >= 2, process)
        process.kill()
    damaged, *kept = points.glob("*.json")
    damaged.write_text('{"version": 1, "res')
    written = [path.stat().st_mtime_ns for path in kept]
    assert run("sweep", file, "--workers", 1)["rows"] == expected["rows"]
    assert [path.stat().st_mtime_ns for path in kept] == written


@pytest.mark.slow
def test_dask_gives_the_same_though_a_worker_is_killed(swept, tmp_path):
    pytest.importorskip("distributed", reason="Dask is not installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = [BIN / "dask", "worker", address, *local, "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    sweep = [BIN / "analogbnn", "sweep", swept[0], "--scheduler", address, "--out", tmp_path]
    processes = [
        subprocess.Popen(each)
        for each in ([BIN / "dask", "scheduler", *local, "--port", str(port)], worker, worker, sweep)
    ]
    try:
        wait_for(lambda: [*tmp_path.glob("points/*.json")], processes[-1])
        processes[1].kill()
        assert len([*tmp_path.glob("points/*.json")]) < 5
        assert processes[-1].wait(120) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert json.loads((tmp_path / "summary.json").read_text())["rows"] == swept[1]["rows"]


OWN = """
import torch
def problem():
    x = torch.randn(200, 2)
    y = x[:, :1] + NOISE * torch.randn(200, 1)
    return {"model": torch.nn.Linear(2, 1), "train": (x[:150], y[:150]), "test": (x[150:], y[150:])}
"""


def test_no_stored_point_outlives_the_model_beside_the_sweep(run, tmp_path):
    (tmp_path / "own.toml").write_text('model = "test.py:problem"\nepochs = 1\nsamples = 3\ninputs = 3')
    found = []
    for noise in ("0.1", "100.0"):
        (tmp_path / "test.py").write_text(OWN.replace("NOISE", noise))
        found += run("sweep", tmp_path / "own.toml")["rows"]
    assert found[1]["rmse"] > 20 * found[0]["rmse"]


@pytest.mark.slow
def test_the_answer_can_go_by_the_predictive_verdict(swept, run, tmp_path):
    file, summary = swept
    shutil.copytree(file.parent / "points", tmp_path / "out" / "points")
    (tmp_path / "kinder.toml").write_text(f'{SWEEP}on = "predictive"')
    rows = [{"bits": row["hardware.adc_bits"], **row} for row in summary["rows"][1:-1]]
    expected = min(row["bits"] for row in rows if row["predictive_verdict"] == "equivalent")
    assert run("sweep", tmp_path / "kinder.toml")["answers"][0]["value"] == expected < summary["answers"][0]["value"]


@pytest.mark.slow
def test_a_point_that_fails_or_kills_its_process_stops_no_other(tmp_path, monkeypatch):
    (tmp_path / "fragile.py").write_text(
        "import os\ndef work(p):\n    return os._exit(1) if p.epochs == 1 else 6 // (p.epochs - 2)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from fragile import work

    outcomes = run_points(work, [Training(epochs=k) for k in (1, 2, 3, 4)], tmp_path, Workers(workers=2))
    assert "died" in outcomes[0]["error"] and "ZeroDivisionError" in outcomes[1]["error"]
    assert [each["result"] for each in outcomes[2:]] == [6, 3]


def test_sweep_version_1_changes_the_card(run, samples, tmp_path):
    rows = run("sweep", samples / "sweep-v1.toml", "--workers", 1)["rows"]
    assert [row["card.conductance.levels"] for row in rows] == [3, 256]
    # The optimised mapping makes up for few levels, and the nearest levels show them.
    nearest = tmp_path / "nearest.toml"
    nearest.write_text(
        "optimise = false\n" + (samples / "sweep-v1.toml").read_text() + "[hardware]\noutput_noise = 0\n"
    )
    coarse, fine = run("sweep", nearest, "--workers", 1)["rows"]
    assert coarse["low"] > 3 * abs(fine["high"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"seed = {list(range(500))}\n[hardware]\nrows = {list(range(1, 500))}", "249,500 points"),
        ("adc_bits = [4]", "go under [hardware]"),
        ("[hardware]\nadc_bit = [4]", "did you mean 'adc_bits'"),
        ("[hardware]\nadc_bits = []", "empty"),
        ("[hardware]\nadc_bits = [0, 1]", "every point failed"),
        ('[hardware]\nrows = [4]\n[find]\nsmallest = "adc_bits"', "must name one list"),
        ('device = ["mtj", "mjt"]', "unknown device"),
        ("seed = [", "not a usable sweep file"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(refused, tmp_path, content, cause):
    (tmp_path / "bad.toml").write_text(content)
    assert cause in refused("sweep", tmp_path / "bad.toml")


def test_a_bad_stress_test_is_refused_at_once(refused):
    assert "weights" in refused("stress", "--width", 4096, "--depth", 64)
    assert "widths" in refused("stress", "--width", 0)
    assert "48,000,000 points" in refused("stress", "--seeds", 10**6)
    assert "no finite variance" in refused("stress", "--shape", "scipy.cauchy")


@pytest.mark.slow
def test_the_next_command_after_a_sweep_has_all_its_devices(run, tmp_path):
    (tmp_path / "two.toml").write_text('device = ["ecram", "pcm"]\nepochs = 1\nsamples = 4\ninputs = 5\n')
    run("sweep", tmp_path / "two.toml", "--workers", 1)
    assert "--device ecram --device pcm" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_a_sweep_names_its_cheapest_point_and_prints_every_column(run, tmp_path, capsys):
    axes = "adc_bits = [3, 8, 10]\ndac_bits = [8]\ninput_scaling = ['fixed']\nprogramming_error = [0.0]\n"
    (tmp_path / "grid.toml").write_text(
        f"epochs = 2\nsamples = 100\n[hardware]\n{axes}levels = [256]\ncolumn_scaling = [true]\noutput_noise = 'off'"
    )
    assert run("sweep", tmp_path / "grid.toml", "--workers", 1)["cheapest"]["hardware.adc_bits"] == 8
    printed = capsys.readouterr().out
    assert (
        "cheapest equivalent point is adc_bits = 8" in printed
        and "programming_error  " in printed
        and "…" not in printed
    )


def test_an_axis_of_data_files_is_relative_to_the_sweep_file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("x,y\n" + "".join(f"{k * k % 17 / 7},{k % 11 / 3}\n" for k in range(60)))
    (tmp_path / "grid.toml").write_text('model = "csv"\ntarget = "y"\ndata = ["a.csv", "b.csv"]')
    assert read_grid(tmp_path / "grid.toml").axes["data"] == [str((tmp_path / f"{k}.csv").resolve()) for k in "ab"]
