"""From a model's name and options to the model."""

import importlib
import uuid
from dataclasses import replace
from pathlib import Path

from analogbnn.digests import digest
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.zoo import HUGGING_FACE, MODELS, Entry
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import POSTERIORS, Options
from devices.errors import InputError
from devices.files import sha256
from devices.settings import unknown


def find_model(name: str, options: Options = Options()) -> Model:  # noqa: B008
    model = _named(name.strip(), options)
    rank = options.ranks()
    if options.start and rank is None:
        raise InputError("`start` says how the factors start, so it needs `rank`")
    by_energy = any(isinstance(each, float) for each in (rank.values() if isinstance(rank, dict) else [rank]))
    start = options.start or ("svd" if by_energy or model.pretrained else "fresh")
    if options.posterior:
        model = replace(model, posterior=options.posterior)
    if model.posterior and rank is not None:
        raise InputError("`rank` needs variational training, which `posterior` takes the place of")
    return replace(model, rank=rank, start=start, layers=options.bayesian)


def _named(name: str, options: Options) -> Model:
    name = name.lower() if name.lower() in MODELS else name
    entry = Entry("own.function_model") if ":" in name else MODELS.get(name)
    entry = HUGGING_FACE if name.lower().startswith("hf:") else entry
    if entry is None and name.endswith(".py"):
        raise InputError(f"name the function in that file too, as in {name}:problem")
    if entry is None:
        raise InputError(unknown("model", name, [*MODELS, "FILE.py:FUNCTION", "hf:NAME"]))
    for option in (option for each in (*MODELS.values(), HUGGING_FACE) for option in each.takes):
        if getattr(options, option) is not None and option not in entry.takes:
            raise InputError(f"the model {name!r} takes no `{option}`")
    return importlib.import_module(f"analogbnn.zoo.{entry.module}").make(name, options)


def content_of(name: str, options: Options) -> str:
    """A text that changes with the model's network, code and data; or with every call, if a change might not show."""
    model = find_model(name, options)
    with forked_torch_generator(0):
        network = model.build()
    stds = None if model.posterior in (None, *POSTERIORS) else sha256(Path(str(model.posterior)))
    settings = model.training, model.initial_std, model.prior_std, model.posterior, stds
    return digest([network, model.load(options.data), settings]) or uuid.uuid4().hex
