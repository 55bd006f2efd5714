"""A mixture's experts that transformers keeps in fused tensors. Each expert's two projections become layers."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from analogbnn.nn.conversion.kinds.packed import parts_of
from analogbnn.nn.layer import MakeLayer, StandIn
from analogbnn.nn.operations.operation import Dense


def are_fused_experts(module: nn.Module) -> bool:
    """By what `use_experts_implementation` declares, where that accounts for all of the module's parameters."""
    if not all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed", "_apply_gate")):
        return False
    names = ["gate_up_proj" if module.has_gate else "up_proj", "down_proj"]
    names += [f"{name}_bias" for name in names] if module.has_bias else []
    return {name for name, _ in module.named_parameters()} == {*names}


class Experts(StandIn):
    """Called as the fused module is: with the tokens, and each one's experts and their weights."""

    def __init__(self, module: Any, make: MakeLayer) -> None:
        super().__init__()
        self.is_gated = module.has_gate
        first = "gate_up_proj" if module.has_gate else "up_proj"
        # The class's own gate, on its settings alone.
        self.gate = type(module)._apply_gate if module.has_gate else None  # noqa: SLF001
        self.settings = SimpleNamespace(**{k: v for k, v in (vars(module) | module._modules).items() if k[0] != "_"})

        def layers(name: str) -> nn.ModuleList:
            weights = parts_of(module.get_parameter(name))
            biases = parts_of(module.get_parameter(f"{name}_bias")) if module.has_bias else [None] * len(weights)
            operation = Dense(weights[0].shape[0 if module.is_transposed else 1], module.is_transposed)
            pairs = enumerate(zip(weights, biases, strict=True))
            return nn.ModuleList(make(operation, weight, bias, f"{name}.{number}") for number, (weight, bias) in pairs)

        self.first_name = first
        self.add_module(first, layers(first))
        self.down_proj = layers("down_proj")

    def forward(self, hidden_states: torch.Tensor, *routing: torch.Tensor, **named: torch.Tensor) -> torch.Tensor:
        chosen, weights = sorted([*routing, *named.values()], key=torch.is_floating_point)
        outputs = torch.zeros_like(hidden_states)
        for number, (first, second) in enumerate(zip(getattr(self, self.first_name), self.down_proj, strict=True)):
            tokens, places = torch.where(chosen == number)
            if len(tokens):
                inner = first(hidden_states[tokens])
                inner = self.gate(self.settings, inner) if self.gate else self.settings.act_fn(inner)
                outputs.index_add_(0, tokens, (second(inner) * weights[tokens, places, None]).to(outputs.dtype))
        return outputs
