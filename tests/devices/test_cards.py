import json
import re

import h5py
import numpy as np
import pytest
from scipy import stats

import devices
from analogbnn.cli.app import main
from calibration_data.physics import mtj_reads
from calibration_data.simulated import regenerate
from devices.cards.library import built_in
from devices.files import sha256


@pytest.mark.parametrize("name", built_in())
def test_a_card_survives_saving(name, tmp_path):
    devices.load(name).save(tmp_path / "card.json")
    assert devices.load(tmp_path / "card.json") == devices.load(name.upper())


def test_version_1_opens(samples):
    card = devices.load(samples / "device-v1.json")
    assert (card.shape.family, card.conductance.levels, card.noise_range.origin) == ("cusp", 16, "assumed")


def test_a_typed_card_takes_numbers_and_names_and_its_origins_are_assumed(tmp_path):
    typed = {"format": "analogbnn-device", "version": 1, "name": "a", "conductance": {"minimum": 0, "maximum": 4e-5}}
    typed |= {"read_noise": {"shape": "Student-t:4"}, "programming": {"std": 5e-7}, "drift": {"exponent": 0.05}}
    (tmp_path / "a.json").write_text(json.dumps(typed))
    card = devices.load(tmp_path / "a.json")
    assert (card.origins, card.shape.parameters, card.programming.std(2e-5), card.drift.exponent(0)) == (
        {"assumed"},
        (4,),
        5e-7,
        0.05,
    )


def test_the_template_loads_with_its_commented_settings_too(tmp_path):
    for status in (0, 2):  # it replaces no file
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(["devices", "--template", str(tmp_path / "a.toml")])
    text = re.sub(r"(?m)^# (?=\[\w+\](  #|$)|\w+ = )", "", (tmp_path / "a.toml").read_text())
    (tmp_path / "b.toml").write_text(text.replace('kind = "intrinsic"', 'kind = "tunable"'))
    assert [len(devices.load(tmp_path / name).sections) for name in ("a.toml", "b.toml")] == [3, 8]


def test_a_bare_shape_has_no_limits():
    assert list(devices.load("Student-T:4").sections) == ["read_noise"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda card: card.update(version=5), "upgrade"),
        (lambda card: card.pop("format"), "format"),
        (lambda card: card["conductance"].update(level=4), "conductance: unknown setting 'level'.*levels"),
        (lambda card: card["conductance"].update(maximum=1e-9), "maximum must be above minimum"),
        (lambda card: card["noise_range"].update(minimum=float("nan")), "noise_range.minimum"),
        (lambda card: card["conductance"].pop("minimum"), "conductance.minimum: it is missing"),
        (lambda card: card["read_noise"]["shape"].update(parameters=[1]), "cusp:B,SHARE"),
    ],
)
def test_a_bad_card_is_refused_with_the_place(change, cause, tmp_path):
    card = json.loads(built_in()["mtj"].read_text())
    change(card)
    (tmp_path / "bad.json").write_text(json.dumps(card))
    with pytest.raises(ValueError, match=f"bad.json.*{cause}"):
        devices.load(tmp_path / "bad.json")


def test_a_truncated_or_unknown_card_is_refused(tmp_path):
    (tmp_path / "cut.json").write_text(built_in()["mtj"].read_text()[:200])
    for name, cause in ((tmp_path / "cut.json", "not valid JSON"), ("no.json", "no such card"), ("mjt", "'mtj'")):
        with pytest.raises(ValueError, match=cause):
            devices.load(name)


@pytest.mark.slow
def test_simulated_cards_are_fitted_from_their_traces(tmp_path):
    regenerate(tmp_path)
    for name in ("mtj", "ecram"):
        card, trace = devices.load(name), built_in()[name].with_suffix(".h5")
        assert devices.load(tmp_path / f"{name}.json").shape.parameters == pytest.approx(
            card.shape.parameters, abs=0.02
        )
        assert card.read_noise.sources[0].sha256 == sha256(trace)
        with h5py.File(trace) as file:
            assert file.attrs["origin"] == card.read_noise.origin == "simulated"
            values = stats.zscore(file["conductance"][:].astype(float))
        assert stats.kstest(values, card.shape.cdf).statistic < min(0.012, stats.kstest(values, "norm").statistic)


def test_mtj_model_has_the_variance_of_its_closed_form():
    # cos(angle) has autocovariance exp(-t / tau) / 2, which integrates over two pulses of length T to this.
    t, reads = 0.5, mtj_reads(40_000, np.random.default_rng(0))
    variance = (2 * (t - 1 + np.exp(-t)) - (1 - np.exp(-t)) ** 2) / t**2
    assert reads.var() == pytest.approx(variance, abs=4 * stats.sem(reads**2))
    assert abs(np.corrcoef(reads[1:], reads[:-1])[0, 1]) < 4 / np.sqrt(len(reads))
