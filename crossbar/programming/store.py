"""An array's devices, kept for export. No read needs them, so they are compressed, and if large kept on disk."""

import hashlib
import json
import tempfile
import warnings
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from crossbar.base_hardware import BaseHardware
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.programming.conductance_map import BY_ROW, ConductanceMap
from crossbar.programming.spec import Spec

_BYTES_IN_MEMORY = 1 << 20
_UNSEEN = {"cost", "energy_allowance"}


def own_settings(hardware: BaseHardware) -> dict[str, Any]:
    """Those that a stored array keeps, whichever chip it is loaded into: what its mapping chose, and its noise."""
    return {
        "input_scaling": hardware.scaling,
        "unsigned_inputs": hardware.unsigned_inputs is True,
        "output_noise": OutputNoise.of(hardware).output_noise,
    }


def _without_nones(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


class _Blocks:
    """A list of byte strings, which moves to a temporary file as it grows."""

    def __init__(self, blocks: Iterable[bytes] = ()) -> None:
        self._file, self._sizes = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY), list[int]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self.append(block)

    def append(self, block: bytes) -> None:
        self._sizes.append(self._file.write(block))

    def all(self) -> list[bytes]:
        self._file.seek(0)
        return [self._file.read(size) for size in self._sizes]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, (self.all(),)


class Store(nn.Module):
    """Filled one block of rows after another. `totals` are those of `ConductanceMap`. `setup` says what they were
    programmed for. A chip that is only tried has no need to `keep` them."""

    def __init__(self, dtype: torch.dtype, spec: Spec, keep: bool = True) -> None:
        super().__init__()
        card = spec.device.model_dump_json(exclude={"name", "description"}, exclude_none=True)
        self.setup = spec.hardware.model_dump(mode="json", exclude=_UNSEEN, exclude_none=True)
        self.setup |= _without_nones(own_settings(spec.hardware))
        self.setup["device"] = hashlib.sha256(card.encode()).hexdigest()
        self._compression = 1 if spec.levels and not spec.fixed_error else 0  # only levels repeat
        self.dtype = dtype
        self.blocks = _Blocks() if keep else None
        self.totals = np.zeros(3)

    def add(self, devices: ConductanceMap, starts_a_tile: bool) -> ConductanceMap:
        """Returns the block as it was stored, so that the stored figures give the very same cells again."""
        rounded = {
            field.name: torch.from_numpy(values).to(self.dtype, copy=True).contiguous()
            for field in fields(devices)
            if (values := getattr(devices, field.name)) is not None
        }
        if self.blocks is not None:
            trim = rounded["trim"] if starts_a_tile else rounded["trim"][:, :0]
            self.blocks.append(zlib.compress(safetensors.torch.save(rounded | {"trim": trim}), self._compression))
        stored = ConductanceMap(**{name: values.double().numpy() for name, values in rounded.items()})
        self.totals += stored.totals
        return stored

    def unpacked(self) -> dict[str, torch.Tensor]:
        """The fields of `ConductanceMap`, for the whole array."""
        blocks = [safetensors.torch.load(zlib.decompress(block)) for block in self._kept()]
        return {
            name: torch.cat([block[name] for block in blocks], dim=-2) if name in (*BY_ROW, "trim") else values
            for name, values in blocks[0].items()
        }

    def get_extra_state(self) -> torch.Tensor:
        parts = {str(k): _as_tensor(block) for k, block in enumerate(self._kept())}
        parts |= {"totals": torch.from_numpy(self.totals), "setup": _as_tensor(json.dumps(self.setup).encode())}
        return _as_tensor(safetensors.torch.save(parts))

    def adopt(self, state: torch.Tensor, hardware: BaseHardware) -> dict[str, Any]:
        """Those of a state's `own_settings` that differ from the hardware's."""
        ours = own_settings(hardware)
        if (setup := _setup_in(safetensors.torch.load(state.cpu().numpy().tobytes()))) is not None:
            stored = {name: setup.get(name) for name in ours}
        else:  # it is from when the default was no noise
            stored = ours | ({"output_noise": None} if ours["output_noise"] == OutputNoise().output_noise else {})
        self.setup = _without_nones(self.setup | stored)
        return {name: value for name, value in stored.items() if value != ours[name]}

    def set_extra_state(self, state: torch.Tensor) -> None:
        parts = safetensors.torch.load(state.cpu().numpy().tobytes())
        self.totals = parts.pop("totals").numpy()
        setup = _setup_in(parts) or self.setup
        if other := sorted(name for name in setup | self.setup if setup.get(name) != self.setup.get(name)):
            warnings.warn(
                f"the state is of a chip with another {', '.join(other)}: this chip now has that one's cells under its "
                "own settings. Deploy with the same device and hardware, or use load_chip",
                stacklevel=2,
            )
        self.blocks = _Blocks(parts[str(k)].numpy().tobytes() for k in range(len(parts)))

    def _kept(self) -> list[bytes]:
        assert self.blocks is not None, "this chip was programmed without its devices"
        return self.blocks.all()


def _setup_in(parts: dict[str, torch.Tensor]) -> dict[str, Any] | None:
    """It is taken out of them. The first states had none, and later ones named `slow_noise` only if it was off."""
    return {"slow_noise": True} | json.loads(parts.pop("setup").numpy().tobytes()) if "setup" in parts else None


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
