"""Pretrained models on the default chip: python scripts/pretrained.py distilgpt2, or another of MODELS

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
from typing import Any

import torch
from torch import nn

import devices
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.nn.batches import Inputs, call
from analogbnn.nn.examples import Data, Examples, in_batches
from analogbnn.nn.network import swapped
from analogbnn.progress import silent
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.tasks.scoring import measure
from analogbnn.tasks.task import Statistics
from analogbnn.training.splits import Problem
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.trained_models import trained, with_posterior
from analogbnn.zoo.utkface_resnet import ResNet18, imagenet_weights
from crossbar import Hardware
from devices.extras import require

IMAGES = "imagenet-sample/test", "imagenet-sample/calibration"
# The model, its test data, and the data for calibration and the posterior.
MODELS = {
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "sst2/dev.tsv",
        "sst2/train.tsv",
    ),
    "distilgpt2": ("distilbert/distilgpt2", "wikitext-2/test.txt", "wikitext-2/valid.txt"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M", "wikitext-2/test.txt", "wikitext-2/valid.txt"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "sst2/dev.tsv", "sst2/train.tsv"),
    "t5": ("google-t5/t5-small", "sst2/dev.tsv", "sst2/train.tsv"),
    "dinov2": ("facebook/dinov2-small", *IMAGES),
    "resnet18": ("microsoft/resnet-50", *IMAGES),  # for its images; the network is timm's resnet18.a1_in1k
    "resnet50": ("microsoft/resnet-50", *IMAGES),
    "vit": ("google/vit-base-patch16-224", *IMAGES),
}
EMBEDDINGS = "minilm", "dinov2"  # they have no likelihood, and so no Laplace posterior
SCORES = "perplexity", "accuracy", "mae", "coverage_90", "nll", "cosine", "neighbour_overlap"
# As it is; with calibrated input ranges; with two pairs a weight; and with those programmed as its optimiser finds.
AIHWKIT = "aihwkit", "aihwkit-ranges", "aihwkit-pairs", "aihwkit-optimised"
WINDOWS, CALIBRATION_EXAMPLES = 32, 100


def loaded(name: str) -> tuple[Model, Path]:
    hub_name, test, other = MODELS[name]
    data = Path(os.environ["ANALOGBNN_DATA"])
    posterior = "none" if name in EMBEDDINGS else "laplace"
    return find_model(f"hf:{hub_name}", Options(calibration=data / other, posterior=posterior)), data / test


def cases(name: str, most: int) -> tuple[Model, Problem, nn.Module, Examples]:
    """The model, its data, its ordinary network and the examples to score. `resnet` is fine-tuned once."""
    model, path = (find_model("utkface-resnet"), None) if name == "resnet" else loaded(name)
    problem = model.load(path)
    test = problem.data.test
    test = test[:WINDOWS] if isinstance(problem.task, LanguageModelling) else test[:: -(-len(test) // most)]
    network = OnImageNet().eval() if name == "resnet18" else trained(model, problem, model.training).network
    return model, problem, network, test


class OnImageNet(ResNet18):
    def __init__(self) -> None:
        super().__init__()
        self.load_state_dict(imagenet_weights())

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return super().forward(pixel_values)


def figures(name: str, cards: list[str], posteriors: list[str], noises: list[float], most: int) -> Iterator[str]:
    """Each is of one prediction. The factors on the arrays' energy and tiles are over the nearest levels'."""
    model, problem, plain, test = cases(name, most)
    for posterior in posteriors:
        network = plain if posterior == "none" else with_posterior(model, plain, problem, 0, silent)[0]
        bench = Testbench(replace(Subject.of_problem(network, problem), test=test), Sampling(engine="auto"))
        chips = [(card, noise) for card in cards for noise in noises if card not in AIHWKIT or posterior == "none"]
        measured: dict[str, Statistics] = {}
        for card, noise in [("software", 0.0), *chips]:
            start, side, spent = time.perf_counter(), network, ""
            if card in AIHWKIT:
                side = on_aihwkit(network, card, noise, bench.subject.with_calibration().calibration)
            elif card != "software":
                side, spent = on_our_chip(bench, card, Hardware(output_noise=noise))
            seconds, memory = time.perf_counter() - start, peak_memory()
            assert bench.task
            measured[card] = measure(side, bench.task, test, 0, bench.prediction_samples)
            found = bench.task.scores(measured[card]) | bench.task.scores_beside(measured["software"], measured[card])
            scores = ", ".join(f"{key} {found[key]:.4g}" for key in SCORES if key in found)
            del side
            gc.collect()
            yield f"{posterior} | {card} | {noise:g} | {scores} | {spent} | {memory:.1f} | {seconds:.0f}"


def on_our_chip(bench: Testbench, card: str, hardware: Hardware) -> tuple[nn.Module, str]:
    """A card's name may end in "-fixed", for all the steps that apply and no search."""
    device = devices.load(card.removesuffix("-fixed"))
    design = bench.design(device, hardware)
    if card.endswith("-fixed"):
        design = design.with_recipes(lambda each: each.fixed_recipe)
    plain = design.with_recipes(lambda each: each.given)
    chip = bench.mapper.program(device, hardware, bench.sampling, design)
    energy, tiles = (design.total(name) / plain.total(name) for name in ("energy", "tiles"))
    cost = bench.cost(chip)
    whole = f"{cost.energy:.2g} J and {(cost.area or 0) * 1e6:.0f} mm², digital {cost.digital_energy:.2g} J"
    return chip, f"{energy:.2f}x energy, {tiles:.2f}x tiles; {whole}"


def peak_memory() -> float:
    """So far, in GB, as Linux counts it."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def on_aihwkit(network: nn.Module, remedy: str, output_noise: float, typical: Data | None) -> nn.Module:
    """Its torch tile with its PCM model just after programming, at our tile size, bits and output noise, and with a
    gain for each column of each tile. Bound management is off, since it rescales a whole batch. Each read is scaled,
    unless the input ranges are calibrated. Embeddings and a language model's head stay digital."""
    from aihwkit.inference import PCMLikeNoiseModel
    from aihwkit.inference.calibration import InputRangeCalibrationType, calibrate_input_ranges
    from aihwkit.inference.converter.conductance import NPairConductanceConverter
    from aihwkit.nn import AnalogConv2dMapped, AnalogLinearMapped, AnalogSequential
    from aihwkit.simulator.configs import TorchInferenceRPUConfig
    from aihwkit.simulator.parameters import BoundManagementType

    converter = NPairConductanceConverter([1.0, 1.0]) if remedy in ("aihwkit-pairs", "aihwkit-optimised") else None
    config = TorchInferenceRPUConfig(noise_model=PCMLikeNoiseModel(g_converter=converter), drift_compensation=None)
    config.mapping.max_input_size = config.mapping.max_output_size = 256
    config.mapping.weight_scaling_omega, config.mapping.weight_scaling_columnwise = 1.0, True
    config.forward.inp_res = config.forward.out_res = 2**8 - 2
    config.forward.out_noise = output_noise
    config.forward.bound_management = BoundManagementType.NONE
    if remedy == "aihwkit-optimised":
        config.noise_model.g_converter = optimised_converter(network, config)

    def swap(module: nn.Module, name: str) -> nn.Module | None:
        if isinstance(module, nn.Conv2d):
            return AnalogConv2dMapped.from_digital(module, copy.deepcopy(config))
        if name == "lm_head" or type(module).__name__ not in ("Linear", "Conv1D"):
            return None
        weight = module.get_parameter("weight") if isinstance(module, nn.Linear) else module.get_parameter("weight").T
        layer = AnalogLinearMapped(weight.shape[1], len(weight), rpu_config=copy.deepcopy(config))
        layer.set_weights(weight, module.get_parameter("bias"))
        return layer

    class Whole(AnalogSequential):
        def forward(self, inputs: Inputs) -> object:
            return call(self[0], inputs)

    torch.manual_seed(0)
    whole = Whole(swapped(copy.deepcopy(network), swap)).eval()
    if remedy == "aihwkit-ranges" and typical is not None:
        batches: list = [((batch.inputs,), {}) for batch in in_batches(typical.sample(CALIBRATION_EXAMPLES, 0))]
        calibrate_input_ranges(whole, InputRangeCalibrationType.CACHE_QUANTILE, iter(batches))
    whole.drift_analog_weights(0.0)
    return whole[0]


def optimised_converter(network: nn.Module, config: Any) -> Any:
    """By aihwkit's differential evolution, for the weights as the columns' gains leave them. It has a tenth of the
    default population and generations, with which it would take over an hour."""
    from aihwkit.inference.converter.wpo import WeightProgrammingOptimizer

    matrices = (
        layer.get_parameter("weight").detach().movedim(0, -1 if type(layer).__name__ == "Conv1D" else 0).flatten(1)
        for name, layer in network.named_modules()
        if type(layer).__name__ in ("Linear", "Conv1D", "Conv2d") and name != "lm_head"
    )
    tiles = (tile for matrix in matrices for tile in matrix[:64].split(config.mapping.max_input_size, dim=1))
    shares = torch.cat([(tile / tile.abs().amax(1, keepdim=True).clamp_min(1e-30)).flatten() for tile in tiles])
    effort = {"popsize": 10, "maxiter": 20, "atol": 0.0, "polish": False, "workers": 1, "callback": None, "disp": False}
    optimiser = WeightProgrammingOptimizer(shares, [1.0, 1.0], config, [0.0], config.noise_model.g_converter, **effort)
    return optimiser.run_optimizer()[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*MODELS, "resnet"])
    parser.add_argument("--device", action="append", help=f"a card, or one of {', '.join(AIHWKIT)}")
    parser.add_argument("--posterior", action="append", choices=["none", "laplace"], help="by default none")
    parser.add_argument("--output-noise", action="append", type=float, help="by default that of the default circuit")
    parser.add_argument("--examples", type=int, default=10_000, help="the most that are scored")
    given = parser.parse_args()
    require("transformers", "this script")
    warnings.simplefilter("ignore")
    print(f"| Posterior | On | Output noise | Scores | Cost | Peak GB so far | Seconds to map |\n|{'---|' * 7}")
    lists = given.device or ["mtj", "pcm", *AIHWKIT], given.posterior or ["none"]
    for row in figures(given.part, *lists, given.output_noise or [Hardware().output_noise], given.examples):
        print(f"| {row} |", flush=True)
