"""The dense products and the subspace iteration under the low-rank embedding."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from pyg_mer.linalg import dense
from pyg_mer.linalg.dense import full_product, inner_products
from pyg_mer.linalg.subspace import leading_subspace
from tests.embedding.rounding import medium_precision


@pytest.mark.parametrize("precision", [nullcontext, medium_precision])
@pytest.mark.parametrize("compiled", [False, True])
def test_products_keep_float32_precision(compiled, precision, device, monkeypatch):
    monkeypatch.setattr(dense, "AVX512_GOES_UNUSED", compiled)
    monkeypatch.setattr(dense, "FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(dense, "_BLOCK_ROWS", 200)
    left, right, small = torch.randn(500, 70), torch.randn(500, 33), torch.randn(70, 45)
    with precision():
        inner = inner_products(left.to(device), right.to(device)).cpu()
        product = full_product(left.to(device), small.to(device)).cpu()
    assert_close(inner, left.double().T @ right.double(), atol=2e-4, rtol=0)
    assert_close(product, (left.double() @ small.double()).float(), atol=5e-5, rtol=0)


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("values", [[9, 8, 7, 6, *[1] * 40], [100, 10, 3, 1], [1, 1, 1, 1, 1e-3]])
def test_the_basis_is_orthonormal_and_holds_the_leading_vectors(values, by_rows, device):
    left, right = (torch.linalg.qr(torch.randn(size, len(values))).Q for size in (60, 200))
    f = (left * torch.tensor(values) @ right.T).to(device)

    def multiply(vectors, mixing):
        return f.T @ (f @ vectors if mixing is None else f @ vectors @ mixing.float())

    def image_gram(vectors):
        return inner_products(f @ vectors, f @ vectors)

    start = torch.randn(200, 12).to(device)
    basis = leading_subspace(multiply, start, 4, image_gram if by_rows else None).formed().cpu()
    assert_close(basis.T @ basis, torch.eye(12), atol=1e-4, rtol=0)
    assert_close(basis @ basis.T @ right[:, :4], right[:, :4], atol=1e-4, rtol=0)
