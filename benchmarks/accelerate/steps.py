"""Whole training steps of accelerated models, beside the same models in PyG."""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.loader import DataLoader

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.accelerate.models import GraphClassifier, NodeClassifier, Recipe
from benchmarks.accelerate.timing import AS_WRITTEN, OURS, Figures, Step
from pyg_mer import accelerate

RECIPES = [
    Recipe("Cora", "GCN", 3, 512, 0.7),
    Recipe("Cora", "SAGE", 3, 256, 0.7),
    Recipe("CiteSeer", "GAT", 3, 256, 0.5, skips=True),
    Recipe("PubMed", "GCN", 2, 256, 0.7),
    Recipe("PubMed", "SAGE", 2, 128, 0.5, "batch"),
    Recipe("Computers", "GCN", 3, 128, 0.5, "layer"),
    Recipe("Computers", "GAT", 2, 64, 0.5, "layer"),
    Recipe("squirrel", "GCN", 4, 256, 0.7, "batch", skips=True),
    Recipe("minesweeper", "SAGE", 6, 64, 0.2, "batch", skips=True),
    Recipe("minesweeper", "GAT", 6, 64, 0.2, "batch", skips=True),
]
ON_MOLECULES = {"GCN": pyg.GCN, "GIN": pyg.GIN, "GraphSAGE": pyg.GraphSAGE, "GAT": pyg.GAT}
MOLECULE_CASES = list(itertools.product(ON_MOLECULES, (8, 32, 128)))
COMPILED = "compiled"
CAPTION = """\
A step is forward, backward and Adam's update, and every model has dropout. Ours is
`accelerate(model)` on a plain `edge_index`. "As written" is the model on `edge_index` with glibc's
default allocator. In the later columns it keeps large blocks. PyG's best input is the fastest of
`edge_index`, a CSR matrix and a `SparseTensor`, with GCN's weights cached. `torch.compile` gets
`edge_index`, with those weights cached too. Each ratio is to our time in the same process.
"""
MOLECULES_CAPTION = """\
## Mini-batches of molecules

PyG's stock models with four layers of 64, batch norm and dropout, on Mutagenicity. Every step
meets a new batch, which is collated beforehand. So in PyG's best case, making a sparse matrix and
GCN's weights is timed too, once for all layers.
"""


def training(
    model: torch.nn.Module, loss: Callable[[torch.nn.Module], Tensor], **settings: float
) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), **settings)

    def step() -> None:
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()

    return step


def on_nodes(
    recipe: Recipe, options: argparse.Namespace, at_its_best: bool, compiled: bool = True
) -> Figures:
    data, is_gcn = (
        harness.load(recipe.graph, options.root)[0].to(options.device),
        recipe.conv == "GCN",
    )

    def step(change: Callable, graph: object, **settings: bool) -> Step:
        model = NodeClassifier(recipe, data.num_features, int(data.y.max()) + 1, **settings)
        return training(
            change(model.to(options.device)),
            lambda model: F.cross_entropy(model(data.x, graph)[::10], data.y[::10]),
        )

    cached = {"cached": True} if is_gcn and at_its_best else {}
    steps = {
        OURS: step(accelerate, data.edge_index),
        AS_WRITTEN: step(_same, data.edge_index, **cached),
    }
    if at_its_best:
        for form, matrix in timing.matrices(data.edge_index, data.num_nodes, is_gcn).items():
            steps[form] = step(_same, matrix, **{"normalize": False} if is_gcn else {})
    if at_its_best and compiled:
        torch.compiler.reset()
        steps[COMPILED] = step(torch.compile, data.edge_index, **cached)
        steps[COMPILED]()  # With `cached`, its second call compiles again.
    return timing.milliseconds(steps, options.device)


def _same(model: torch.nn.Module) -> torch.nn.Module:
    return model


def on_molecules(
    name: str, batch_size: int, options: argparse.Namespace, at_its_best: bool
) -> Figures:
    data_set = harness.load("Mutagenicity", options.root)
    batches = [
        batch.to(options.device) for batch in DataLoader(data_set, batch_size, drop_last=True)
    ]

    def step(change: Callable, form: str = AS_WRITTEN) -> Step:
        kind, normalised = ON_MOLECULES[name], name == "GCN" and form != AS_WRITTEN
        kind = partial(kind, normalize=False) if normalised else kind
        model, stream = GraphClassifier(kind, data_set.num_features, 2), itertools.cycle(batches)

        def loss(model: torch.nn.Module) -> Tensor:
            batch = next(stream)
            graph = batch.edge_index.detach()  # As from a loader, it ends with its step.
            if form != AS_WRITTEN:
                graph = timing.MATRICES[form](graph, len(batch.x), normalised)
            return F.cross_entropy(model(batch.x, graph, batch.batch), batch.y)

        return training(change(model.to(options.device)), loss)

    forms = [AS_WRITTEN, *timing.MATRICES] if at_its_best else [AS_WRITTEN]
    steps = {OURS: step(accelerate)} | {form: step(_same, form) for form in forms}
    return timing.milliseconds(steps, options.device, 0.3)


def all_on_nodes(options: argparse.Namespace, at_its_best: bool) -> list[Figures]:
    results, key = (
        harness.Results("accelerate-steps", options),
        [at_its_best, torch.get_num_threads()],
    )
    return [results.get([each, *key], on_nodes, each, options, at_its_best) for each in RECIPES]


def all_on_molecules(options: argparse.Namespace, at_its_best: bool) -> list[Figures]:
    results, threads = harness.Results("accelerate-steps", options), torch.get_num_threads()
    return [
        results.get([*each, at_its_best, threads], on_molecules, *each, options, at_its_best)
        for each in MOLECULE_CASES
    ]


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    usual, best = (timing.apart(keep, all_on_nodes, options, keep) for keep in (False, True))
    rows, ratios = [], []
    for recipe, plain, kept in zip(RECIPES, usual, best, strict=True):
        eager = min(ms for name, ms in kept.items() if name not in (OURS, COMPILED))
        pairs = (plain[AS_WRITTEN], plain[OURS]), (eager, kept[OURS]), (kept[COMPILED], kept[OURS])
        written, *others = (harness.with_ratio(*pair) for pair in pairs)
        rows.append(
            [recipe, harness.figure(plain[OURS]), written, harness.figure(kept[OURS]), *others]
        )
        ratios.append([theirs / ours for theirs, ours in pairs])
    written, *others = (f"{statistics.median(each):.1f}x" for each in zip(*ratios, strict=True))
    print(CAPTION)
    harness.print_table(
        [
            "Model (ms)",
            "Ours",
            "As written",
            "Ours, blocks kept",
            "PyG's best input",
            "`torch.compile`",
        ],
        [*rows, ["Median", "", written, "", *others]],
    )
    print(MOLECULES_CAPTION)
    usual, best = (timing.apart(keep, all_on_molecules, options, keep) for keep in (False, True))
    cases = zip(MOLECULE_CASES, usual, best, strict=True)
    harness.print_table(
        ["Model (ms)", "Batch", *timing.COLUMNS],
        [[*case, *timing.beside_pyg(plain, kept)] for case, plain, kept in cases],
    )


if __name__ == "__main__":
    main()
