"""The modules that embed labels: tables, and the user's encoders."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear

from pyg_mer.embedding.attributes import new_rows
from pyg_mer.embedding.seeds import draw_seed, seeded_generator


def empty_table(rows: int, width: int, sparse: bool = False) -> torch.nn.Embedding:
    """Unlike torch's own constructor, this draws nothing from the global generator."""
    weight = new_rows((rows, width), torch.get_default_dtype(), torch.get_default_device())
    return torch.nn.Embedding.from_pretrained(weight, False, sparse=sparse)


@torch.no_grad()
def glorot(weight: Tensor, generator: torch.Generator) -> None:
    drawn = weight if weight.is_cpu else torch.empty_like(weight, device="cpu")
    weight.copy_(torch.nn.init.xavier_uniform_(drawn, generator=generator))


@torch.no_grad()
def resize(table: torch.nn.Embedding, rows: int, kept: int, seed: int | None) -> None:
    """Keeps the first rows and draws the rest like them."""
    weight = table.weight
    bound = (6 / (kept + weight.size(1))) ** 0.5
    added = torch.empty(rows - kept, weight.size(1), device="cpu")
    if rows > kept:
        added.uniform_(-bound, bound, generator=seeded_generator(seed))
    values = new_rows((rows, weight.size(1)), weight.dtype, weight.device)
    values[:kept], values[kept:] = weight.detach()[:kept], added.to(weight)
    overwrite(weight, values)
    table.num_embeddings = rows


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """A parameter may change its shape too, and stays the object that an optimiser holds."""
    if tensor.shape == values.shape:
        tensor.detach().copy_(values)
    else:
        # While a view is alive autograd expects the old shape, until the dtype changes.
        tensor.grad, tensor.data = None, values.new_empty(0, dtype=torch.complex64)
        tensor.data = values.detach()


class Encoder(torch.nn.Module):
    """The user's module, then a linear map to the width of one label type."""

    def __init__(self, module: torch.nn.Module, width: int) -> None:
        super().__init__()
        self.module = module
        self.linear = Linear(-1, width, bias=False)
        self.seed = 0

    def reset(self, generator: torch.Generator) -> None:
        """The width of the module's output may be unknown yet, so the seed is kept."""
        self.seed = draw_seed(generator)
        if not is_lazy(self.linear.weight):
            glorot(self.linear.weight, seeded_generator(self.seed))

    def forget_width(self) -> None:
        """Makes the linear map lazy again."""
        lazy = Linear(-1, self.linear.out_channels, bias=False).train(self.linear.training)
        self.linear = lazy.to(self.linear.weight.device, self.linear.weight.dtype)

    def train(self, mode: bool = True) -> Self:
        """A frozen module stays in evaluation mode, or its running statistics would move."""
        super().train(mode)
        learning = [parameter.requires_grad for parameter in self.module.parameters()]
        if learning and not any(learning):
            self.module.eval()
        return self

    def forward(self, values: Tensor) -> Tensor:
        weight = self.linear.weight
        encoded = self.module(values.to(weight.dtype) if values.is_floating_point() else values)
        encoded = encoded.reshape(len(encoded), -1).to(weight.dtype)
        if is_lazy(weight):
            self.linear.in_channels = encoded.size(1)
            weight.materialize((self.linear.out_channels, encoded.size(1)))
            glorot(weight, seeded_generator(self.seed))
        return self.linear(encoded)
