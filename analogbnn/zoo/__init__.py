"""The built-in models, a file or a folder for each. This table needs no torch, so that help can list them."""

from typing import NamedTuple


class Entry(NamedTuple):
    """`module`, below this folder, has `make(name, options) -> Model`. `takes` names the options that are its own."""

    module: str
    takes: tuple[str, ...] = ()


MODELS = {
    "digits": Entry("digits"),
    "regression": Entry("patel.regression_model"),
    "utkface": Entry("utkface.utkface_model"),
    "utkface-resnet": Entry("utkface.resnet_model"),
    "mnist": Entry("mnist"),
    "beijing": Entry("beijing"),
    "sst2": Entry("sst2"),
    **dict.fromkeys(("uci-concrete", "uci-energy"), Entry("uci.uci_model", ("split",))),
    **dict.fromkeys(("sine", "lorenz", "burgers", "kdv", "ks"), Entry("barnn.forecast_models", ("set",))),
    "smiles": Entry("barnn.smiles_model", ("set",)),
    "bvae": Entry("bvae.bvae_model", ("set",)),
    "code-vae": Entry("code_vae.code_vae_model", ("set",)),
    "csv": Entry("own.table_model", ("target", "task", "decimal", "sheet")),
}
HUGGING_FACE = Entry("hugging_face.hub_model", ("target", "sheet", "calibration"))
