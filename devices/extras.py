"""The optional packages, and how each is installed. docs/install.md has the same commands."""

import importlib.util

from devices.errors import InputError

# Each names the packages themselves, so it works in any folder, however analogbnn was installed.
EXTRAS = {
    "aihwkit": (
        "aihwkit",
        'pip install protobuf requests tqdm && pip install --no-deps --only-binary :all: "aihwkit>=1.1,<1.3"',
    ),
    "dask": ("distributed", 'pip install "distributed>=2024.1"'),
    "rdkit": ("rdkit", 'pip install "rdkit>=2024.3.2"'),
    "transformers": ("transformers", 'pip install "transformers>=5.3,<6"'),
    "triton": ("triton", 'pip install "triton>=3.2,<4"'),
}


def require(extra: str, wanted_by: str) -> None:
    module, command = EXTRAS[extra]
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{wanted_by} needs the {extra} extra: {command}")
