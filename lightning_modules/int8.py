"""Run a frozen encoder's linear layers in 8-bit integers, which are faster on a CPU.

Each token is scaled by its own largest value. The usual dynamic quantisation takes one scale from
the whole batch, so that one person's text would change another's embedding.
"""

from functools import cache

import torch

_ZERO_POINT = 128
# Processors without VNNI add pairs of products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 63


@cache
def has_int8() -> bool:
    """Return whether torch's kernels, which are for x86 processors, get a small product right."""
    if "x86" not in torch.backends.quantized.supported_engines:
        return False
    layer = torch.nn.Linear(8, 2, bias=False, device="meta")  # It draws no random numbers.
    layer.weight = torch.nn.Parameter(torch.ones(2, 8))
    try:
        return bool((Int8Linear(layer)(torch.ones(1, 8)) - 8).abs().max() < 0.1)
    except (RuntimeError, AttributeError, TypeError):
        return False


def quantise_linear_layers(module: torch.nn.Module) -> None:
    """Replace every `Linear` inside a module with an `Int8Linear`. It can then only predict."""
    for name, child in module.named_children():
        if type(child) is torch.nn.Linear:
            setattr(module, name, Int8Linear(child))
        else:
            quantise_linear_layers(child)


class Int8Linear(torch.nn.Module):
    """A linear layer with a scale for each output's weights, and one for each token."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = weight = layer.weight.detach()  # Some models read its type.
        self.bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-12) / _LARGEST_WEIGHT
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        integers = (weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(integers, None)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the layer's output in float32."""
        rows = inputs.reshape(-1, inputs.shape[-1])
        largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
        steps = largest.clamp_(min=1e-12) / (_ZERO_POINT - 1)
        # The half rounds to the nearest whole number.
        integers = (rows * (1 / steps)).add_(_ZERO_POINT + 0.5).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            *(integers, 1.0, _ZERO_POINT, self._packed, self._scales, self._zeros),
            *(None, 1.0, 0, torch.float32, "none", [], ""),
        )
        return torch.addcmul(self.bias, products, steps, out=products).view(*inputs.shape[:-1], -1)
