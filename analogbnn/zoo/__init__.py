"""The built-in models, a file or a folder for each. This table needs no torch, so that help can list them."""

from typing import NamedTuple


class Entry(NamedTuple):
    """`module`, below this folder, has `make(name, options) -> Model`. `takes` names the options that are its own."""

    module: str
    takes: tuple[str, ...] = ()


MODELS = {
    "digits": Entry("digits"),
    "regression": Entry("regression_model"),
    "utkface": Entry("utkface"),
    "utkface-resnet": Entry("utkface_resnet"),
    "mnist": Entry("mnist"),
    "beijing": Entry("beijing"),
    "sst2": Entry("sst2"),
    **dict.fromkeys(("uci-concrete", "uci-energy"), Entry("uci", ("split",))),
    **dict.fromkeys(("sine", "lorenz", "burgers", "kdv", "ks"), Entry("barnn.forecast_models", ("set",))),
    "smiles": Entry("barnn.molecules", ("set",)),
    "bvae": Entry("bvae.bvae_model", ("set",)),
    "code-vae": Entry("code_vae.code_vae_model", ("set",)),
    "csv": Entry("own.table_model", ("target", "task", "decimal", "sheet")),
}
HUGGING_FACE = Entry("hugging_face.hub_model", ("target", "sheet", "calibration"))
