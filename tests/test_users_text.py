"""Names from users' files stay text: in HTML, in plots, in CSV and in the terminal."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import devices

pytestmark = pytest.mark.in_full

NAMES = ["<script>alert(1)<", "$x^$ $\\frac", "=1+1", "[bold]:smile:{{7*7}}", '"><img src=x>', "_温度"]
QUICK = ("--epochs", 1, "--samples", 5, "--inputs", 5)


@pytest.fixture
def shown(tmp_path, capsys):
    """The report's text and the terminal's, once it is clear that no name became markup."""

    def read():
        page = BeautifulSoup((tmp_path / "out" / "report.html").read_text(), "html.parser")
        assert not page("script") and all(image["src"].startswith("data:image/png") for image in page("img"))
        printed = capsys.readouterr()
        assert "Warning" not in printed.err and "\x1b" not in printed.out
        return page.get_text(), re.sub(r"\s", "", printed.out)

    return read


@pytest.mark.slow
def test_in_a_fit(run, shown, tmp_path):
    rng, states = np.random.default_rng(0), [*NAMES, "\x1b[2J"]
    table = {NAMES[0]: np.repeat(states, 200), NAMES[1]: rng.normal(np.repeat(np.arange(1, 8), 200), 0.01)}
    pd.DataFrame(table).to_csv(file := tmp_path / f"{NAMES[0]}$x^.csv", index=False)
    summary = run(
        "fit", file, "--state", NAMES[0], "--value", NAMES[1], "--unit", "uS", "--interval", 1, "--family", "gaussian"
    )
    page, terminal = shown()
    assert [state["state"] for state in summary["states"]] == states
    assert all(name in page for name in (*NAMES, file.name)) and "=1+1" in terminal and "[bold]" in terminal
    assert json.loads((tmp_path / "out" / "device.json").read_text())["name"] == file.stem


@pytest.mark.slow
def test_in_a_table_to_learn_from(run, shown, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(NAMES))), columns=NAMES)
    table.to_csv(file := tmp_path / f"{NAMES[2]}.csv", index=False)
    run("deploy", "--model", "csv", "--data", file, "--target", NAMES[1], *QUICK)
    assert all(name in shown()[0] for name in (NAMES[0], NAMES[4], file.name))


@pytest.mark.slow
def test_in_a_sweep_over_cards(run, shown, tmp_path):
    for name in NAMES:
        devices.load("mtj").replace(name=name).save(tmp_path / f"{name}.json")
    cards = json.dumps([f"{name}.json" for name in NAMES], ensure_ascii=False)
    (tmp_path / "grid.toml").write_text(f"device = {cards}\nepochs = 1\nsamples = 3\ninputs = [3, 4]", encoding="utf-8")
    run("sweep", tmp_path / "grid.toml", "--workers", 1)
    page, _ = shown()
    assert all(name in page for name in NAMES)
    with (tmp_path / "out" / "results.csv").open(encoding="utf-8") as file:
        cells = [row["device"] for row in csv.DictReader(file)][::2]
    assert cells == [f"{name}.json".replace("=1+1", "'=1+1") for name in NAMES]
