"""A pandas DataFrame as attributes: what a fit remembers of its columns, and their encoding."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyg_mer.embedding.passes import Passes
from pyg_mer.frames import Column, read_column
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.sparse import Features, SparseMatrix
from pyg_mer.sparse.features import sparsified

if TYPE_CHECKING:
    from pyg_mer.embedding.graph import InputGraph

# A category needs this many nodes. With fewer it is an id, which tells nothing about other nodes.
FEWEST_NODES = 2
# A column of numbers may hold codes, such as those of towns, if it has no more values than this.
MOST_CODES = 2**16
# It does if edges join equal values this many times as readily as they join the next values in
# order, and this many standard errors more often than that.
CODE_LIFT, CODE_ERRORS = 1.25, 5.0


def read_table(table: Any, wanted: dict[str, str] | None) -> dict[str, Column]:
    """The columns by name: all of them, or the `wanted` ones, which must be of these kinds."""
    names = list(map(str, table.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"'x' has several columns named {repeated[0]!r}. Rename or drop them.")
    if missing := sorted(set(wanted or ()) - set(names)):
        raise ValueError(
            f"'x' lacks the column{'s' * (len(missing) > 1)} {str(missing)[1:-1]} of the fit. If "
            f"the values are unknown, say so with x[{missing[0]!r}] = None."
        )
    given = dict(zip(names, (values for _, values in table.items()), strict=True))
    return {
        name: read_column(name, given[name], None if wanted is None else wanted[name])
        for name in sorted(names if wanted is None else wanted)
    }


class Schema(NamedTuple):
    """The encoding has a column for each number, and then the indicators of each category."""

    kinds: dict[str, str]  # of each column, in the order of their names
    categories: dict[str, list[Any]]  # the names, or for codes the numbers, that get an indicator

    @property
    def numbers(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind != "category"]

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(len(values) + 1 for values in self.categories.values())

    @classmethod
    def learn(cls, graphs: "Passes[InputGraph]") -> Self:
        kinds: dict[str, str] = {}
        counts: dict[str, Counter[Any] | None] = {}
        for graph in graphs.items():
            assert graph.table is not None
            found = {name: column.kind for name, column in graph.table.items()}
            _merge(kinds, counts, found, {n: _count(column) for n, column in graph.table.items()})
        ranks, kinds, counts = graphs.gather((kinds, counts)), {}, {}
        for each in ranks:
            _merge(kinds, counts, *each)
        numbers = {
            name: np.array(sorted(counted))
            for name, kind in kinds.items()
            if kind == "number" and (counted := counts[name]) and len(counted) > 2
        }
        chosen = _codes(graphs, numbers) | {name for name in kinds if kinds[name] == "category"}
        shared = {
            name: sorted(value for value, n in (counts[name] or {}).items() if n >= FEWEST_NODES)
            for name in sorted(chosen)
        }
        return cls(kinds, {name: values for name, values in shared.items() if values})

    def as_tensor(self) -> Tensor:
        return torch.frombuffer(bytearray(json.dumps(self).encode()), dtype=torch.uint8).clone()

    @classmethod
    def from_tensor(cls, stored: Tensor | None) -> Self | None:
        return None if stored is None else cls(*json.loads(stored.cpu().numpy().tobytes()))

    def encode(self, graph: "InputGraph") -> Features:
        """In float64. A node without a known category gets the shares of it among its neighbours,
        and the indicator after that column's others.
        """
        table, size, device = graph.table, graph.num_nodes, graph.x.device
        assert table is not None
        dense = np.empty((size, len(self.numbers)))
        for place, name in enumerate(self.numbers):
            dense[:, place] = table[name].values
        x = torch.from_numpy(dense).to(device)
        if not self.categories:
            return sparsified(x)
        row, col = x.nonzero(as_tuple=True)
        parts, start = [(row, col, x[row, col])], x.size(1)
        walk = random_walk(graph.relative_adjacency(torch.float64))
        nodes = torch.arange(size, device=device)
        for name, values in self.categories.items():
            code = torch.from_numpy(_positions(table[name], values)).to(device)
            is_known = code >= 0
            parts.append((nodes, start + code.where(is_known, len(values)), x.new_ones(size)))
            gaps = nodes[~is_known]
            near = walk.index_select(0, gaps)
            theirs = code[near.pattern.col]
            kept = theirs >= 0
            parts.append((gaps[near.pattern.row[kept]], start + theirs[kept], near.values[kept]))
            start += len(values) + 1
        row, col, shares = map(torch.cat, zip(*parts, strict=True))
        return SparseMatrix.from_entries(row, col, shares, (size, start)).merged()


def _count(column: Column) -> Counter[Any] | None:
    """How many nodes have each value, or None for what can be no category."""
    if column.kind not in ("category", "number", "empty"):
        return None
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if column.kind != "category":
        is_few = len(values) <= MOST_CODES
        return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True))) if is_few else None
    counted: Counter[Any] = Counter()
    for code, count in zip(values.astype(int).tolist(), counts.tolist(), strict=True):
        counted[column.names[code]] += count
    return counted


def _merge(
    kinds: dict[str, str],
    counts: dict[str, Counter[Any] | None],
    more_kinds: dict[str, str],
    more_counts: dict[str, Counter[Any] | None],
) -> None:
    """Adds the columns of one more graph or rank to the first two arguments."""
    if kinds and more_kinds and (odd := sorted(kinds.keys() ^ more_kinds.keys())):
        raise ValueError(f"Only some graphs have the column {odd[0]!r} in 'x'. Give it to all.")
    for name, kind in more_kinds.items():
        if kinds.get(name, "empty") == "empty":
            kinds[name] = kind
        elif kind not in (kinds[name], "empty"):
            raise TypeError(
                f"The column {name!r} of 'x' holds a {kinds[name]} in one graph and a {kind} in "
                "another. Give it one dtype in all."
            )
        counted, more = counts.setdefault(name, Counter()), more_counts[name]
        if counted is not None and more is not None:
            counted.update(more)
        if counted is None or more is None or (kind == "number" and len(counted) > MOST_CODES):
            counts[name] = None


def _positions(column: Column, values: Any) -> np.ndarray:
    """Each node's place among the sorted `values`, or -1."""
    if column.kind == "category":
        places = {name: place for place, name in enumerate(values)}
        by_code = np.array([*(places.get(name, -1) for name in column.names), -1])
        return by_code[np.nan_to_num(column.values, nan=-1).astype(int)]
    if column.kind == "empty":
        return np.full(len(column.values), -1)
    values = np.asarray(values)
    place = np.searchsorted(values, column.values).clip(max=len(values) - 1)
    return np.where(values[place] == column.values, place, -1)


def _codes(graphs: "Passes[InputGraph]", numbers: dict[str, np.ndarray]) -> set[str]:
    """The columns whose numbers are names: to an edge, nearly equal is not nearly as good."""
    if not numbers:
        return set()
    sizes = [2 + len(values) for values in numbers.values()]

    def count(graph: "InputGraph") -> Tensor:
        """For each column the edges between equal and between next values, and their ends."""
        assert graph.table is not None
        pattern, parts = graph.given_adjacency.pattern, []
        upper = (row := pattern.row) < pattern.col
        ends = torch.stack([row[upper], pattern.col[upper]])
        for name, values in numbers.items():
            place = torch.from_numpy(_positions(graph.table[name], values)).to(ends.device).int()
            first, second = place.index_select(0, ends.flatten()).view(2, -1)
            known = (first >= 0) & (second >= 0)
            first, second = first[known], second[known]
            parts.append((first - second).abs_().clamp_(max=2).bincount(minlength=3)[:2])
            parts.append(torch.cat([first, second]).bincount(minlength=len(values)))
        return torch.cat(parts)

    found = set()
    for name, sums in zip(numbers, graphs.sum(count, sum(sizes)).split(sizes), strict=True):
        equal, near, ends = sums[0], sums[1], sums[2:]
        # What chance gives, up to a common factor.
        odds = ends.square().sum() / (2 * (ends[1:] * ends[:-1]).sum()).clamp(min=1)
        expected = CODE_LIFT * odds * (near + 1)
        if equal - expected > CODE_ERRORS * (expected * (1 + CODE_LIFT * odds)).sqrt():
            found.add(name)
    return found
