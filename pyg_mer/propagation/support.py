"""How much a node's excess of label mass counts, from the number of links that bring it."""

from torch import Tensor

from pyg_mer.propagation.parts import Parts, Spread
from pyg_mer.sparse import SparseMatrix


class Support:
    """The root of a node's number of links over its component's mean, `[nodes, 1, 1]`.

    A leaf beside a label receives much mass for its degree, on the word of one link.
    """

    def __init__(self, adjacency: SparseMatrix, components: Parts) -> None:
        links = _links(adjacency)
        self.mean = components.mean(links)
        self.of_nodes = links.div_(components.spread(self.mean)).sqrt_()

    def of_new_points(self, adjacency: SparseMatrix, spread: Spread) -> Tensor:
        return _links(adjacency).div_(spread(self.mean)).sqrt_()


def _links(matrix: SparseMatrix) -> Tensor:
    """An isolated node counts as having one."""
    return matrix.pattern.by_row.ptr.diff().clamp_(min=1).to(matrix.dtype)[:, None, None]
