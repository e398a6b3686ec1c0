"""Refuses precomputed weights whose graph was changed afterwards.

PyG's functions move edges without `edge_serw`, and the values alone cannot show that: the weights
of one weighted graph may be another's in any order. So the last four bits of each first-head weight
hold a mark of its edge: that it is a loop, or else a checksum of the difference of its node ids.
That changes a float32 weight by under two millionths of itself, and survives batching and saving.
Removed edges show by missing loops, and between two node types by the parity of the degrees.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_mer.inputs import plain_index
from pyg_mer.kernels import Job, Kernel, Pointer, Primitive, count_parts, share
from pyg_mer.kernels.structure import pair_keys
from pyg_mer.nn.edges import Loops, with_loops

# A mark is within REACH of LOOP, and an edge and its reverse lie on opposite sides of it.
_LOOP, _REACH, _BITS = 8, 3, 15
# Between two node types, this bit is flipped if the receiver has an odd number of senders.
_ODD = 8
# The bit is read at the receivers of this many leading edges, and of as many from the whole graph.
_SAMPLED_EDGES = 128
# With fewer edges between different nodes, a caller's own weights could look marked by chance.
_FEWEST_EDGES = 6
_AS_INTEGERS = {torch.float32: torch.int32, torch.float64: torch.int64}


def _ends(edge_index: Tensor, flow: str) -> tuple[Tensor, ...]:
    """The senders and the receivers."""
    return edge_index.unbind()[:: 1 if flow == "source_to_target" else -1]


def _marks(sender: Tensor, receiver: Tensor) -> Tensor:
    step = receiver - sender
    return step.fmod(_REACH).add_(step.sign()).add_(_LOOP)


def _parity_bits(sender: Tensor, receiver: Tensor) -> Tensor:
    """Repeated edges count once, as a sparse matrix may merge them later."""
    receivers = pair_keys(receiver, sender).unique() >> 31
    return _ODD * (receivers.bincount()[receiver] % 2)


def mark_edges_(edge_index: Tensor, edge_serw: Tensor, flow: str, bipartite: bool = False) -> None:
    """Writes each edge's mark into its weight. Zeros and weights that need a gradient get none."""
    if edge_serw.dtype in _AS_INTEGERS and not edge_serw.requires_grad:
        bits = edge_serw.view(_AS_INTEGERS[edge_serw.dtype])
        sender, receiver = _ends(edge_index, flow)
        _write_marks(bits, sender, receiver)
        if bipartite:
            bits[:, 0] ^= _parity_bits(sender, receiver) * (bits[:, 0] != 0)


@Primitive
def _write_marks(bits: Tensor, sender: Tensor, receiver: Tensor) -> None:
    first = bits[:, 0]
    first.copy_((first & ~_BITS | _marks(sender, receiver)) * (first != 0))


@Kernel
def _mark(
    job: Job, bits: Pointer, sender: Pointer, receiver: Pointer, edges: int, stride: int
) -> None:
    first, last = share(job, edges)
    for edge in range(first, last):
        step, weight = receiver[edge] - sender[edge], bits[edge * stride]
        if weight != 0:
            mark = _LOOP + ((step > 0) - (step < 0)) * (abs(step) % _REACH + 1)
            bits[edge * stride] = weight & ~_BITS | mark


@_write_marks.numba
def _write_marks_compiled(bits: Tensor, sender: Tensor, receiver: Tensor) -> None:
    if bits.is_contiguous():
        _mark(count_parts(4 * len(bits)), bits, sender, receiver, len(bits), bits.size(1))
    else:
        _write_marks.portable(bits, sender, receiver)


def check_loops(edge_index: Tensor, row_ptr: Tensor) -> None:
    size, edges = row_ptr.size(0) - 1, edge_index.size(1)
    missing = with_loops(edge_index, (size, size), Loops.APPEND)[0][edges:]
    if 0 < missing.size(0) < size and row_ptr.diff()[missing].any():
        raise ValueError(
            "Some nodes have a self-loop while others receive edges and have none, so edges were "
            "removed after 'edge_serw' was computed. Apply SERWTransform after a link split or "
            "dropout_edge, and give a sampling loader transform=SamplingCorrection(data). A loader "
            "with is_sorted=True needs data.sort(sort_by_row=False) after the transform. If the "
            "weights are meant as they are, or come from a sampled HeteroData, pass "
            "add_self_loops=False."
        )


@torch.library.custom_op("pyg_mer::check_edges", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def with_checked_edges(edge_index: Tensor, row_ptr: Tensor, edge_serw: Tensor, flow: str) -> Tensor:
    """Both checks for a compiler, which would drop an operator whose result goes unused."""
    check_loops(edge_index, row_ptr)
    check_marks(edge_index, edge_serw, len(row_ptr) - 1, flow)
    return row_ptr.clone()


with_checked_edges.register_fake(lambda _, row_ptr, *rest: torch.empty_like(row_ptr))


def check_sampled_graph(data: Data, name: str) -> None:
    """A loader's batches no longer show it if the edges of their graph have moved."""
    if data[name].dim() == 2 and len(data[name]) == data.num_edges:
        check_marks(plain_index(data.edge_index), data[name], data.num_nodes, "source_to_target")


def check_marks(edge_index: Tensor, edge_serw: Tensor, nodes: int, flow: str) -> None:
    """Refuses marked weights whose edges have moved, turned round or been merged.

    Numbering the nodes anew, as a sampler does, is harmless. It also leaves marks that do not
    fit, but keeps those of loops on loops.
    """
    if (bits := _first_bits(edge_serw)) is None:
        return
    found, expected = (bits & _BITS).long(), _marks(*_ends(edge_index, flow)).long()
    if found.equal(expected):
        return
    is_loop, is_zero, says_loop = expected == _LOOP, bits == 0, found == _LOOP
    if not says_loop.any() or (~(is_loop | is_zero)).sum() < _FEWEST_EDGES:
        return
    loops = int(is_loop.sum())
    if (says_loop | is_zero)[is_loop].all():
        if loops >= nodes and _is_in_order(edge_index):
            _check_directions(edge_index, edge_serw, (found == 2 * _LOOP - expected) | is_zero)
    elif (((found - _LOOP).abs() <= _REACH) | is_zero).all() and (
        says_loop.sum() <= loops <= (says_loop | is_zero).sum()
    ):
        _refuse("holds this graph's weights on the wrong edges")


def check_sides(edge_index: Tensor, edge_serw: Tensor, flow: str) -> None:
    """Refuses weights between two node types that are for the reverse relation or for more edges.

    A batch shifts the two types' ids by different amounts, except in its first graph. So only the
    leading edges' marks are compared with ids, and no other misfit proves anything.
    """
    leading = slice(4 * _FEWEST_EDGES)
    if (bits := _first_bits(edge_serw[leading])) is None:
        return
    marked = bits.nonzero()[:, 0]
    bits, (sender, receiver) = bits[marked], _ends(edge_index[:, marked], flow)
    # Equal weights without marks would fit a regular graph by chance too often.
    if (sender != receiver).sum() < _FEWEST_EDGES or (bits == bits[0]).all():
        return
    if not ((bits ^ _marks(receiver, sender)) % _ODD).any():
        _refuse("holds the weights of the reverse relation, or is for the other 'flow'")
    if not ((bits ^ _marks(sender, receiver)) % _ODD).any():
        _check_degrees(edge_index, edge_serw, flow)


def _check_degrees(edge_index: Tensor, edge_serw: Tensor, flow: str) -> None:
    """Compares the parity of some receivers' degrees with what their marked weights say."""
    sender, receiver = _ends(edge_index, flow)
    step = len(receiver) // _SAMPLED_EDGES + 1
    sample = torch.cat([receiver[:_SAMPLED_EDGES], receiver[::step]])
    edges = sample.bincount(minlength=int(receiver.max()) + 1)[receiver].nonzero()[:, 0]
    if (bits := _first_bits(edge_serw[edges])) is None:
        return
    sender, receiver = sender[edges], receiver[edges]
    is_odd = _parity_bits(sender, receiver) != 0
    sender, receiver, is_odd, bits = (each[bits != 0] for each in (sender, receiver, is_odd, bits))
    was_odd = ((bits & _BITS) - _LOOP).abs() > _REACH
    # Adding up repeated edges garbles single marks, whereas a removal outdates all of a receiver's.
    is_outdated = is_odd != was_odd
    if not torch.isin(receiver, receiver[is_outdated]).equal(is_outdated):
        return
    # Later graphs of a batch may have no marks, and weights for one node type have no bit flipped.
    is_marked = ((bits ^ _marks(sender, receiver)) % _ODD).cumsum(0) == 0
    outdated = receiver[is_outdated & is_marked]
    if was_odd[is_marked].any() and len(outdated) - len(outdated.unique()) >= _FEWEST_EDGES:
        _refuse("has seen edges that were removed afterwards")


def _first_bits(edge_serw: Tensor) -> Tensor | None:
    """The first head's weights as integers, if they can hold marks."""
    if edge_serw.dtype not in _AS_INTEGERS or edge_serw.requires_grad:
        return None
    first = edge_serw[:, 0]
    if (narrow := first.float()) is not first and narrow.to(first.dtype).equal(first):
        first = narrow  # They were marked in float32 and converted afterwards.
    return first.view(_AS_INTEGERS[first.dtype])


def _is_in_order(edge_index: Tensor) -> bool:
    """Whether the edges are sorted by target, or apart from their loops by source."""
    source, target = edge_index
    keys = pair_keys(target, source), pair_keys(source, target)[source != target]
    return any((each.diff() >= 0).all() for each in keys)


def _check_directions(edge_index: Tensor, edge_serw: Tensor, is_reversed: Tensor) -> None:
    source, target = edge_index
    (keys, order), (reverse_keys, reverse_order) = (
        pair_keys(*ends).sort(stable=True) for ends in ((source, target), (target, source))
    )
    there, back = edge_serw[order], edge_serw[reverse_order]
    if not (keys.equal(reverse_keys) and torch.allclose(there, back, rtol=1e-5, atol=0)):
        if is_reversed.all():
            _refuse("holds this graph's weights on the wrong edges, or is for the other 'flow'")
        return
    # ToUndirected leaves W + W^T. Its two directions agree to the last bit, which marked weights
    # never do, and as the spectral radius of W is 1, some row sums to at least 2.
    agree = (there[:, 0] == back[:, 0])[(order != reverse_order) & (there[:, 0] != 0)]
    sums = there.new_zeros(int(source.max()) + 1).index_add(0, target, edge_serw[:, 0])
    # A caller's constant may end like a loop's mark. If W + W^T is constant, its rows sum to 2.
    is_callers = (there[:, 0] == there[0, 0]).all() and (sums - 2).abs().max() > 0.01
    if 2 * agree.sum() > len(agree) and sums.max() > 1.99 and not is_callers:
        _refuse("holds the sums of this graph's weights in both directions")


def _refuse(fault: str) -> None:
    raise ValueError(
        f"'edge_serw' {fault}. Apply SERWTransform after a link split, GCNNorm, "
        "AddRemainingSelfLoops, ToUndirected, sort_edge_index and utils.coalesce, and give it the "
        "layer's 'flow'. If the weights are meant as they are, give the layer add_self_loops=False."
    )
