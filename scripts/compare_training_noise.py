"""Train with Gaussian weights and swap in the device, or train with the device's noise: which scores better on it?

python scripts/compare_training_noise.py [SEEDS]
"""

import sys

import devices
from analogbnn.deployment.deploy import deploy
from analogbnn.stats.tally import spread
from analogbnn.tasks.monte_carlo import draw
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model import Model
from analogbnn.zoo.stress_grid import matching_model
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware

CASES = [
    ("`regression`", find_model("regression"), "mtj", "nll"),
    ("width 4, depth 1", matching_model(4, 1), "lognormal:1", "crps"),
    ("width 1, depth 1", matching_model(1, 1), "lognormal:1", "crps"),
]


def on_chip(model: Model, device: devices.Device, score: str, seed: int, with_device: bool) -> float:
    task, data = problem = model.load(None)
    network = trained(model, problem, model.training.replace(seed=seed), noise=device if with_device else None).network
    draws = draw(deploy(network, device, Hardware.ideal(), seed=seed), data.test.inputs, 100, task, seed)
    return task.scores(task.statistics(draws, data.test.targets.numpy()))[score]


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
    print(
        "| network | device | score | Gaussian, then swapped | device noise | change (95% interval) |\n"
        + "|---" * 6
        + "|"
    )
    for label, model, name, score in CASES:
        swapped, own = (
            [on_chip(model, devices.load(name), score, seed, side) for seed in seeds] for side in (False, True)
        )
        change = spread([after - before for before, after in zip(swapped, own, strict=True)])
        interval = f"{change.mean:+.4f} ({change.low:+.4f} to {change.high:+.4f})"
        figures = f"{spread(swapped).mean:.4f} | {spread(own).mean:.4f} | {interval}"
        print(f"| {label} | `{name}` | {score} | {figures} |", flush=True)
