"""Checks of arguments, so that every method refuses bad ones in the same words."""

import math
import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"'{name}' must be one of {listed}, but is {value!r}.")


def as_count(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """An integer of Python, NumPy or torch, as one of Python."""
    try:
        count = operator.index(value)
    except TypeError:
        count = None
    if count is None or "bool" in str(getattr(value, "dtype", type(value))):
        raise TypeError(f"'{name}' must be an integer, but is {value!r}.")
    if count < minimum:
        raise ValueError(f"'{name}' must be at least {minimum}, but is {count}.")
    if count > maximum:
        raise ValueError(f"'{name}' must be at most {maximum}, but is {count}.")
    return count


def check_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"'{name}' must be a number, but is {value!r}.")
    if not math.isfinite(value) or value < 0 or (value == 0 and not or_zero):
        sign = "non-negative" if or_zero else "positive"
        raise ValueError(f"'{name}' must be finite and {sign}, but is {value!r}.")


def check_probability(name: str, value: float) -> None:
    check_positive(name, value, or_zero=True)
    if value > 1:
        raise ValueError(f"'{name}' must be between 0 and 1, but is {value!r}.")


def check_is_tensor(name: str, values: object) -> None:
    if not isinstance(values, Tensor):
        raise TypeError(
            f"'{name}' must be a tensor, but is a {type(values).__name__}. "
            f"{conversion(name, type(values))}"
        )


_BY_NAME = (
    "For pairs of names, find their rows in a table 'x' or 'y' that is indexed by name, as in "
    "ids = x.index.get_indexer({0}). Only if there is no 'x' or 'y', number the nodes anew with "
    "ids, names = pandas.factorize({0}). Then pass torch.tensor(ids).view(-1, 2).t()."
)
# How to convert a value, by the argument and by the value's class or library. `None` stands for any
# argument, `object` for any value, and `{0}` for the argument's name.
_CONVERSIONS: dict[tuple[str | None, str], str] = {
    (None, "NoneType"): "Pass one plain tensor.",
    (None, "pyg_mer"): "Pass one plain tensor.",
    (None, "tuple"): "Pass one plain tensor.",
    (None, "networkx"): (
        "Convert the whole graph with torch_geometric.utils.from_networkx(graph), and pass the "
        "result's attributes. It numbers the nodes in the order of graph.nodes, and needs each "
        "attribute on every node: -1 marks a missing label."
    ),
    (None, "torch_geometric"): "Pass its attributes, such as data.{0}.",
    (None, "set"): "Convert numbers with torch.tensor(sorted({0})).",
    (None, "frozenset"): "Convert numbers with torch.tensor(sorted({0})).",
    (None, "pandas"): "Convert numbers with torch.tensor({0}.to_numpy(float)).",
    ("y", "pandas"): "Convert it with pandas.Series(y).",
    (None, "scipy"): "Convert numbers with torch.tensor({0}.toarray()).",
    (None, "object"): "Convert numbers with torch.tensor({0}).",
    ("y", "dict"): (
        "List it by node with torch.tensor([y.get(node, -1) for node in range(num_nodes)])."
    ),
    ("y", "list"): "Convert numbers with torch.tensor(y), and names with pandas.Series(y).",
    ("edge_index", "tuple"): (
        "Join two arrays of node numbers with torch.tensor(numpy.stack(edge_index))."
    ),
    ("edge_index", "scipy"): "Convert it with torch_geometric.utils.from_scipy_sparse_matrix.",
    ("edge_index", "DataFrame"): (
        "Take its two columns of ends. Convert row numbers with torch.tensor(ends.to_numpy().T). "
        + _BY_NAME.format("ends.to_numpy().ravel()")
    ),
    ("edge_index", "object"): (
        "Convert two rows of node numbers with torch.tensor(edge_index). "
        + _BY_NAME.format("numpy.ravel(edge_index)")
    ),
}


def conversion(name: str, kind: type) -> str:
    """How to turn a value of this type into the argument `name`."""
    keys = (
        (argument, form)
        for base in kind.__mro__
        for form in (base.__name__, base.__module__.partition(".")[0])
        for argument in (name, None)
    )
    return next(_CONVERSIONS[key] for key in keys if key in _CONVERSIONS).format(name)


def check_same_device(name: str, device: torch.device, other: str, expected: torch.device) -> None:
    if device != expected:
        raise ValueError(
            f"'{name}' is on {device} but '{other}' is on {expected}. Move them to one device."
        )
