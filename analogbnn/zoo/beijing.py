"""Air pollution one hour ahead, by a two-layer LSTM."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.regression import Regression
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.zoo.datasets.preparation import column_of, numbers_in, read_table, words_in
from analogbnn.zoo.datasets.sources import Download, Source, locate
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from devices.errors import InputError

HOURS, FEATURES = 24, 14
LEVEL, STEP = 100.0, 25.0  # ug/m3: the units of the first feature, the concentration, and of the second, its change
SOURCE = Source(
    "beijing-pm25",
    "Beijing PM2.5 is by Liang et al. (2015), from the UCI Machine Learning Repository.",
    {
        "pollution.csv": Download(
            "https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/pollution.csv",
            "sha256:892e9559205d16d32623135c127a3951c12e46ea1e0b3093e107ce89a9fd60e2",
        )
    },
)


def load_beijing(given: Path | None) -> Splits:
    """Train on 2010-12, validate on 2013, test on 2014. Gaps in the inputs are filled forward; a gap is no target."""
    root = locate(SOURCE, given)
    path = next(iter(sorted(root.glob("*.csv"))), root / "pollution.csv") if root.is_dir() else root
    table = read_table(path)
    names = ("year", "month", "day", "hour", "pm2.5", "DEWP", "TEMP", "PRES", "Iws", "Is", "Ir")
    frame = pd.DataFrame({name: numbers_in(table, column_of(table, name, path), path) for name in names})
    if (pd.to_datetime(frame[[*names[:4]]], errors="coerce").diff()[1:] != pd.Timedelta(hours=1)).any():
        raise InputError(f"{path}: its rows are not one for each hour, in order")
    filled = frame.ffill()
    wind = words_in(table, column_of(table, "cbwd", path))
    weather = np.column_stack([filled[["DEWP", "TEMP", "PRES"]], np.log1p(filled[["Iws", "Is", "Ir"]])])
    known = weather[frame["year"] <= 2012]
    angle = 2 * np.pi * frame["hour"] / 24
    level = filled["pm2.5"]
    columns = [level / LEVEL, np.arcsinh(level.diff() / STEP), np.sin(angle), np.cos(angle)]
    columns += [(weather - np.nanmean(known, 0)) / np.nanstd(known, 0), wind[:, None] == ["ne", "nw", "se", "cv"]]
    windows = torch.tensor(np.column_stack(columns), dtype=torch.float32).unfold(0, HOURS, 1)[:-1].transpose(1, 2)
    year, targets = (torch.tensor(frame[name].to_numpy()[HOURS:], dtype=torch.float32) for name in ("year", "pm2.5"))
    examples = Examples(windows, targets[:, None])
    usable = targets.isfinite() & windows.isfinite().all(2).all(1)
    parts = (examples[usable & years] for years in (year <= 2012, year == 2013, year == 2014))
    return Splits(*parts, shift=Shift("test windows whose 24 hours each come from another window", _mix_hours))  # type: ignore[misc,arg-type]


def _mix_hours(windows: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return windows[torch.rand(len(windows), HOURS, generator=generator).argsort(0), torch.arange(HOURS)]


class _Forecaster(nn.Module):
    """The head gives the change from the last hour, and the noise level."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(FEATURES, 64, num_layers=2, batch_first=True), nn.Linear(64, 2)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        last = windows[:, -1, :1] * LEVEL / STEP
        return self.head(self.lstm(windows)[0][:, -1]) + nn.functional.pad(last, (0, 1))


def make(name: str, options: Options) -> Model:
    return Model(
        name=name,
        description="An LSTM of 2 x 64 that forecasts Beijing's PM2.5 (Liang et al. 2015) an hour ahead, "
        "from 24 hours.",
        load=lambda given: Problem(Regression(scale=STEP, unit="PM2.5 (µg/m³)"), load_beijing(given)),
        build=_Forecaster,
        training=Training(epochs=6, batch_size=256, learning_rate=1e-2, kl_weight=0.03, epochs_a_check=6),
        initial_std=0.01,
        prior_std=0.3,
    )
