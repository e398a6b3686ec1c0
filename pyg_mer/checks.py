"""Checks of arguments, so that every method refuses bad ones in the same words."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from types import NoneType

import torch
from torch import Tensor


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"'{name}' must be one of {listed}, but is {value!r}.")


def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"'{name}' must be an integer, but is {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"'{name}' must be at least {minimum}, but is {value!r}.")
    if int(value) > maximum:
        raise ValueError(f"'{name}' must be at most {maximum}, but is {value!r}.")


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


def conversion(name: str, kind: type) -> str:
    """How to turn a value of this type into the argument `name`."""
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if kind is tuple and name == "edge_index":
        return "Join two arrays of node numbers with torch.tensor(numpy.stack(edge_index))."
    if kind in (NoneType, tuple) or "pyg_mer" in libraries:
        return "Pass one plain tensor."
    if "networkx" in libraries:
        return (
            "Convert the whole graph with torch_geometric.utils.from_networkx(graph), and pass "
            "the result's attributes. It numbers the nodes in the order of graph.nodes, and needs "
            "each attribute on every node: -1 marks a missing label."
        )
    if "torch_geometric" in libraries:
        return f"Pass its attributes, such as data.{name}."
    if name == "y" and issubclass(kind, dict):
        return "List it by node with torch.tensor([y.get(node, -1) for node in range(num_nodes)])."
    if name == "y" and kind is list:
        return (
            "Convert numbers with torch.tensor(y), and names with "
            "torch.tensor(pandas.factorize(pandas.Series(y))[0])."
        )
    if name != "edge_index":
        if issubclass(kind, set | frozenset):
            return f"Convert numbers with torch.tensor(sorted({name}))."
        if "pandas" in libraries and hasattr(kind, "columns"):
            return f"Convert it with torch.tensor(pandas.get_dummies({name}).to_numpy(float))."
        if "pandas" in libraries:
            return (
                f"Convert numbers with torch.tensor({name}.to_numpy()), and names with "
                f"torch.tensor(pandas.factorize({name})[0])."
            )
        dense = ".toarray()" * ("scipy" in libraries)
        return f"Convert numbers with torch.tensor({name}{dense})."
    if "scipy" in libraries:
        return "Convert it with torch_geometric.utils.from_scipy_sparse_matrix."
    if "pandas" in libraries:
        return (
            "Number the nodes of its two columns of ends with ids, names = pandas.factorize("
            "ends.to_numpy().ravel()), and pass torch.tensor(ids).view(-1, 2).t()."
        )
    return (
        "Convert two rows of node numbers with torch.tensor(edge_index). For pairs of names, "
        "number the nodes with ids, names = pandas.factorize(numpy.ravel(edge_index)), and pass "
        "torch.tensor(ids).view(-1, 2).t()."
    )


def check_same_device(name: str, device: torch.device, other: str, expected: torch.device) -> None:
    if device != expected:
        raise ValueError(
            f"'{name}' is on {device} but '{other}' is on {expected}. Move them to one device."
        )
