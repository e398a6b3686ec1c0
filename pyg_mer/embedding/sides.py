"""Graphs that state two sets of nodes, such as accounts and devices, as graphs on their union."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_mer import inputs
from pyg_mer.graph.sides import may_be_one_set
from pyg_mer.inputs import Adjacency
from pyg_mer.limits import check_fits_memory
from pyg_mer.sparse import Features, SparseMatrix

BYTES_A_GAP = 48  # while it is sorted and filled
ONE_SET = "For one set of nodes, pass a square matrix or a plain tensor as 'edge_index'."


def stated_sides(
    edge_index: Adjacency, rows: int | None, num_nodes: int | None, fitted: bool | None = None
) -> tuple[int, int] | None:
    """The numbers of sources and of targets, if the graph has two sets of nodes.

    PyG and SciPy infer sizes from the largest ids, so sizes that differ are no proof of that. The
    `rows` of `x` and `num_nodes` decide, or else whether the graph of the fit had two sets.
    """
    if (sides := inputs.unequal_sides(edge_index)) is None:
        return None
    if fitted or sum(sides) in (rows, num_nodes):
        return sides
    is_index, size, most = isinstance(edge_index, EdgeIndex), rows or num_nodes or 0, max(sides)
    if is_index and (fitted is False or size > most):
        return None
    is_sorted = isinstance(edge_index, EdgeIndex) and edge_index.is_sorted
    fits_one_set = size == most or (size == 0 and is_sorted)
    if not (fits_one_set and (is_index or rows is not None) and may_be_one_set(edge_index, sides)):
        return sides
    if is_index and num_nodes == most:
        return None
    raise ValueError(
        f"'edge_index' has {sides[0]} sources and {sides[1]} targets, sizes that may have been "
        f"inferred from one set of nodes. For one set, give it the shape ({most}, {most}). For "
        f"two, set num_nodes={sum(sides)}."
    )


def absent_rows(rows: int, sides: tuple[int, int]) -> tuple[int, int]:
    """How many nodes before and after the `rows` of `x` have none."""
    sources, targets = sides
    around = {sources + targets: (0, 0), sources: (0, targets), targets: (sources, 0)}
    if rows not in around:
        raise ValueError(
            f"'x' has {rows} rows but 'edge_index' has {sources} sources and {targets} targets. "
            f"Give a row to every node of one side, or of both with the sources first. {ONE_SET}"
        )
    return around[rows]


def with_unknown_rows(x: Features, before: int, after: int) -> Features:
    if before + after == 0:
        return x
    (rows, width), cause = x.shape, f"'x' has {x.shape[1]} columns for only one side"
    way_out = "Give the other side rows too, which may be empty."
    check_fits_memory((before + after) * width * BYTES_A_GAP, x.device, cause, way_out)
    if isinstance(x, Tensor):
        return torch.nn.functional.pad(x, (0, 0, before, after), value=torch.nan)
    absent = torch.arange(before + after, device=x.device) + (0 if before else rows)
    row, col = torch.cartesian_prod(absent, torch.arange(width, device=x.device)).T
    gaps = x.values.new_full(row.shape, torch.nan)
    parts = (x.pattern.row + before, row), (x.pattern.col, col), (x.values, gaps)
    row, col, values = map(torch.cat, parts)
    return SparseMatrix.from_entries(row, col, values, (before + rows + after, width))


def fitted_first(
    sides: tuple[int, int] | None, fitted: Tensor | None, device: torch.device
) -> Tensor | None:
    """New numbers for the nodes of two sides that have grown, which keep those of the fit."""
    known = None if fitted is None else tuple(fitted.tolist())
    if sides == known:
        return None
    if sides is None or known is None or sides[0] < known[0] or sides[1] < known[1]:
        stated, then = (
            f"two sides of {list(s)} nodes" if s else "one set of nodes" for s in (sides, known)
        )
        raise ValueError(
            f"'edge_index' has {stated}, but the model was fitted on {then}. Pass the graph in "
            "the form that it had then, with any new nodes last on their side."
        )
    place = torch.arange(sum(sides), device=device)
    place[known[0] : sides[0]] += known[1]
    place[sides[0] : sides[0] + known[1]] -= sides[0] - known[0]
    return place
