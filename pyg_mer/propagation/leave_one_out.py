"""Chooses `gamma` and the temperature from what each label would score if it were withheld."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.propagation.probabilities import DEFAULT_TEMPERATURE, logits
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.solver import CentredSystem

DEFAULT_GAMMA = 0.2
GAMMAS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, DEFAULT_GAMMA, 0.3, 0.5, 1.0, 2.0)
MAX_HELD_OUT = 64
MIN_FOR_TEMPERATURE = 8
BLOCK_WIDTH = 16  # Labels solved for at once. It bounds the memory on large graphs.


class HeldOut(NamedTuple):
    """For each withheld label, the terms of its node's score when it alone is withheld."""

    potential: Tensor
    bias: Tensor
    rows: Tensor
    component: Tensor
    converged: bool

    def scores(self, gamma: float) -> Tensor:
        return gamma * self.potential + self.bias


def gamma_matters(problem: Problem) -> bool:
    """Whether the classes of some component differ in their number of labels."""
    counts = problem.counts
    return bool(((counts > 0) & (counts < counts.amax(1, keepdim=True))).any())


def pick_labels(problem: Problem) -> Tensor:
    """The positions of labels to withhold, spread evenly over the classes' labels.

    The last label of a class in its component could never be recovered, and a component with one
    class could never be wrong, so neither is picked.
    """
    graph, labels, counts = problem
    component, column = graph.component[labels.nodes], labels.rows.argmax(1)
    holders = torch.zeros_like(counts).index_add_(0, component, labels.rows.sign())
    useful = (holders[component, column] > 1) & (holders.count_nonzero(1) > 1)[component]
    order = column.argsort(stable=True)
    order = order[useful[order]]
    if len(order) <= MAX_HELD_OUT:
        return order
    steps = 2 * torch.arange(MAX_HELD_OUT, device=order.device) + 1
    return order[steps * len(order) // (2 * MAX_HELD_OUT)]


def hold_out(
    problem: Problem,
    system: CentredSystem,
    potential: Tensor,
    picked: Tensor,
    tol: float,
    max_iter: int,
) -> HeldOut:
    """With `Z = K Y`, finds `Z[j] - K[j, j] Y[j]` for every picked label without refitting.

    That difference would cancel in float32, so it is summed from the other labels' entries in
    column `j` of the symmetric `K`. Correcting the sum with the column's remainder leaves an error
    of the remainder's square, so the columns need only half the digits.
    """
    graph, labels, counts = problem
    # What the other labels contribute shrinks as the graph grows, and the error must too.
    tol = min(tol, 0.01 / labels.num_nodes) ** 0.5
    share = (graph.degree / graph.volume[graph.component])[:, None]
    blocks, converged = [], True
    for block in picked.split(BLOCK_WIDTH):
        nodes, columns = labels.nodes[block], torch.arange(len(block), device=block.device)
        sources = torch.where(graph.component[:, None] == graph.component[nodes], -share, 0)
        sources[nodes, columns] += 1
        # The solver's tolerance is for the block as a whole.
        kernel, remainder, convergence = system.solve(sources, tol * len(block) ** 0.5, max_iter)
        converged &= convergence.converged
        # At the node itself the remainder is mostly rounding, times a huge entry of K.
        kernel[nodes, columns] = 0
        own = remainder[nodes, columns]
        remainder[nodes, columns] = 0
        correction = remainder.T @ potential
        correction -= (remainder * kernel).sum(0)[:, None] * labels.rows[block]
        blocks.append((kernel[labels.nodes].T @ labels.rows + correction) / (1 - own[:, None]))
    rows, component = labels.rows[picked], graph.component[labels.nodes[picked]]
    bias = (counts[component] - rows) / graph.volume[component, None]
    return HeldOut(torch.cat(blocks), bias, rows, component, converged)


def choose_gamma(held: HeldOut, start: float = DEFAULT_GAMMA) -> float:
    """`start`, unless another value wins more labels than it loses by a standard deviation."""
    # Nearest first, because the first best one wins.
    gammas = sorted({start, *GAMMAS}, key=lambda gamma: max(gamma / start, start / gamma))
    scores = torch.stack([held.scores(gamma) for gamma in gammas])
    right = scores.masked_fill(held.bias <= 0, -torch.inf).argmax(2) == held.rows.argmax(1)
    won, lost = (right & ~right[0]).sum(1), (~right & right[0]).sum(1)
    return gammas[int((won - lost - (won + lost).sqrt()).clamp(min=0).argmax())]


def choose_temperature(held: HeldOut, gamma: float, typical: Tensor) -> float:
    """The temperature of least log-loss, with a prior that keeps few labels near the default."""
    if len(held.rows) < MIN_FOR_TEMPERATURE:
        return DEFAULT_TEMPERATURE
    present = held.bias > 0
    unit = logits(held.scores(gamma), present, typical[held.component])
    octaves = torch.linspace(-3, 3, 49, dtype=unit.dtype, device=unit.device)
    temperatures = DEFAULT_TEMPERATURE * 2**octaves
    scaled = (temperatures[:, None, None] * unit).masked_fill(~present, -torch.inf)
    targets = held.rows / held.rows.sum(1, keepdim=True)
    loss = -(scaled.log_softmax(2).masked_fill(~present, 0) * targets).sum((1, 2))
    return float(temperatures[(loss + octaves.square()).argmin()])
