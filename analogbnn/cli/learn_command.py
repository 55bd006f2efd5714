"""analogbnn learn"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from analogbnn.cli import terminal
from analogbnn.cli.options import Debug, Out, Text, Texts, WorkerCount


def learn(
    context: Context,
    device: Annotated[
        str, Option(help="A card with pulses, or ramp:STATES,ON_OFF,LABEL_UP,LABEL_DOWN,NOISE.")
    ] = "enode",
    model: Annotated[Text, Option(help="As for deploy. By default a 784-128-10 network on MNIST.")] = None,
    data: Annotated[Path | None, Option(help="The model's data, as for deploy.")] = None,
    hardware: Annotated[Path | None, Option(help="A TOML file of settings.", metavar="FILE")] = None,
    algorithm: Annotated[
        Texts, Option(help="sgd, tiki-taka, ttv2, agad or mixed-precision; by default all. Repeatable.")
    ] = None,
    epochs: Annotated[float | None, Option(help="By default 60,000 examples, or at most 20 epochs.")] = None,
    batch_size: Annotated[int, Option(help="Examples for each update.")] = 10,
    seeds: Annotated[int, Option(help="Chips for each algorithm.")] = 3,
    limits: Annotated[bool, Option(help="Also switch off each flaw in turn, for the first algorithm.")] = True,
    seed: Annotated[int, Option(help="Seeds the weights, the chips and the examples' order.")] = 0,
    workers: WorkerCount = None,
    out: Out = Path("results/learn"),
    debug: Debug = False,
) -> None:
    """Train a network on the chip, by pulses, and compare that with floating point."""
    from dataclasses import replace

    from torch import nn

    from analogbnn.exchange.chip_file import chip_file
    from analogbnn.nn.randomness import forked_torch_generator
    from analogbnn.report.result_folder import REPORT, check_destination
    from analogbnn.studies import learning
    from analogbnn.zoo import MODELS
    from analogbnn.zoo.catalogue import find_model
    from analogbnn.zoo.model import perceptron
    from analogbnn.zoo.model_options import Options

    check_destination(out, [*REPORT, "chip.h5"], [device, data, hardware, (model or "").rpartition(":")[0]])
    chosen = find_model(model or "mnist", Options(data=data))
    with forked_torch_generator(seed):
        network = chosen.build() if model else perceptron((784, 128, 10), nn.ReLU)
    with terminal.progress_bars() as progress:
        progress("Loading the data", 0, 1)
        problem = chosen.load(data)
        progress("Loading the data", 1, 1)
        splits = problem.data
        result = learning.learn(
            network,
            splits.train,
            device=device,
            hardware=hardware,
            test=None if splits.test is splits.train else splits.test,
            task=problem.task,
            algorithms=algorithm or learning.USUAL,
            epochs=epochs,
            batch_size=batch_size,
            seeds=seeds,
            limits=limits,
            seed=seed,
            workers=workers if chosen.name in MODELS else 1,  # another process cannot import a user's file
            progress=progress,
        )
    built_in = chosen.name if model and chosen.name in MODELS.keys() - {"csv"} else ""
    files = {"chip.h5": chip_file(result.networks[result.best], built_in)}
    terminal.publish(replace(result, name=chosen.name, files=files), out, context)
