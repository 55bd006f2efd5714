"""A report's first screen, its rounding, and its next command."""

import shlex

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from analogbnn import Regression
from analogbnn.cli.app import main
from analogbnn.display.figures import decimals, show_distance, show_estimate
from analogbnn.display.labels import score_name

QUICK = "--model", "digits", "--epochs", 3, "--inputs", 20


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (show_estimate(8.45e-05, -0.00615, 0.00659, "+"), "0.000 (-0.006 to 0.007)"),
        (show_estimate(6.1432, 5.98, 6.31), "6.14 (5.98 to 6.31)"),
        (show_estimate(10145.3, 9400.0, 10900.0), "10,100 (9,400 to 10,900)"),
        (show_estimate(-1e-5, -0.4, 0.4), "0.0 (-0.4 to 0.4)"),
        (show_distance(0.00001234, 0.00001, 0.00002), "0.0000 (0.0000 to 0.0000)"),
    ],
)
def test_a_figure_is_rounded_to_its_interval(shown, expected):
    assert shown == expected


@given(st.floats(-100, 100), st.floats(0.03, 30), st.integers(-6, 3))
def test_rounding_keeps_one_or_two_digits_of_the_half_width(centre, half_width, power):
    centre, half_width = centre * 10.0**power, half_width * 10.0**power
    assert 2.99 < half_width * 10 ** decimals(centre - half_width, centre + half_width) < 30.01


def next_command(printed):
    return shlex.split(next(line for line in printed.splitlines() if line.startswith("  analogbnn ")))[1:]


@pytest.fixture
def poor_chip(run, tmp_path, capsys, monkeypatch):
    """The summary, the page and the terminal's text."""
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "few bits.toml").write_text("adc_bits = 3")
    summary = run("deploy", *QUICK, "--samples", 40, "--hardware", tmp_path / "few bits.toml", "--no-optimise")
    return (
        summary,
        BeautifulSoup((tmp_path / "out" / "report.html").read_text(), "html.parser"),
        capsys.readouterr().out,
    )


def test_the_first_screen_has_the_verdicts_a_picture_the_cause_and_a_command(poor_chip):
    summary, page, printed = poor_chip
    contents = page.nav
    first = " ".join(reversed([text.strip() for text in contents.find_all_previous(string=True)]))
    for label, level in (("Decisions", "decisions"), ("Predictive distribution", "predictive")):
        assert f"{label} {summary[level]['verdict']}" in " ".join(first.split())
    assert "Main cause: ADC" in first and "analogbnn deploy" in first and len(contents.find_all_previous("img")) == 1
    assert all(page.find(id=link["href"][1:]) for link in contents("a")) and len(contents("a")) > 4
    assert "PAC-Bayes" not in first and any("PAC-Bayes" in folded.text for folded in page("details"))
    prose = [line for line in printed.splitlines() if not line.startswith(("  analogbnn", "Report"))]
    assert len(printed.splitlines()) <= 24 and max(map(len, prose)) <= 80


def test_the_next_command_keeps_the_options_and_runs(poor_chip, tmp_path, capsys):
    command = next_command(poor_chip[2])
    assert str(tmp_path / "few bits.toml") in command and "--no-optimise" not in command
    with pytest.raises(SystemExit, match=r"^0$"):
        main(command)
    assert next_command(capsys.readouterr().out)[0] == "solve"


@pytest.mark.parametrize(("unit", "name"), [("W/(m K)", "MAE, W/(m K)"), ("kg", "MAE (kg)"), ("target", "MAE")])
def test_a_score_has_the_targets_unit(unit, name):
    assert score_name("mae", Regression(unit=unit)) == name
