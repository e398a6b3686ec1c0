"""What all propagation modules share: when the solver stops, and what it says if it fails."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_mer.checks import as_count, check_is_tensor, check_positive
from pyg_mer.propagation.solver import Convergence, Stopping

Array: TypeAlias = Tensor | np.ndarray | scipy.sparse.sparray | scipy.sparse.spmatrix


class Propagation(torch.nn.Module):
    convergence_warning: type[Warning] = RuntimeWarning
    easier_system = "set a larger 'decay', such as 0.01"

    def __init__(self, tol: float, max_iter: int) -> None:
        super().__init__()
        check_positive("tol", tol)
        if tol >= 1:
            raise ValueError(f"'tol' is relative, so it must be below 1, but is {tol!r}.")
        max_iter = as_count("max_iter", max_iter)
        self.tol = tol
        self.max_iter = max_iter

    @property
    def _stopping(self) -> Stopping:
        return Stopping(self.tol, self.max_iter)

    def _check(self, result: Convergence, stacklevel: int = 3) -> None:
        if not result.converged:
            warnings.warn(
                f"Label propagation did not converge: the residual is {result.residual:.1e} after "
                f"{result.iterations} iterations, and the tolerance is {self.tol:.1e}. Raise "
                f"'max_iter', or {self.easier_system}.",
                self.convergence_warning,
                stacklevel=stacklevel,
            )


def check_auto_or_positive(name: str, value: object, or_zero: bool = False) -> None:
    if not isinstance(value, str):
        check_positive(name, value, or_zero=or_zero)
    elif value != "auto":
        raise ValueError(f"'{name}' must be 'auto' or a number, but is {value!r}.")


@contextmanager
def plain_arithmetic(y: Tensor) -> Iterator[None]:
    """Neither gradients nor autocast, on the device of the labels."""
    check_is_tensor("y", y)
    device = y.device.type if torch.amp.is_autocast_available(y.device.type) else "cpu"
    with torch.no_grad(), torch.autocast(device, enabled=False):
        yield
