"""Working under torch's modes: half precision, autocast, inference mode, compiling and tracing."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NoReturn, TypeVar

import torch
from torch import nn

from devices.errors import InputError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MATMUL = getattr(torch.backends.mkldnn, "matmul", None)  # from torch 2.9
_AS_IT_IS = nullcontext()


def at_least_single(values: torch.Tensor) -> torch.Tensor:
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def keeping_precision(convert: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    """What `Module.to` does to each tensor, less any rounding to half precision."""

    def converted(values: torch.Tensor) -> torch.Tensor:
        new = convert(values)
        return values.to(new.device) if new.dtype in (torch.float16, torch.bfloat16) else new

    return converted


@contextmanager
def full_precision() -> Iterator[None]:
    """Float32 products in all their bits, and in a fixed order. TF32 or autocast could pass for a chip's error."""
    backends: Any = torch.backends
    wanted: list[tuple] = [(backends.cudnn, "deterministic", True)]
    if hasattr(backends, "fp32_precision"):  # from torch 2.9, which refuses a mix with the older switches
        parts = (
            backends.cuda.matmul,
            backends.cudnn.conv,
            backends.cudnn.rnn,
            backends.mkldnn.matmul,
            backends.mkldnn.conv,
        )
        used = parts if torch.cuda.is_initialized() else parts[3:]
        wanted += [(part, "fp32_precision", "ieee") for part in used if part.fp32_precision != "none"]
    else:
        wanted += [(part, "allow_tf32", False) for part in (backends.cuda.matmul, backends.cudnn)]
    with ExitStack() as undo:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        for part, name, value in wanted:
            if (before := getattr(part, name)) != value:
                undo.callback(setattr, part, name, before)
                setattr(part, name, value)
        yield


def without_rounding(x: torch.Tensor) -> AbstractContextManager:
    """Full precision. On the processor it usually holds already, which is quicker to find out."""
    is_full = _MATMUL is None or _MATMUL.fp32_precision in ("none", "ieee")
    if is_full and x.is_cpu and not torch.is_autocast_enabled("cpu"):
        return _AS_IT_IS
    return full_precision()


def with_ordinary_tensors(function: _Function) -> _Function:
    """It computes in full precision, and what it makes can be used after `torch.inference_mode` has ended."""

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        gradients = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(gradients), full_precision():
            return function(*arguments, **keywords)

    return run  # type: ignore[return-value]


def eager(method: _Function) -> _Function:
    """For a method that draws noise outside torch's graph. It is left out of compiling, and a trace is refused."""

    @functools.wraps(method)
    def run(module: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        if torch.jit.is_tracing():
            refuse_graph("torch.jit.trace")
        if torch.compiler.is_compiling():
            return torch.compiler.disable(method)(module, *arguments, **keywords)
        return method(module, *arguments, **keywords)

    return run  # type: ignore[return-value]


def refuse_graph(tool: str) -> NoReturn:
    raise InputError(f"{tool} cannot record a layer that draws fresh noise at every read; torch.compile can run one")
