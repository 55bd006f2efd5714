"""Whatever needs a missing extra says how to install it."""

import sys

import pytest
from torch import nn

import analogbnn
from analogbnn.zoo.barnn.molecules import quality
from crossbar.engines.kernel import gpu_kernels
from devices.extras import EXTRAS


@pytest.fixture(autouse=True)
def none_is_installed(monkeypatch):
    for module, _ in EXTRAS.values():
        monkeypatch.setitem(sys.modules, module, None)


def test_on_the_command_line(refused):
    assert EXTRAS["dask"][1] in refused("stress", "--scheduler", "tcp://127.0.0.1:1")
    assert EXTRAS["aihwkit"][1] in refused("export", "--aihwkit")


@pytest.mark.parametrize(
    ("extra", "use"),
    [
        ("aihwkit", lambda: analogbnn.to_aihwkit(nn.Linear(1, 1))),
        ("rdkit", lambda: quality(["C"], [])),
        ("triton", gpu_kernels),
    ],
)
def test_in_python(extra, use):
    with pytest.raises(ValueError) as refusal:
        use()
    assert EXTRAS[extra][1] in str(refusal.value)
