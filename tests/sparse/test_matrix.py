import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_mer.sparse import SparseMatrix, inverse_power, operators

pytestmark = pytest.mark.usefixtures("kernel")


def random_matrix(shape, entries, heads=(), device="cpu"):
    row, col = (torch.randint(size, (entries,)) for size in shape)
    values = torch.randn(entries, *heads, dtype=torch.float64)
    dense = torch.zeros(*heads, *shape, dtype=torch.float64)
    for entry in range(entries):
        dense[..., row[entry], col[entry]] += values[entry]
    matrix = SparseMatrix.from_entries(row.to(device), col.to(device), values.to(device), shape)
    return matrix, dense.to(device)


@pytest.mark.parametrize(
    ("shape", "entries"), [((9, 6), 20), ((2, 2), 15), ((4, 3), 0), ((1, 1), 1)]
)
@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("channels", [1, 5])
def test_product_and_its_two_derivatives(shape, entries, heads, channels, device):
    matrix, dense = random_matrix(shape, entries, (heads,), device)
    x = torch.randn(shape[1], heads, channels, dtype=torch.float64, device=device)
    assert_close(matrix @ x, torch.einsum("tij,jtc->itc", dense, x))

    def multiply(values, x):
        return matrix.with_values(values).for_training() @ x

    inputs = (matrix.values.requires_grad_(), x.requires_grad_())
    assert gradcheck(multiply, inputs, fast_mode=entries > 0, nondet_tol=1e-12)
    assert gradgradcheck(multiply, inputs, fast_mode=entries > 0, nondet_tol=1e-12)


@pytest.mark.parametrize("trailing", [(), (4,), (2, 3)])
def test_single_matrix_algebra(trailing, device):
    matrix, dense = random_matrix((7, 5), 15, device=device)
    x = torch.randn(5, *trailing, dtype=torch.float64, device=device)
    left, right = torch.rand(12, dtype=torch.float64, device=device).split([7, 5])
    assert_close(matrix @ x, torch.tensordot(dense, x, 1))
    assert_close(matrix.merged() @ right, dense @ right)
    assert_close(matrix.t() @ left, left @ dense)
    assert_close(matrix.t().t() @ right, dense @ right)
    assert_close(matrix.scaled(left, right).row_sums(), left * (dense @ right))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_low_precision_accumulates_in_float32(dtype, device):
    col = torch.arange(4096, device=device)
    matrix = SparseMatrix.from_entries(col * 0, col, torch.ones(4096, device=device), (1, 4096))
    out = matrix @ torch.ones(4096, 2, dtype=dtype, device=device)
    assert out.dtype == dtype
    assert out.tolist() == [[4096, 4096]]


def test_int32_entries_do_not_overflow_the_sort_key():
    size = 100_000
    row, col = torch.tensor([[size - 1, 0, 50_000], [1, 2, 3]], dtype=torch.int32)
    matrix = SparseMatrix.from_entries(row, col, torch.ones(3), (size, size))
    assert matrix.pattern.col.tolist() == [2, 3, 1]


def test_operand_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"starts with \[5\]"):
        random_matrix((7, 5), 15)[0] @ torch.ones(4, 2)


def test_operators_are_registered_correctly(device, kernel):
    matrix, _ = random_matrix((7, 5), 15, (2,), device)
    axes = (*matrix.pattern.by_row[:2], *matrix.pattern.by_col, kernel)
    left, right, add, edge = (
        torch.randn(size, 6, dtype=torch.float64, device=device, requires_grad=True)
        for size in (7, 5, 7, 15)
    )
    values, check = matrix.values.requires_grad_(), torch.library.opcheck
    weight = add[0].detach().clone().requires_grad_()
    reports = [
        check(operators.product.registered, (*axes, right, values, None, add, False)),
        check(operators.product.registered, (*axes, left, values, None, None, True)),
        check(operators.entry_dots.registered, (*axes, left, right, 2)),
        check(operators.softmax.registered, (*axes, values)),
        check(operators.pair_scores.registered, (*axes, left, right, edge, weight, 2, 0.2)),
    ]
    assert {outcome for report in reports for outcome in report.values()} == {"SUCCESS"}


def test_inverse_power_of_zero_is_zero_with_zero_gradient():
    values = torch.tensor([0.0, 4.0], requires_grad=True)
    out = inverse_power(values, 0.5)
    out.sum().backward()
    assert out.tolist() == [0, 0.5]
    assert values.grad.tolist() == [0, -1 / 16]
