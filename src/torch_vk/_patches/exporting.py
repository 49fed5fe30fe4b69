"""`torch.export`: a decomposed program holds no operator that the CPU lacks."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_vk._patches.registry import patch
from torch_vk._patches.wrapping import wrap

aten = torch.ops.aten


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_bias: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if is_causal and attn_bias is not None:  # The plain form takes only one of them.
        later = query.new_ones((query.size(2), key.size(2)), dtype=torch.bool).triu(1)
        attn_bias, is_causal = attn_bias.masked_fill(later, -torch.inf), False
    output, _ = aten._scaled_dot_product_attention_math(
        query, key, value, attn_bias, dropout_p, is_causal, scale=scale, enable_gqa=key.size(1) != query.size(1)
    )
    # What follows was traced on a result that is laid out as the query.
    order = [*sorted(range(3), key=query.stride, reverse=True), 3] if query.stride(3) == 1 else [0, 1, 2, 3]
    output = output.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])
    return output, None, None, None, query.size(2), key.size(2), None, None, None


@patch("torch.export.exported_program", "ExportedProgram.run_decompositions", "CustomDecompTable")
def export_portable_operators(module: ModuleType) -> None:
    """`run_decompositions` would keep the fused attention and recurrent cells, for which the CPU has no kernels.

    The default table itself stays as it is, since Inductor builds on it.
    """

    def run(original: Callable[..., Any], self: Any, decomp_table: Any = None, *args: Any, **kwargs: Any) -> Any:
        table = module.default_decompositions() if decomp_table is None else decomp_table
        if isinstance(table, module.CustomDecompTable):
            table = {
                aten._scaled_dot_product_fused_attention_overrideable.default: _attention,
                aten._thnn_fused_lstm_cell.default: torch.ops.torch_vk.unfused_lstm_cell.default.decompose,
                aten._thnn_fused_gru_cell.default: torch.ops.torch_vk.unfused_gru_cell.default.decompose,
            } | table.materialize()
        return original(self, table, *args, **kwargs)

    wrap(module.ExportedProgram, "run_decompositions", run)
