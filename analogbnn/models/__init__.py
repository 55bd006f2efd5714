"""The table of built-in models, and the user's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from analogbnn.models import beijing, bvae, code_vae, digits, forecasts, mnist, regression, smiles, sst2, utkface
from analogbnn.models.model import Model
from analogbnn.models.options import Options
from analogbnn.models.own import own_model
from analogbnn.models.table import table_model
from analogbnn.models.uci import uci_model
from devices.settings import unknown

# These take settings of their own.
FAMILIES: dict[str, Callable[[dict[str, str]], Model]] = {
    **{name: partial(forecasts.forecast_model, name) for name in ("sine", "burgers", "kdv", "ks")},
    "smiles": smiles.smiles_model,
    "bvae": bvae.bvae_model,
    "code-vae": code_vae.code_vae_model,
}
MODELS = {
    model.name: model
    for model in (
        *(each.MODEL for each in (digits, regression, utkface, mnist, beijing, sst2)),
        *(family({}) for family in FAMILIES.values()),
        *map(uci_model, ("concrete", "energy")),
    )
}


def find_model(name: str, options: Options = Options()) -> Model:  # noqa: B008
    model, rank = _named(name.strip(), options), options.ranks()
    if options.start and rank is None:
        raise ValueError("--start says how the factors start, so it needs --rank")
    by_energy = any(isinstance(each, float) for each in (rank.values() if isinstance(rank, dict) else [rank]))
    start = options.start or ("svd" if by_energy or model.pretrained else "fresh")
    return replace(model, rank=rank, start=start, layers=options.bayesian)


def _named(name: str, options: Options) -> Model:
    key = name.lower()
    if ":" not in name and key not in (*MODELS, "csv"):
        raise ValueError(unknown("model", name, [*MODELS, "csv", "package.module:function"]))
    takes: tuple[str, ...] = (
        ("target", "task", "decimal", "sheet") if key == "csv" else ("split",) if key.startswith("uci-") else ()
    )
    if key in FAMILIES:
        takes = ("set",)
    for option in ("target", "task", "decimal", "sheet", "split", "set"):
        if getattr(options, option) is not None and option not in takes:
            raise ValueError(f"the model {name!r} takes no --{option}")
    if ":" in name:
        return own_model(name, options.data)
    if key in FAMILIES:
        return FAMILIES[key](options.settings())
    if key == "csv":
        return table_model(options)
    return uci_model(key.removeprefix("uci-"), options.split) if options.split else MODELS[key]
