"""Multi-head attention. Its four projections are layers; the products of activations stay digital."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from analogbnn.nn.conversion.kinds.packed import parts_of
from analogbnn.nn.layer import MakeLayer, StandIn
from analogbnn.nn.operations.operation import Dense


class Attention(StandIn):
    """Called as `nn.MultiheadAttention` is."""

    # Torch's Transformer layers ask for this, and keep off their fused path, which would skip the layers.
    _qkv_same_embed_dim = False

    def __init__(self, module: Any, make: MakeLayer) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = module.embed_dim, module.num_heads, module.head_dim
        self.kdim, self.vdim, self.batch_first = module.kdim, module.vdim, module.batch_first
        self.dropout, self.add_zero_attn = module.dropout, module.add_zero_attn
        self.bias_k, self.bias_v = module.bias_k, module.bias_v
        apart = module.q_proj_weight, module.k_proj_weight, module.v_proj_weight
        weights = apart if module.in_proj_weight is None else parts_of(module.in_proj_weight, 3)
        biases = (None,) * 3 if module.in_proj_bias is None else parts_of(module.in_proj_bias, 3)
        self.q_proj, self.k_proj, self.v_proj = (
            make(Dense(weight.shape[1]), weight, bias, f"{name}_proj")
            for name, weight, bias in zip("qkv", weights, biases, strict=True)
        )
        self.out_proj = make(Dense(self.embed_dim), module.out_proj.weight, module.out_proj.bias, "out_proj")

    @property
    def in_proj_weight(self) -> torch.Tensor:
        return torch.cat([layer.weight for layer in (self.q_proj, self.k_proj, self.v_proj)])

    @property
    def in_proj_bias(self) -> torch.Tensor | None:
        biases = [layer.bias for layer in (self.q_proj, self.k_proj, self.v_proj) if layer.bias is not None]
        return torch.cat([*biases]) if biases else None

    def forward(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        key_padding_mask: torch.Tensor | None = None,
        need_weights: bool = True,
        attn_mask: torch.Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        def flipped(x: torch.Tensor, flip: bool = True) -> torch.Tensor:
            return x.transpose(0, 1) if flip and x.ndim == 3 else x

        # The layers read one sequence after another. Torch's attention has the steps on the first axis.
        q, k, v = (
            flipped(layer(flipped(x, not self.batch_first)))
            for layer, x in ((self.q_proj, query), (self.k_proj, key), (self.v_proj, value))
        )
        # Torch has no call for all the rest without the projections, so they are identities there.
        same = torch.eye(self.embed_dim, dtype=q.dtype, device=q.device)
        mixed, weights = functional.multi_head_attention_forward(
            *(q, k, v, self.embed_dim, self.num_heads, None, None, self.bias_k, self.bias_v, self.add_zero_attn),
            *(self.dropout, same, None, self.training, key_padding_mask, need_weights, attn_mask),
            use_separate_proj_weight=True,
            q_proj_weight=same,
            k_proj_weight=same,
            v_proj_weight=same,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return flipped(self.out_proj(flipped(mixed)), not self.batch_first), weights


def keep_off_fused_path(module: Any) -> None:
    """In eval mode these would read their children's weights directly, past the children's forward."""
    if isinstance(module, nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0
    elif isinstance(module, nn.TransformerEncoder):
        module.use_nested_tensor = False
