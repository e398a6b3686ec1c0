"""The leading directions of a matrix whose rows are spread over the graphs of a fit."""

from typing import Protocol

import torch
from torch import Tensor

from pyg_mer.embedding.passes import Passes
from pyg_mer.limits import check_fits_memory
from pyg_mer.linalg.dense import full_product, inner_products
from pyg_mer.linalg.subspace import Basis, leading_subspace


class Rows(Protocol):
    """One graph's rows `F` of the matrix."""

    def times(self, matrix: Tensor) -> Tensor:
        """`F @ matrix`."""

    def transposed_times(self, matrix: Tensor) -> Tensor:
        """`F^T @ matrix`."""


def row_space(
    parts: Passes[Rows],
    shape: tuple[int, int],
    size: int,
    rounds: int,
    generator: torch.Generator,
    square: Tensor | None = None,
) -> Basis:
    """`size` directions that hold most of the matrix, or all of them if it has no more.

    If `square`, which is `F^T F` over all graphs, is at hand, they are not read again.
    """
    num_rows, width = shape
    if width <= size:
        return Basis.of(torch.eye(width, dtype=parts.dtype, device=parts.device))
    check_fits_memory(
        2 * width * size * parts.dtype.itemsize,
        parts.device,
        f"'embedding_dim' calls for {size} directions among {width} columns",
        "Lower it.",
    )

    def multiply(vectors: Tensor, mixing: Tensor | None) -> Tensor:
        def product(rows: Rows) -> Tensor:
            image = rows.times(vectors)
            return rows.transposed_times(image if mixing is None else full_product(image, mixing))

        if square is not None:
            return full_product(square.to(parts.dtype), vectors)
        return parts.sum(product, width, size, dtype=parts.dtype)

    def image_gram(vectors: Tensor) -> Tensor:
        return parts.sum(lambda rows: gram(rows.times(vectors)), size, size)

    start = torch.randn(width, size, generator=generator, dtype=torch.float32, device="cpu")
    start = parts.agree(start.to(parts.device, parts.dtype))
    # An extra pass pays only where the rows are far fewer.
    is_wide = square is None and width > 2 * num_rows
    basis = leading_subspace(multiply, start, rounds, image_gram if is_wide else None)
    return Basis(*map(parts.agree, basis))


def gram(rows: Tensor) -> Tensor:
    return inner_products(rows, rows)
