"""RMSE and log-likelihood over the 20 standard splits, as mean ± standard error: python scripts/uci.py concrete"""

import sys

import numpy as np
from scipy import stats

import devices
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.testbench import Testbench
from analogbnn.tasks.scoring import measure
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model_options import UCI_SPLITS, Options
from analogbnn.zoo.trained_models import trained_subject
from crossbar import Hardware


def on_split(name: str, split: int) -> list[list[float]]:
    """In software, then on the realistic mtj chip."""
    model = find_model(f"uci-{name}", Options(split=split))
    problem = model.load(None)
    bench = Testbench(trained_subject(model, problem, model.training), Sampling())
    assert bench.task
    networks = bench.network, bench.program(devices.load("mtj"), Hardware())
    task = bench.task
    scores = (task.scores(measure(network, task, problem.data.test, split)) for network in networks)
    return [[each["rmse"], -each["nll"]] for each in scores]


if __name__ == "__main__":
    found = np.array([on_split(sys.argv[1], split) for split in range(UCI_SPLITS)]).reshape(UCI_SPLITS, -1)
    cells = (f"{mean:.2f} ± {error:.2f}" for mean, error in zip(found.mean(0), stats.sem(found), strict=True))
    print(f"| `uci-{sys.argv[1]}` | {' | '.join(cells)} |")
