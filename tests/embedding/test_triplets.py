import pytest
import torch
from torch.testing import assert_close

from pyg_mer.embedding.ep.triplets import triplet_losses


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("count", "size", "width"), [(1, 2, 1), (30, 7, 19), (3000, 2000, 131)])
def test_losses_and_gradients_equal_autograd(count, size, width, dtype, device, kernel):
    points, rows, weight = torch.randn(count, width), torch.randn(size, width), torch.rand(count)
    pairs = torch.randint(size, (2, count))
    points[2::5], weight[3::4] = rows[pairs[0, 2::5]], 0
    points[4::5] = rows[pairs[1, 4::5]]
    exact = [each.double().requires_grad_() for each in (points, rows)]
    near, far = (exact[0] - exact[1][pairs]).norm(dim=2)
    expected = weight * (0.5 + near - far).relu()
    gradients = torch.autograd.grad(expected.sum(), exact)

    points, rows, weight = (each.to(device, dtype) for each in (points, rows, weight))
    losses, gradient = triplet_losses(points, rows, pairs.to(device), weight, 0.5)
    actual = [each.cpu().double() for each in (losses, points, gradient)]
    assert_close(actual, [expected.detach(), *gradients], atol=1e-5, rtol=1e-5)
