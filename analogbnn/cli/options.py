"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from analogbnn.experiments.deployment import Setup

Device = Annotated[str, Option(help="A built-in device, a card's path, or a shape such as student-t:4.")]
Model = Annotated[
    str,
    Option(
        help="digits, regression, utkface, mnist, beijing, sst2, uci-concrete, uci-energy; sine, burgers, kdv, ks, "
        "smiles, bvae, code-vae; csv, or package.module:function."
    ),
]
Target = Annotated[str | None, Option(help="For csv: the column to predict, by name or by number from 1.")]
Task = Annotated[str | None, Option(help="For csv: classification or regression. By default from the target.")]
Decimal = Annotated[str | None, Option(help="For csv: the decimal mark, where the file leaves it open.")]
Sheet = Annotated[str | None, Option(help="For csv: the sheet of a workbook.")]
Split = Annotated[int | None, Option(help="For uci-*: one of the standard splits, 0 to 19.")]
Set = Annotated[list[str] | None, Option(help="A family's own KEY=VALUE, such as images=digits for bvae. Repeatable.")]
Rank = Annotated[
    str | None, Option(help="Factorise the weights: 16, a share of the energy such as 0.9, or hidden1=16,hidden2=8.")
]
Start = Annotated[str | None, Option(help="The factors' start: fresh, or svd of the trained full-rank network.")]
Bayesian = Annotated[list[str] | None, Option(help="Make only this layer Bayesian: a name or a pattern. Repeatable.")]
Analog = Annotated[list[str] | None, Option(help="Put only this layer on arrays: a name or a pattern. Repeatable.")]
Data = Annotated[Path | None, Option(help="The model's data set: a folder, an archive or a table.")]
Hardware = Annotated[Path | None, Option(help="A TOML file of hardware settings.", metavar="FILE")]
Ideal = Annotated[bool, Option("--ideal", help="Keep the device's shape and nothing else of the hardware.")]
Engine = Annotated[str, Option(help="exact, or gaussian, which assumes that shape does not matter.")]
Epochs = Annotated[int | None, Option(help="Training epochs, in place of the model's own.")]
KlWeight = Annotated[float | None, Option(help="The KL term's weight, in place of the model's own.")]
ForDevice = Annotated[bool, Option("--train-for-device", help="Train on, within what the device can hold.")]
TrainNoise = Annotated[str, Option(help="The weights' shape in training: gaussian, or device for its own.")]
Recalibrate = Annotated[bool, Option("--recalibrate", help="Correct each output's gain and shift after programming.")]
Compute = Annotated[str, Option(help="Where to train and to simulate: cpu, or cuda for a GPU.")]
Seed = Annotated[int, Option(help="Seeds training, the chip and sampling.")]
TrainingSeed = Annotated[int | None, Option(help="Seeds training alone, to keep one network.")]
Out = Annotated[Path, Option(help="The folder for the results.")]


def setup_from(given: dict[str, Any]) -> "Setup":
    """From a command's arguments."""
    import crossbar
    import devices
    from analogbnn.experiments.bench import Sampling
    from analogbnn.experiments.deployment import Extras, Setup
    from analogbnn.layers.places import compute_place
    from analogbnn.models import find_model
    from analogbnn.models.options import Options
    from analogbnn.training.loop import Training

    def among(settings: Any) -> dict[str, Any]:
        return {name: given[name] for name in settings.model_fields if given.get(name) is not None}

    compute = str(compute_place(given["compute"]))
    if given["ideal"] and given["hardware"]:
        raise ValueError("--ideal leaves out all hardware, so it cannot go with --hardware")
    device, model = devices.load(given["device"]), find_model(given["model"], Options(**among(Options)))
    hardware = crossbar.Hardware.from_file(given["hardware"]) if given["hardware"] else crossbar.Hardware()
    seed = {} if given["training_seed"] is None else {"seed": given["training_seed"]}
    return Setup(
        model=model,
        data=given["data"],
        training=model.training.replace(**among(Training) | seed),
        device=device,
        hardware=None if given["ideal"] else hardware,
        sampling=Sampling(**among(Sampling)),
        extras=Extras(**among(Extras)),
        compute=compute,
    )
