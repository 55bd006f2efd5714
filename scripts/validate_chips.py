"""The simulator against real chips: python scripts/validate_chips.py [neurram | tsinghua | fourier | hermes]

It prints the tables of docs/validation.md, and needs $ANALOGBNN_DATA.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch.nn import functional

import devices
from analogbnn.zoo.mnist import load_mnist
from calibration_data.measured import rram_4k, tsinghua_chips
from crossbar import Array, Hardware
from crossbar.tile import split_evenly
from devices import Device
from devices.cards.sections import Conductance, Curve, Programming

# Wan et al., Nature 2022, and the notebook in weierwan/Neurram_48core.
MEASURED_ACCURACY = 99.02
MEASURED_RESIDUALS = (0.343, 0.293, 0.298, 0.297, 0.322, 0.272, 0.319, 0.296, 0.199, 0.335)
_CHANNELS, _STEPS, _MOST_INPUTS, _AT_40_MICROSIEMENS = (1, 8, 8, 16, 16, 32, 32), 7, 100, 0.95
_PROGRAMMING_ERROR = (0.348, 16.030, -43.853, 45.393, -16.815)  # aihwkit's fit at 1 s: uS, by powers of G / 40 uS
# From IBM/kernel-approximation-using-analog-in-memory-computing.
MEASURED_KERNEL_ERRORS = {"software": 0.0962, "chip": 0.2138}
_FEATURES, _KERNEL_ROWS = 315, 1000
_BATCH, _TO_FIT_GAINS = 500, 1000


class Layer(NamedTuple):
    """`weight` is (inputs, outputs). Its inputs are clipped to [0, ceiling], and take 8 levels."""

    weight: torch.Tensor
    bias: torch.Tensor
    ceiling: float


class Segment:
    """Up to 100 of a layer's inputs on one core, with a row for its share of the bias, which is driven in full."""

    def __init__(self, layer: Layer, rows: slice, share: float) -> None:
        self.rows, self.ceiling = rows, layer.ceiling
        self.weight = torch.cat([layer.weight[rows], layer.bias[None] * share / layer.ceiling])
        self.largest = float(self.weight.abs().quantile(_AT_40_MICROSIEMENS))
        self.cell_output = self.largest * layer.ceiling

    def inputs(self, x: torch.Tensor) -> torch.Tensor:
        return functional.pad(x[:, self.rows], (0, 1), value=self.ceiling)

    def program(self, noise: float, seed: int) -> None:
        """`noise` is the circuit's, in currents of a cell at 40 uS and full input."""
        top = float(self.weight.abs().max()) / self.largest  # larger weights go beyond 40 uS
        shares = np.linspace(0, top, 81)
        error = 1e-6 * np.polynomial.polynomial.polyval(shares.clip(0, 1), _PROGRAMMING_ERROR)
        card = devices.load("gaussian").replace(
            conductance=Conductance(minimum=0, maximum=40e-6 * top),
            programming=Programming(std=Curve(conductance=tuple(40e-6 * shares), values=tuple(error))),
        )
        hardware = Hardware.ideal(device_limits=True, output_noise=noise / top or None)
        full = torch.full((1, len(self.weight)), self.ceiling)
        self.array = Array(self.weight.T, torch.zeros(()), card, hardware, seed, calibration=full)
        self.line: tuple[torch.Tensor, torch.Tensor] | None = None

    def on_chip(self, x: torch.Tensor) -> torch.Tensor:
        """With each column's gain and offset taken out, as they were on the chip. The first call fits them."""
        y = self.array(self.inputs(x))
        if self.line is None:
            ideal = self.in_software(x)
            centred = ideal - ideal.mean(0)
            gain = ((centred * y).sum(0) / centred.square().sum(0)).nan_to_num(1.0)
            self.line = gain, y.mean(0) - gain * ideal.mean(0)
            self.residual, self.signal = ((y - self.line[1]) / gain - ideal).std(0), float(ideal.std())
        return (y - self.line[1]) / self.line[0]

    def in_software(self, x: torch.Tensor) -> torch.Tensor:
        return self.inputs(x) @ self.weight


def read_network(path: Path) -> list[Layer]:
    numbers, layers, ceiling = torch.from_numpy(np.fromfile(path, "<f4")), [], 1.0
    for inputs, outputs in [*zip([9 * each for each in _CHANNELS], _CHANNELS[1:], strict=False), (512, 10)]:
        weight, bias, after, numbers = numbers.tensor_split(np.cumsum([inputs * outputs, outputs, 1]).tolist())
        layers.append(Layer(weight.view(inputs, outputs), bias, ceiling))
        ceiling = float(after)
    return layers


def logits(
    x: torch.Tensor, layers: list[Layer], segments: list[list[Segment]], product: Callable[..., torch.Tensor]
) -> torch.Tensor:
    """Of images as (examples, rows, columns, channels)."""
    for number, (layer, own) in enumerate(zip(layers, segments, strict=True), start=1):
        x = ((x / layer.ceiling).clamp(0, 1) * _STEPS).round() * (layer.ceiling / _STEPS)
        if number == len(layers):
            break
        patches = functional.pad(x, (0, 0, 1, 1, 1, 1)).unfold(1, 3, 1).unfold(2, 3, 1).permute(0, 1, 2, 4, 5, 3)
        reads = patches.reshape(-1, len(layer.weight))
        x = torch.stack([product(each, reads) for each in own]).sum(0).view(*x.shape[:3], -1)
        if number % 2 == 0:
            x = functional.max_pool2d(x.permute(0, 3, 1, 2), 2, ceil_mode=True).permute(0, 2, 3, 1)
    return torch.stack([product(each, x.flatten(1)) for each in segments[-1]]).sum(0)


def neurram(data: Path, chips: int) -> Iterator[str]:
    layers = read_network(data / "chips" / "neurram" / "checkpoint.data-00001-of-00002")
    tiles = [split_evenly(len(layer.weight), _MOST_INPUTS) for layer in layers]
    tiles[-1] = [slice(start, start + 86) for start in range(0, 512, 86)]  # as the notebook has them
    segments = [[Segment(layer, rows, 1 / len(own)) for rows in own] for layer, own in zip(layers, tiles, strict=True)]
    every, last, test = [each for own in segments for each in own], segments[-1][-1], load_mnist(data).test
    images = test.inputs.reshape(-1, 28, 28, 1)

    def accuracy(product: Callable[..., torch.Tensor]) -> float:
        batches = [images[:_TO_FIT_GAINS], *images[_TO_FIT_GAINS:].split(_BATCH)]
        chosen = torch.cat([logits(batch, layers, segments, product).argmax(1) for batch in batches])
        return 100 * float((chosen == test.targets).float().mean())

    def over_chips(name: str, noise: Callable[[Segment], float]) -> tuple[str, float]:
        found = []
        for chip in range(chips):
            for number, segment in enumerate(every):
                segment.program(noise(segment), 100 * chip + number)
            found.append((accuracy(Segment.on_chip), float(last.residual.square().mean().sqrt())))
        scores, residuals = np.array(found).T
        spread = f"{scores.mean():.2f} ± {scores.std(ddof=1):.2f} ({scores.min():.2f} to {scores.max():.2f})"
        return f"| {name} | {residuals.mean():.3f} | {spread} |", float(residuals.mean())

    measured = float(np.sqrt(np.mean(np.square(MEASURED_RESIDUALS))))
    yield "| NeuRRAM | Residual of one segment | Accuracy (%) |\n|---|---|---|"
    yield f"| software | 0 | {accuracy(Segment.in_software):.2f} |"
    row, of_devices = over_chips("device error alone", lambda _: 0.0)
    yield row
    circuit, signals = np.sqrt(measured**2 - of_devices**2), {each: each.signal for each in every}
    yield over_chips(f"with output_noise = {circuit / last.cell_output:.2f}", lambda _: circuit / last.cell_output)[0]
    share = circuit / signals[last]
    yield over_chips(
        f"with a noise of {share:.0%} of each segment's output", lambda each: share * signals[each] / each.cell_output
    )[0]
    yield f"| **measured** | {measured:.3f} | {MEASURED_ACCURACY} |"


def programmed_errors(card: Device, targets: np.ndarray, seed: int) -> np.ndarray:
    """Through an array with one device for each weight, so that it is the simulator's own programming."""
    middle, half = (targets.max() + targets.min()) / 2, np.ptp(targets) / 2
    card = card.replace(kind="tunable", conductance=Conductance(minimum=targets.min(), maximum=targets.max()))
    weights = torch.from_numpy((targets - middle) / half).T
    array = Array(weights, torch.zeros(()), card, Hardware.ideal(device_limits=True, mapping="offset"), seed)
    return (array.mean - weights).T.numpy() * half


def tsinghua(data: Path, chips: int) -> Iterator[str]:
    inputs = np.random.default_rng(0).random((2000, 128))

    def figures(errors: np.ndarray, measured: np.ndarray) -> list[float]:
        outputs, pairs = inputs @ errors, inputs @ (errors[:, ::2] - errors[:, 1::2])
        sizes = [errors.mean(), errors.std(), *(np.sqrt(np.mean(each**2)) for each in (outputs, pairs))]
        return [
            *np.multiply(sizes, 1e6),
            stats.kurtosis(errors, axis=None),
            stats.ks_2samp(errors.ravel(), measured.ravel())[0],
        ]

    yield "| Chip | Errors | Mean | Std | Column | Pair | Excess kurtosis | KS distance |\n|" + "---|" * 8
    for fitted, other in ((1, 2), (2, 1)):
        card = rram_4k(data / "measurements", (fitted,))
        own, trace = (tsinghua_chips(data / "chips" / "tsinghua", (each,)).traces[0] for each in (fitted, other))
        assert trace.controls is not None and own.controls is not None
        targets, measured = trace.controls.reshape(128, 32), (trace.values - trace.controls).reshape(128, 32)
        gaussian = card.replace(
            programming=Programming.model_validate({"std": float(np.std(own.values - own.controls))})
        )
        yield f"| {other} | measured | {' | '.join(f'{each:.2f}' for each in figures(measured, measured)[:-1])} | |"
        for name, model in ((f"card fitted to chip {fitted}", card), ("zero-mean Gaussian", gaussian)):
            runs = np.array([figures(programmed_errors(model, targets, seed), measured) for seed in range(5 * chips)])
            cells = (f"{mean:.2f} ± {std:.2f}" for mean, std in zip(runs.mean(0), runs.std(0, ddof=1), strict=True))
            yield f"| | {name} | {' | '.join(cells)} |"


def fourier_errors(data: Path, hardware: Hardware, chips: int) -> np.ndarray:
    """Relative L2 errors as (1 + chips, 2), the real chip first: as they are, and after one fitted gain."""
    folder = data / "chips" / "tsinghua-dft"
    signal, *parts = pd.read_csv(folder / "dft_1d.csv").dropna().to_numpy().T
    exact, measured = np.concatenate(parts[:2]), np.concatenate(parts[2:])
    targets, programmed = 1e-6 * pd.read_csv(folder / "programmed_16k.csv").iloc[:, :2].dropna().to_numpy().T
    card = devices.load("gaussian").replace(
        conductance=Conductance(minimum=targets.min(), maximum=targets.max()),
        programming=Programming.model_validate({"std": float(np.std(programmed - targets))}),
    )
    transform = np.fft.fftshift(np.fft.fft(np.eye(len(signal)), axis=0), axes=0)
    weights, x = torch.from_numpy(np.concatenate([transform.real, transform.imag])), torch.tensor(signal)[None]
    simulated = [
        Array(weights, torch.zeros(()), card, hardware, chip, calibration=x)(x)[0].numpy() for chip in range(chips)
    ]
    residuals = [(y - exact, y * (y @ exact) / (y @ y) - exact) for y in (measured, *simulated)]
    return np.linalg.norm(residuals, axis=2) / np.linalg.norm(exact)


def fourier(data: Path, chips: int) -> Iterator[str]:
    yield "| Fourier transform | Error (%) | After one fitted gain (%) |\n|---|---|---|"
    for name, hardware in (("no output noise", Hardware(output_noise=None)), ("the default circuit", Hardware())):
        measured, *simulated = 100 * fourier_errors(data, hardware, 5 * chips)
        spreads = zip(np.mean(simulated, 0), np.std(simulated, 0, ddof=1), strict=True)
        yield f"| {name} | {' | '.join(f'{mean:.1f} ± {std:.1f}' for mean, std in spreads)} |"
    yield f"| **measured** | {measured[0]:.1f} | {measured[1]:.1f} |"


def kernel_errors(data: Path, hardware: Hardware | None, chips: int) -> np.ndarray:
    """Of the arc-cosine kernel from random features, on MAGIC: relative, in the Frobenius norm. None is software."""
    table = torch.tensor(pd.read_csv(data / "uci" / "magic04.data.gz", header=None).iloc[:, :-1].to_numpy())
    table = (table - table.mean(0)) / table.std(0)
    errors = []
    for chip in range(chips):
        generator = torch.Generator().manual_seed(chip)
        x = table[torch.randperm(len(table), generator=generator)[:_KERNEL_ROWS]]
        weights = torch.randn(_FEATURES, x.shape[1], generator=generator, dtype=x.dtype).clamp(-3, 3)
        directions = functional.normalize(x)
        kernel = 1 - (directions @ directions.T).clamp(-1, 1).arccos() / torch.pi
        y = x @ weights.T
        if hardware:
            y = Array(weights, torch.zeros(()), devices.load("hermes-pcm"), hardware, chip, calibration=x)(x)
        features = (y > 0).double()
        errors.append(float((2 * features @ features.T / _FEATURES - kernel).norm() / kernel.norm()))
    return np.array(errors)


def hermes(data: Path, chips: int) -> Iterator[str]:
    preset = Hardware.from_file("hermes")
    circuits = {
        "software": None,
        "no output noise": preset.replace(output_noise=None),
        "the default output noise": preset.replace(output_noise=Hardware().output_noise),
        f"the preset, at {preset.output_noise}": preset,
    }
    yield "| HERMES | Kernel error | Excess over software |\n|---|---|---|"
    found = {name: kernel_errors(data, hardware, 5 * chips) for name, hardware in circuits.items()}
    for name, errors in found.items():
        excess = errors.mean() - found["software"].mean()
        yield f"| {name} | {errors.mean():.3f} ± {errors.std(ddof=1):.3f} | {excess:.3f} |"
    software, chip = MEASURED_KERNEL_ERRORS.values()
    yield f"| **measured** | {chip:.3f} | {chip - software:.3f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    replays = {each.__name__: each for each in (neurram, tsinghua, fourier, hermes)}
    parser.add_argument("chip", nargs="?", choices=replays, help="by default all")
    parser.add_argument("--chips", type=int, default=10, help="simulated chips for each row, 2 or more")
    given = parser.parse_args()
    if given.chips < 2 or "ANALOGBNN_DATA" not in os.environ:
        parser.error("it needs --chips of 2 or more, and the data sets in $ANALOGBNN_DATA")
    for name, validate in replays.items():
        if given.chip in (None, name):
            for line in validate(Path(os.environ["ANALOGBNN_DATA"]), given.chips):
                print(line, flush=True)
            print()
