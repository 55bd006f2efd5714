"""Speed, as ratios within one run. Run it on an otherwise idle machine. docs/speed.md has the method.

python scripts/benchmark.py [--compute cuda] [--crosssim FOLDER] [PART...]
"""

import argparse
import importlib.util
import itertools
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.zoo.catalogue import find_model
from crossbar import Array, Hardware

Row = tuple[str, str, str]  # the work, the figure, and what stands behind it
ROUNDS = 15


def fastest(*jobs: Callable[[], object]) -> list[float]:
    """Each job's best time in seconds. The jobs take turns, so that a busy spell slows them all."""
    times = []
    for job in jobs * (ROUNDS + 1):
        start = time.perf_counter()
        job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return [min(times[len(jobs) + k :: len(jobs)]) for k in range(len(jobs))]


def baseline(mean: torch.Tensor, std: torch.Tensor, x: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Per-read noise in plain torch, which can only be Gaussian. Its one buffer holds as many draws as 8 reads of
    512 x 512 take, or 1024 on a GPU, so that small layers do not pay for more calls."""
    chunks = x.split((1024 if x.is_cuda else 8) * max(1, 512**2 // std.numel()))
    buffer = x.new_empty(len(chunks[0]), *std.shape)

    def run() -> torch.Tensor:
        noise = [torch.bmm(buffer[: len(chunk)].normal_().mul_(std), chunk[:, :, None]) for chunk in chunks]
        return x @ mean.T + torch.cat(noise)[:, :, 0]

    return run


def problem(place: str, inputs: int = 512, reads: int = 1) -> tuple[torch.Tensor, ...]:
    reads *= 256 if place == "cpu" else 4096
    return tuple(
        each.to(place) for each in (torch.randn(512, inputs), torch.rand(512, inputs), torch.randn(reads, inputs))
    )


def ideal(mean: torch.Tensor, std: torch.Tensor, device: str = "mtj") -> Array:
    return Array(mean, std, devices.load(device), Hardware.ideal())


def against_baseline(work: str, array: Array, x: torch.Tensor) -> Row:
    ours, theirs = fastest(partial(array, x), baseline(array.mean.contiguous(), array.std.contiguous(), x))
    billions = len(x) * array.mean.numel() / 1e9
    return (
        work,
        f"{theirs / ours:.1f}x the baseline",
        f"{billions / ours:.3g} against {billions / theirs:.3g} G draws/s",
    )


def exact(place: str) -> Iterator[Row]:
    mean, std, x = problem(place)
    for name in ("mtj", "student-t:4", "lognormal:1", "two-level:0.1"):
        yield against_baseline(f"exact, 512 x 512, `{name}`", ideal(mean, std, name), x)


def layers(place: str) -> Iterator[Row]:
    """Each array's reads for a batch of images, as dense random inputs, on the default hardware."""
    reads = {"conv1": 24**2, "conv2": 12**2, "conv3": 6**2, "conv4": 3**2, "hidden": 1, "head": 1}
    jobs: list[Callable[[], object]] = []
    images = 250 if place == "cpu" else 4096
    for layer in find(analogbnn.to_bayesian(find_model("utkface").build()), Layer):
        mean = layer.mean_weight().detach().flatten(1).to(place)
        x, std = torch.randn(images * reads[layer.label], mean.shape[1], device=place), torch.full_like(mean, 0.01)
        array = Array(mean, std, devices.load("mtj"), Hardware(), calibration=x)
        jobs += partial(array, x), baseline(mean, std, x)
    ours, theirs = np.reshape(fastest(*jobs), (-1, 2)).T
    each = ", ".join(f"{name} {ratio:.1f}x" for name, ratio in zip(reads, theirs / ours, strict=True))
    yield "exact, `utkface`'s layers with converters", f"{theirs.sum() / ours.sum():.1f}x the baseline", each
    yield against_baseline("the head alone, for 100 such batches", array, x.repeat(100, 1))


def zeros(place: str) -> Iterator[Row]:
    mean, std, x = problem(place)
    array = ideal(mean, std)
    dense, half = fastest(partial(array, x), partial(array, x.relu()))
    yield "inputs that are half zeros", f"{dense / half:.2f}x the dense rate", ""


@numba.njit(parallel=True)
def plain_loop(threads: int) -> float:
    total = 0.0
    for part in numba.prange(threads):
        for k in range(np.intp(part), 2_000_000, threads):
            total += np.sin(k)
    return total


def threads(place: str) -> Iterator[Row]:
    mean, std, x = problem("cpu")
    array, before = ideal(mean, std), torch.get_num_threads()

    def on(count: int) -> None:
        torch.set_num_threads(count)
        array(x)

    one, two, plain_one, plain_two = fastest(*(partial(job, count) for job in (on, plain_loop) for count in (1, 2)))
    torch.set_num_threads(before)
    yield "2 threads against 1", f"{one / two:.2f}x", f"a plain loop gets {plain_one / plain_two:.2f}x"


def gaussian(place: str) -> Iterator[Row]:
    if not importlib.util.find_spec("aihwkit"):
        return
    from aihwkit.nn import AnalogLinear

    from analogbnn.exchange.aihwkit_tiles import plain_config

    (mean, std, x), hardware = problem(place), Hardware(rows=None, columns=None, device_limits=False)
    gaussian = devices.load("gaussian")
    array, peers = Array(mean, std, gaussian, hardware, engine="gaussian", calibration=x), []
    for noise in (0.06, 0.0):
        program = array.program
        in_weights = program.output_ranges * program.full_scale * program.input_range / program.spec.cell_current
        config = plain_config(hardware, float(program.input_range), float(in_weights.max()))
        config.forward.out_noise = noise
        peers.append(AnalogLinear(512, 512, bias=False, rpu_config=config).to(place).eval())
    ours = {
        "`gaussian` engine": array,
        "`gaussian` engine with one std": Array(mean, std.mean(), gaussian, hardware, engine="gaussian", calibration=x),
        "exact engine": Array(mean, std, devices.load("mtj"), hardware, calibration=x),
    }
    with torch.no_grad():
        *times, noisy, quiet = fastest(*(partial(module, x) for module in (*ours.values(), *peers)))
    for engine, seconds in zip(ours, times, strict=True):
        behind = f"with its output noise; {quiet / seconds:.2f}x with no noise at all"
        yield f"{engine}, 8-bit converters", f"{noisy / seconds:.2f}x aihwkit's torch tile", behind


def auto(place: str) -> Iterator[Row]:
    """A Transformer's feed-forward layer on the default chip, with 2,048 reads."""
    layer, x = nn.Linear(768, 3072, device=place).requires_grad_(False), torch.randn(2048, 768, device=place)
    stds: dict[str, Any] = {
        "a std for each weight": 0.01 * torch.rand_like(layer.weight),
        "one std": 0.01,
        "every std 0": 0.0,
    }
    for name, device in itertools.product(stds, ("mtj", "pcm")):
        if device == "mtj" or name.startswith("a std"):
            array = Array(layer.weight, stds[name], devices.load(device), engine="auto", calibration=x)
            ours, plain = fastest(partial(array, x), partial(layer, x))
            yield f"`auto`, 768 x 3072, `{device}`, {name}", f"{ours / plain:.1f}x the plain layer's time", ""


def crosssim(place: str) -> Iterator[Row]:
    """Gaussian read noise in each cell at each read, and no other non-ideality."""
    if not importlib.util.find_spec("simulator"):
        return
    simulator, (mean, _, x) = importlib.import_module("simulator"), problem("cpu")
    for style in ("OFFSET", "BALANCED"):
        settings = simulator.CrossSimParameters()
        settings.core.style = style
        noise = settings.xbar.device.read_noise
        noise.enable, noise.model, noise.magnitude = True, "NormalIndependentDevice", 0.02
        settings.xbar.device.Rmax = 2 * settings.xbar.device.Rmin  # far from 0 S, where it clips its noise
        peer = simulator.AnalogCore(mean.numpy(), settings)
        # Its magnitude is a share of the largest conductance, here twice the range. That range holds twice the largest
        # weight on one device, and once on each of a pair.
        std = 0.04 * mean.abs().max() * (2 if style == "OFFSET" else 2**0.5)
        array, few = ideal(mean, std, "gaussian"), x[:16]
        ours, theirs = fastest(partial(array, x), partial(peer.matmat, few.T.numpy()))
        repeated = x[:1].expand(200, -1)
        first, second = array(repeated), torch.tensor(peer.matmat(repeated.T.numpy())).T
        gaps = (first.mean(0) - second.mean(0)) / ((first.var(0) + second.var(0)) / len(repeated)).sqrt()
        yield (
            f"exact, against CrossSim's {style.lower()} mapping",
            f"{theirs / len(few) / (ours / len(x)):.0f}x its rate",
            f"means {gaps.square().mean().sqrt():.2f} standard errors apart (1 by chance), "
            f"variance {first.var(0).mean() / second.var(0).mean():.3f} of its",
        )


def training(place: str) -> Iterator[Row]:
    """Forward, loss, KL, backward and Adam, at each model's own batch size."""
    for name, size in {"utkface": (3, 48, 48), "mnist": (784,), "digits": (64,)}.items():
        model = find_model(name)
        x = torch.rand(model.training.batch_size, *size, device=place)
        steps = [step(model.build(), None, x), step(analogbnn.to_bayesian(model.build()), analogbnn.kl, x)]
        if importlib.util.find_spec("bayesian_torch"):
            from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

            start = {"prior_mu": 0, "prior_sigma": 1, "posterior_mu_init": 0, "posterior_rho_init": -3}
            dnn_to_bnn(peer := model.build(), start | {"type": "Flipout", "moped_enable": False, "moped_delta": 0})
            dnn_to_bnn(
                held := model.build(), start | {"type": "Reparameterization", "moped_enable": False, "moped_delta": 0}
            )
            steps += step(peer, get_kl_loss, x), step(held, get_kl_loss, x)
        plain, ours, *peers = fastest(*steps)
        behind = (
            "bayesian-torch: flipout {:.1f}x, one draw a batch {:.1f}x".format(*np.divide(peers, plain))
            if peers
            else ""
        )
        yield f"a training step of `{name}`", f"{ours / plain:.1f}x the deterministic time", behind


def step(network: nn.Module, kl: Callable[[nn.Module], torch.Tensor] | None, x: torch.Tensor) -> Callable[[], None]:
    optimiser = torch.optim.Adam(network.to(x.device).parameters(), 1e-4, fused=True)

    def run() -> None:
        for _ in range(3):
            optimiser.zero_grad()
            loss = (network(x) - 1).square().mean()
            (loss + 1e-6 * kl(network) if kl else loss).backward()
            optimiser.step()

    return run


def scaling(place: str) -> Iterator[Row]:
    cases = [(ideal(mean, std), x) for mean, std, x in (problem(place), problem(place, reads=10), problem(place, 5120))]
    usual, *larger = fastest(*(partial(array, x) for array, x in cases))
    for name, (array, x), seconds in zip(("reads", "cells"), cases[1:], larger, strict=True):
        share = working_memory(partial(array, x)) / (2 * array.mean.nbytes + array(x).nbytes)
        yield (
            f"ten times the {name}",
            f"{seconds / usual:.1f}x the time",
            f"working memory {share:.2f}x the array and the output",
        )


def working_memory(job: Callable[[], object]) -> int:
    """The most bytes that torch holds at once during the job, and that numpy does, beyond those before it."""
    tracemalloc.start()
    job()
    of_numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with torch.profiler.profile(profile_memory=True, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        job()
    record: Any = profile.profiler
    events = sorted((e.start_ns(), e.nbytes()) for e in record.kineto_results.events() if e.name() == "[memory]")
    return of_numpy + max(itertools.accumulate((size for _, size in events), initial=0))


def calls(place: str) -> Iterator[Row]:
    mean, x = torch.randn(16, 16, device=place), torch.randn(64, 16, device=place)
    array, layer = Array(mean, mean.abs(), devices.load("mtj"), calibration=x), nn.Linear(16, 16, device=place)
    layer.requires_grad_(False)
    reads = x.split(1)  # one after another, as a recurrent model makes them
    ours, plain = fastest(lambda: [*map(array, reads)], lambda: [*map(layer, reads)])
    behind = f"{1e3 * ours / len(reads):.3f} ms"
    yield "one read of 16 x 16, with converters", f"{ours / plain:.0f}x the plain layer's time", behind


def mapping(place: str) -> Iterator[Row]:
    """Once each. The layers are deterministic, with 512 outputs and 1,024 calibration inputs."""
    seconds, mtj = [], devices.load("mtj")
    for inputs in (64, 1024, 4096):  # the first compiles the kernels
        layer, x = nn.Linear(inputs, 512), torch.randn(1024, inputs)
        start = time.perf_counter()
        analogbnn.deploy(layer, mtj, Hardware(), x, optimise=True)
        seconds.append(time.perf_counter() - start)
    yield "mapping four times the fan-in", f"{seconds[2] / seconds[1]:.1f}x the time", f"{seconds[2]:.1f} s for 4,096"
    with tempfile.TemporaryDirectory() as folder:
        analogbnn.save_chip(analogbnn.deploy(layer, mtj, Hardware(), x), path := Path(folder, "chip.h5"))
        yield "a stored chip of nearest levels", f"{path.stat().st_size / layer.weight.numel():.2f} bytes a weight", ""


_IN_ORDER = exact, layers, zeros, threads, gaussian, auto, crosssim, training, scaling, calls, mapping
PARTS = {part.__name__: part for part in _IN_ORDER}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all, or on a GPU the first two")
    parser.add_argument("--compute", default="cpu")
    parser.add_argument("--crosssim", metavar="FOLDER", help="a clone of sandialabs/cross-sim, to time beside ours")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="timings of each job, of which the best counts")
    arguments = parser.parse_args()
    ROUNDS = arguments.rounds
    if strange := {*arguments.parts} - {*PARTS}:
        parser.error(f"unknown part {strange.pop()!r}")
    if arguments.crosssim:
        if not Path(arguments.crosssim, "simulator", "__init__.py").is_file():
            parser.error(f"{arguments.crosssim} is no clone of CrossSim: it has no simulator package")
        sys.path.insert(0, arguments.crosssim)
    warnings.simplefilter("ignore")
    print(f"On {arguments.compute}, with {torch.get_num_threads()} threads\n\n| Work | Figure | |\n|---|---|---|")
    for chosen in arguments.parts or [*PARTS][: None if arguments.compute == "cpu" else 2]:
        for row in PARTS[chosen](arguments.compute):
            print(f"| {' | '.join(row)} |", flush=True)
