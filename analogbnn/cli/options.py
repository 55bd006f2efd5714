"""The options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from analogbnn.zoo import MODELS

Data = Annotated[Path | None, Option(help="The model's data set: a folder, an archive or a table.")]
Epochs = Annotated[int | None, Option(help="Training epochs, in place of the model's own.")]
Out = Annotated[Path, Option(help="The folder for the results.")]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
Engine = Annotated[str, Option(help="exact; auto, the default for hf: models; or gaussian, which ignores shape.")]
Full = Annotated[bool, Option("--full", help="Leave nothing out to save time, however costly the network.")]
Samples = Annotated[int | None, Option(help="Samples for each input. By default, as many as the verdict needs.")]
Inputs = Annotated[int, Option(help="Test inputs for the distances; fewer for hf: models.")]
Scheduler = Annotated[str | None, Option(help="Run on the Dask scheduler at this address.", metavar="ADDRESS")]
WorkerCount = Annotated[int | None, Option(help="Processes on this machine. By default up to one a core, and 8.")]
Text = str | None
Texts = list[str] | None


@dataclass
class _ChipOptions:
    device: Annotated[
        list[str],
        Option(help="A built-in device, a card's path, or a shape such as student-t:4. Repeat it to compare."),
    ] = ("mtj",)  # type: ignore[assignment]
    model: Annotated[str, Option(help=f"{', '.join(MODELS)}; FILE.py:FUNCTION; or hf:NAME.")] = "digits"
    data: Data = None
    calibration: Annotated[Path | None, Option(help="For hf: other data than the test's, to calibrate on.")] = None
    posterior: Annotated[
        Text, Option(help="In place of variational training: laplace, none, or a safetensors file of stds.")
    ] = None
    target: Annotated[Text, Option(help="For a table: the column to predict, by name or by number from 1.")] = None
    task: Annotated[Text, Option(help="For csv: classification or regression. By default from the target.")] = None
    decimal: Annotated[Text, Option(help="For csv: the decimal mark, where the file leaves it open.")] = None
    sheet: Annotated[Text, Option(help="For a table: the sheet of a workbook.")] = None
    split: Annotated[int | None, Option(help="For uci-*: one of the standard splits, 0 to 19.")] = None
    set: Annotated[Texts, Option(help="A family's own KEY=VALUE, such as images=digits for bvae. Repeatable.")] = None
    rank: Annotated[
        Text, Option(help="Factorise the weights: 16, a share of the energy such as 0.9, or hidden1=16,hidden2=8.")
    ] = None
    start: Annotated[Text, Option(help="The factors' start: fresh, or svd of the trained full-rank network.")] = None
    bayesian: Annotated[Texts, Option(help="Make only this layer Bayesian: a name or a pattern. Repeatable.")] = None
    analog: Annotated[Texts, Option(help="Put only this layer on arrays: a name or a pattern. Repeatable.")] = None
    hardware: Annotated[Path | None, Option(help="A TOML file of settings; or neurram or hermes.", metavar="FILE")] = (
        None
    )
    copies: Annotated[int | None, Option(help="Program this many draws of the posterior, and read each once.")] = None
    age: Annotated[
        Texts, Option(help="The time since programming, as 90, 24h or 10y. Several give deploy a lifetime.")
    ] = None
    temperature: Annotated[float | None, Option(help="At which the chip ages, in degrees Celsius.")] = None
    ideal: Annotated[bool, Option("--ideal", help="Keep the device's shape and nothing else of the hardware.")] = False
    train_for_device: Annotated[
        bool, Option("--train-for-device", help="Hardware-aware training, within what the device can hold.")
    ] = False
    train_noise: Annotated[str, Option(help="The weights' shape in training: gaussian or device.")] = "gaussian"
    optimise: Annotated[bool, Option(help="Fit the mapping to calibration inputs, or take the nearest levels.")] = True
    distil: Annotated[bool, Option("--distil", help="Then learn rounding, ranges and gains, without labels.")] = False
    write_verify: Annotated[bool, Option("--write-verify", help="Make up for each row's errors as it is written.")] = (
        False
    )
    recalibrate: Annotated[
        bool, Option("--recalibrate", help="Fit each column's gain and offset again, at the chip's age.")
    ] = False
    epochs: Epochs = None
    kl_weight: Annotated[float | None, Option(help="The KL term's weight, in place of the model's own.")] = None
    compute: Annotated[str, Option(help="Where to train and to simulate: cpu, or cuda for a GPU.")] = "cpu"
    seed: Annotated[int, Option(help="Seeds training, the chip and sampling.")] = 0
    training_seed: Annotated[int | None, Option(help="Seeds training alone, to keep one network.")] = None


StoredChip = Annotated[Path | None, Option(help="Take this stored chip of the model, in place of mapping one.")]
Measured = Annotated[
    Path | None, Option(help="With --chip: its measured conductances, laid out as targets/ is.", metavar="FOLDER")
]


def with_chip_options(command: Any) -> Callable[..., None]:
    """Puts the options that choose a network and its chip in the place of a command's last parameter, `**shared`."""
    *own, _ = inspect.signature(command).parameters.values()
    every = [*inspect.signature(_ChipOptions).parameters.values(), *own]
    command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in every])
    return command


def with_model_defaults(given: dict[str, Any], context: Any) -> dict[str, Any]:
    """A pretrained model has defaults of its own, which hold where these options were not typed."""
    return given | {name: None for name in ("engine", "inputs") if context.get_parameter_source(name).name == "DEFAULT"}


def typed(context: Any) -> dict[str, Any]:
    return {
        key: value for key, value in context.params.items() if context.get_parameter_source(key).name == "COMMANDLINE"
    }
