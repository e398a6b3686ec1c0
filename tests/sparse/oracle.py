"""The product and its gradients from a dense float64 matrix."""

import torch
from torch.testing import assert_close

from pyg_mer.sparse import Pattern, SparseMatrix


def check_product(degrees, heads, channels, dtype, device, cols=6, repeats=True):
    """Rows of the given lengths, or shorter ones without `repeats`. Column 0 is a hub."""
    row = torch.repeat_interleave(torch.tensor(degrees))
    col = torch.randint(cols - 1, row.shape) * (torch.rand(row.shape) < 0.5)
    row, col = (row, col) if repeats else torch.stack([row, col]).unique(dim=1)
    values = torch.randn(len(row), heads, dtype=torch.promote_types(dtype, torch.float32))
    x, upstream = (torch.randn(size, heads * channels).to(dtype) for size in (cols, len(degrees)))
    add = torch.randn(heads * channels).to(dtype) if heads % 2 else torch.randn_like(upstream)
    inputs = [each.requires_grad_() for each in (x, values, add)]

    cells = torch.zeros(len(degrees), cols, heads, dtype=torch.float64)
    cells = cells.index_put((row, col), values.double(), accumulate=True)
    expected = torch.einsum("ijt,jtc->itc", cells, x.double().view(cols, heads, channels))
    expected = (expected.flatten(1) + add.double()).to(dtype)
    shuffled = torch.randperm(len(row))
    entries = (each[shuffled].to(device) for each in (row, col, values))
    matrix = SparseMatrix.from_entries(*entries, (len(degrees), cols))
    out = matrix.multiply(x.to(device), add.to(device)).cpu()

    tolerance = {"atol": 1e-3, "rtol": max(2 * torch.finfo(dtype).eps, 1e-4)}
    tolerance = {"atol": 1e-10, "rtol": 0} if dtype == torch.float64 else tolerance
    assert_close(out, expected, **tolerance)
    assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (out, expected)), **tolerance)


def check_softmax(degrees, heads, dtype, device, cols=6):
    """Every other row has scores far larger than `exp` can hold."""
    row = torch.repeat_interleave(torch.tensor(degrees))
    col = torch.randint(cols, row.shape)
    sizes = (len(degrees), cols, len(row), len(row))
    target, source, edge, upstream = (torch.randn(size, heads, dtype=dtype) for size in sizes)
    target[1::2] += 900
    scores = [each.requires_grad_() for each in (target, source, edge)]
    pattern = Pattern.from_entries(row.to(device), col.to(device), (len(degrees), cols))
    tolerance = {"atol": 1e-10 if dtype == torch.float64 else 2e-4, "rtol": 0}
    for given in scores, scores[:2]:
        sums = target.double()[row] + source.double()[col] + (edge if len(given) == 3 else 0)
        parts = torch.nn.functional.leaky_relu(sums, 0.3).split(degrees)
        expected = torch.cat([part.softmax(0) for part in parts]).to(dtype)
        of_edges = pattern.sort(edge.to(device)) if len(given) == 3 else None
        out = pattern.pair_scores(target.to(device), source.to(device), of_edges, None, 0.3)
        out = SparseMatrix(pattern, out).softmax()
        out = pattern.unsort(out.values).cpu()
        assert_close(out, expected, **tolerance)
        assert_close(
            *(torch.autograd.grad(y, given, upstream) for y in (out, expected)), **tolerance
        )
