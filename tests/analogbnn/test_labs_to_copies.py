"""From public labs' files to a card, and on to a chip of programmed copies."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import io

import devices
from crossbar import Array, Hardware

pytestmark = pytest.mark.real_data
DATA = Path(os.environ.get("ANALOGBNN_DATA", "no data"))


def written(card, targets):
    """What a chip of that card holds after 20 writes of each target."""
    low, high = card.conductance.minimum, card.conductance.maximum
    shares = torch.tensor((np.append(targets, high) - low) / (high - low)).clamp(1e-9, 1).expand(20, -1)
    array = Array(shares, 0.0, card, Hardware(slow_noise=False))
    return array.silicon.devices().conductance[0, 0, :-1]


def fitted(run, tmp_path, name, *arguments):
    run("fit", *arguments)
    return Path((tmp_path / "out" / "device.json").replace(tmp_path / f"{name}.json"))


def keeps_the_uncertainty(run, card):
    summary = run("deploy", "--device", card, "--copies", 32, "--samples", 200)
    software, *_, chip = summary["shifted"]["auroc"].values()
    return 0.8 < summary["uncertainty_kept"] < 1.25 and abs(chip - software) < 0.02


@pytest.mark.skipif(not (DATA / "measurements/readc-rram").is_dir(), reason="there is no readc-rram in $ANALOGBNN_DATA")
def test_readc(run, tmp_path):
    folder = DATA / "measurements/readc-rram"
    reads = fitted(run, tmp_path, "reads", folder / "reads.csv")
    path = fitted(
        run,
        tmp_path,
        "both",
        folder / "programmed.csv",
        "--kind",
        "programming",
        "--unit",
        "uS",
        "--card",
        reads,
        "--levels",
        7,
    )
    card, writes = devices.load(path), 1e-6 * pd.read_csv(folder / "programmed.csv")
    assert card.read_noise == devices.load(reads).read_noise and card.programming.failures is None
    found = written(card.replace(conductance=card.conductance.replace(levels=None)), writes.mean().repeat(64)).reshape(
        7, -1
    )
    assert found.mean(1) == pytest.approx(writes.mean(), rel=0.01) and found.std(1) == pytest.approx(
        writes.std(), rel=0.1
    )
    assert keeps_the_uncertainty(run, path)


@pytest.mark.skipif(not (DATA / "chips/tsinghua").is_dir(), reason="there are no Tsinghua chips in $ANALOGBNN_DATA")
@pytest.mark.parametrize("number", [1, 2, 3])
def test_tsinghua(run, tmp_path, number):
    wanted, programmed = (DATA / f"chips/tsinghua/{name} (chipNum={number}).mat" for name in ("ITargets", "IAfterMap"))
    options = "--kind", "programming", "--unit", "uA", "--read-voltage", 0.2, "--card", "rram-4k"
    card = devices.load(path := fitted(run, tmp_path, "card", programmed, "--targets", wanted, *options))
    targets, values = (5e-6 * io.loadmat(each)["value"].ravel() for each in (wanted, programmed))
    theirs, ours = values - targets, written(card, targets) - targets[:, None]
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.05 * theirs.std())
    assert ours.std() == pytest.approx(theirs.std(), rel=0.1)
    again = devices.fit(
        ours + targets[:, None], targets=targets[:, None].repeat(20, 1), unit="S", kind="programming", family="gaussian"
    )
    # Failures at low targets are cut at 0, and so lie less far out than the real ones, which happen at higher targets.
    assert 0.7 < again.device.programming.failures.rate / card.programming.failures.rate < 1.2
    assert number > 1 or keeps_the_uncertainty(run, path)
