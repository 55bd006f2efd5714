"""Pretrained models on the default chip: python scripts/pretrained.py distilbert | distilgpt2 | smollm2 | resnet

It prints rows of docs/results.md. It needs $ANALOGBNN_DATA, and downloads its model.
"""

import argparse
import copy
import gc
import os
import resource
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import devices
from analogbnn.nn.examples import Examples
from analogbnn.nn.network import swapped
from analogbnn.progress import silent
from analogbnn.studies.sampling_options import Sampling
from analogbnn.studies.subject import Subject
from analogbnn.studies.testbench import Testbench
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.tasks.monte_carlo import draw_blocks, in_blocks
from analogbnn.tasks.task import Task
from analogbnn.training.splits import Problem
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.finished_models import with_posterior
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware
from devices.extras import require

# The model, its test data, and the data for calibration and the posterior.
MODELS = {
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "sst2/dev.tsv",
        "sst2/train.tsv",
    ),
    "distilgpt2": ("distilbert/distilgpt2", "wikitext-2/test.txt", "wikitext-2/valid.txt"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M", "wikitext-2/test.txt", "wikitext-2/valid.txt"),
}
SCORES = "perplexity", "accuracy", "mae", "coverage_90", "nll"
WINDOWS = 32


def loaded(name: str) -> tuple[Model, Path]:
    hub_name, test, other = MODELS[name]
    data = Path(os.environ["ANALOGBNN_DATA"])
    return find_model(f"hf:{hub_name}", Options(calibration=data / other, posterior="laplace")), data / test


def cases(name: str) -> tuple[Model, Problem, nn.Module, Examples]:
    """The model, its data, its ordinary network and the examples to score. `resnet` is fine-tuned once."""
    model, path = (find_model("utkface-resnet"), None) if name == "resnet" else loaded(name)
    problem = model.load(path)
    test = problem.data.test[:WINDOWS] if isinstance(problem.task, LanguageModelling) else problem.data.test
    return model, problem, trained(model, problem, model.training).network, test


def figures(name: str, cards: list[str], posteriors: list[str]) -> Iterator[str]:
    """Each is of one prediction. The energy's factor is over the nearest levels', by the tile model."""
    model, problem, plain, test = cases(name)
    for posterior in posteriors:
        network = plain if posterior == "none" else with_posterior(model, plain, problem, 0, silent)[0]
        subject = replace(Subject.of_problem(network, problem), test=test)
        for card in ("software", *(each for each in cards if each != "aihwkit" or posterior == "none")):
            start, side, energy = time.perf_counter(), network, ""
            bench = Testbench(subject, Sampling(engine="auto"))
            if card == "aihwkit":
                side = on_aihwkit(network)
            elif card != "software":
                design = bench.design(devices.load(card), Hardware())
                energies = np.sum([(each.best.energy, each.plain.energy) for each in design.candidates.values()], 0)
                side = bench.mapper.program(devices.load(card), Hardware(), bench.sampling, design)
                energy = f"{energies[0] / energies[1]:.2f}x"
            seconds, memory = time.perf_counter() - start, peak_memory()
            assert bench.task
            found = score(side, bench.task, test, bench.prediction_samples)
            scores = ", ".join(f"{key} {found[key]:.4g}" for key in SCORES if key in found)
            del side, bench
            gc.collect()
            yield f"{posterior} | {card} | {scores} | {energy} | {memory:.1f} | {seconds:.0f}"


def peak_memory() -> float:
    """So far, in GB, as Linux counts it."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def score(network: nn.Module, task: Task, test: Examples, samples: int) -> dict[str, float]:
    drawn = draw_blocks(network, in_blocks(test, network, task, samples), samples, task, 0)
    parts = [task.statistics(draws, block.targets.numpy()) for block, draws in drawn]
    return task.scores({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})


def on_aihwkit(network: nn.Module) -> nn.Module:
    """Its torch tile with its PCM model just after programming, at our tile size, bits and output noise. It has all
    that needs no training: a gain for each column of each tile, scaling of each read, and reading again where an ADC
    clips. Embeddings and a language model's head stay digital."""
    from aihwkit.inference import PCMLikeNoiseModel
    from aihwkit.nn import AnalogConv2dMapped, AnalogLinearMapped
    from aihwkit.simulator.configs import TorchInferenceRPUConfig
    from aihwkit.simulator.parameters import BoundManagementType

    config = TorchInferenceRPUConfig(noise_model=PCMLikeNoiseModel(), drift_compensation=None)
    config.mapping.max_input_size = config.mapping.max_output_size = 256
    config.mapping.weight_scaling_omega, config.mapping.weight_scaling_columnwise = 1.0, True
    config.forward.inp_res = config.forward.out_res = 2**8 - 2
    config.forward.out_noise = Hardware().output_noise
    config.forward.bound_management = BoundManagementType.ITERATIVE

    def swap(module: nn.Module, name: str) -> nn.Module | None:
        if isinstance(module, nn.Conv2d):
            layer = AnalogConv2dMapped.from_digital(module, config)
            layer.eval().drift_analog_weights(0.0)
            return layer
        if name == "lm_head" or type(module).__name__ not in ("Linear", "Conv1D"):
            return None
        weight = module.get_parameter("weight") if isinstance(module, nn.Linear) else module.get_parameter("weight").T
        layer = AnalogLinearMapped(weight.shape[1], len(weight), rpu_config=config)
        layer.set_weights(weight, module.get_parameter("bias"))
        layer.eval().drift_analog_weights(0.0)
        return layer

    torch.manual_seed(0)
    return swapped(copy.deepcopy(network), swap)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*MODELS, "resnet"])
    parser.add_argument("--device", action="append", help="by default mtj, pcm and aihwkit, for its model of PCM")
    parser.add_argument("--posterior", action="append", choices=["none", "laplace"], help="by default both")
    given = parser.parse_args()
    require("transformers", "this script")
    warnings.simplefilter("ignore")
    print(f"| Posterior | On | Scores | Energy | Peak GB so far | Seconds to map and program |\n|{'---|' * 6}")
    for row in figures(given.part, given.device or ["mtj", "pcm", "aihwkit"], given.posterior or ["none", "laplace"]):
        print(f"| {row} |", flush=True)
