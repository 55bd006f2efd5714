"""Training by pulses beside aihwkit's C++ tile: python scripts/pulsed_peer.py accuracy --peer PYTHON, or speed

That tile needs an older torch, so it runs in another environment, whose interpreter is PYTHON:

    micromamba create -p DIR -c conda-forge python=3.11 pytorch-cpu=2.10 scikit-learn pip requests tqdm protobuf
    DIR/bin/python -m pip install --no-deps --only-binary :all: aihwkit==1.1.0

Both sides have the same soft-bounds cells, tiles, converters and output noise, on one thread.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

ALGORITHMS = "sgd", "tiki-taka", "ttv2", "agad", "mixed-precision"
NOISE, SPREAD = 0.3, 0.3  # of a step: from pulse to pulse, and from cell to cell
TRAINED, RATE, ROUNDS = 1437, 0.1, 5
Trainable = tuple[nn.Module, torch.optim.Optimizer]


def perceptron(*sizes: int) -> nn.Sequential:
    parts = [part for size in itertools.pairwise(sizes) for part in (nn.Linear(*size), nn.Tanh())]
    return nn.Sequential(*parts[:-1])


def convolutional() -> nn.Sequential:
    blocks = [part for size in ((1, 16), (16, 32)) for part in (nn.Conv2d(*size, 5), nn.Tanh(), nn.MaxPool2d(2))]
    return nn.Sequential(nn.Unflatten(1, (1, 28, 28)), *blocks, nn.Flatten(), nn.Linear(512, 10))


def on_ours(model: nn.Sequential, algorithm: str, states: int, rate: float, seed: int) -> Trainable:
    import analogbnn
    import devices

    low, high = 5e-6, 25e-6
    step = (high - low) / states
    up, down = (
        {"mean": {"conductance": (low, high), "values": values}, "std": NOISE * step}
        for values in ((2 * step, 0), (0, -2 * step))
    )
    pulses = {"up": up, "down": down, "spread": SPREAD}
    card = {"name": "soft", "conductance": {"minimum": low, "maximum": high}, "pulses": pulses}
    network = analogbnn.to_pulsed(model, devices.Device.model_validate(card), seed=seed)
    return network, analogbnn.PulsedSGD(network, rate, algorithm)


def on_aihwkit(model: nn.Sequential, algorithm: str, states: int, rate: float, seed: int) -> Trainable:
    """Each algorithm has the settings of its `build_config`. A layer's cells span -1 to 1, and a digital gain gives
    them our bound, 4 over the root of the fan-in."""
    from aihwkit.nn import AnalogConv2d, AnalogLinear
    from aihwkit.optim import AnalogSGD
    from aihwkit.simulator.configs import IOParameters, SoftBoundsReferenceDevice, build_config
    from aihwkit.simulator.parameters import BoundManagementType

    cells = SoftBoundsReferenceDevice(
        dw_min=2 / states, dw_min_std=NOISE, dw_min_dtod=SPREAD, dw_min_dtod_log_normal=True
    )
    cells.w_min, cells.w_max, cells.w_min_dtod, cells.w_max_dtod, cells.up_down_dtod = -1.0, 1.0, 0.0, 0.0, 0.0
    circuit = IOParameters(inp_res=1 / 254, out_res=1 / 254, out_noise=0.2, out_bound=20.0)
    circuit.bound_management = BoundManagementType.NONE
    for number, layer in enumerate(model):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            config = build_config(algorithm, cells, circuit, construction_seed=100 * seed + number + 1)
            bound = 4 / math.sqrt(layer.weight[0].numel())
            config.mapping.max_input_size = config.mapping.max_output_size = 256 * isinstance(layer, nn.Linear)
            config.mapping.weight_scaling_omega = float(layer.weight.detach().abs().max()) / bound
            config.mapping.weight_scaling_lr_compensation = True
            model[number] = (AnalogLinear if isinstance(layer, nn.Linear) else AnalogConv2d).from_digital(layer, config)
    return model, AnalogSGD(model.parameters(), rate)


def train(trainable: Trainable, x: torch.Tensor, y: torch.Tensor, batches: list[torch.Tensor]) -> None:
    network, optimiser = trainable
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
        optimiser.step()


def accuracy_of(side: Callable[..., Trainable], algorithm: str, seed: int) -> float:
    """In percent, of a 64-32-10 network on the digits, after 10 epochs in batches of 10, on cells of 40 states."""
    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    x, y = torch.tensor(images / 16).float()[order], torch.tensor(labels)[order]
    torch.manual_seed(seed)
    model = perceptron(64, 32, 10)
    batches = [batch for _ in range(10) for batch in torch.randperm(TRAINED).split(10)]
    train(trainable := side(model, algorithm, 40, RATE, seed), x, y, batches)
    return 100 * float((trainable[0](x[TRAINED:]).argmax(1) == y[TRAINED:]).float().mean())


def time_of(side: Callable[..., Trainable], algorithm: str, batch_size: int, is_convolutional: bool) -> float:
    """In µs a sample, on cells of 1,000 states. The digits are enlarged to MNIST's size."""
    images, labels = load_digits(return_X_y=True)
    x = nn.functional.interpolate(torch.tensor(images / 16).float().view(-1, 1, 8, 8), 20, mode="bilinear")
    x, y = nn.functional.pad(x, (4, 4, 4, 4)).flatten(1), torch.tensor(labels)
    torch.manual_seed(0)
    trainable = side(
        convolutional() if is_convolutional else perceptron(784, 256, 128, 10), algorithm, 1000, RATE / 10, 0
    )
    batches = [*torch.randperm(len(x)).split(batch_size)[: 8 if is_convolutional else 24]]
    train(trainable, x, y, batches[:4])
    start = time.perf_counter()
    train(trainable, x, y, batches[4:])
    return 1e6 * (time.perf_counter() - start) / sum(map(len, batches[4:]))


JOBS: dict[str, Callable[..., float]] = {"accuracy": accuracy_of, "speed": time_of}


def accuracy(both: Callable[..., tuple[float, float]]) -> Iterator[str]:
    yield "| Algorithm | Accuracy over 10 seeds, with its standard error | aihwkit's |\n|---|---|---|"
    for algorithm in ALGORITHMS:
        sides = np.transpose([both(algorithm, seed) for seed in range(10)])
        ours, theirs = (f"{each.mean():.1f} ± {each.std(ddof=1) / len(each) ** 0.5:.1f}" for each in sides)
        yield f"| {algorithm} | {ours} | {theirs} |"


def speed(both: Callable[..., tuple[float, float]]) -> Iterator[str]:
    """The sides take turns, and each one's best counts."""
    yield "| Network | Algorithm | Batch | Times as fast | µs a sample | aihwkit's |\n|---|---|---|---|---|---|"
    cases = [("sgd", 1, False), ("sgd", 64, False), *((name, 10, False) for name in ALGORITHMS), ("sgd", 10, True)]
    for algorithm, batch_size, is_convolutional in cases:
        ours, theirs = np.min([both(algorithm, batch_size, is_convolutional) for _ in range(ROUNDS)], axis=0)
        network = "two convolutions" if is_convolutional else "784-256-128-10"
        yield f"| {network} | {algorithm} | {batch_size} | {theirs / ours:.1f} | {ours:.0f} | {theirs:.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=[*JOBS])
    parser.add_argument(
        "--peer", metavar="PYTHON", help="without it, this process is the peer, and takes jobs as lines"
    )
    given = parser.parse_args()
    torch.set_num_threads(1)
    job = JOBS[given.part]
    if not given.peer:
        for line in sys.stdin:
            print(job(on_aihwkit, *json.loads(line)), flush=True)
        sys.exit()
    peer: Any
    with subprocess.Popen(
        [given.peer, __file__, given.part], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def both(*arguments: object) -> tuple[float, float]:
            print(json.dumps(arguments), file=peer.stdin, flush=True)
            theirs = float(peer.stdout.readline())
            return job(on_ours, *arguments), theirs

        for row in (accuracy if given.part == "accuracy" else speed)(both):
            print(row, flush=True)
