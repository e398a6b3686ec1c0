"""The time of each public entry point from raw input, beside another version of pyg_mer.

Each figure is a median over several processes, in which the versions take turns.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import PPI
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT, GCN

import pyg_mer
from benchmarks import harness
from benchmarks.graphs import random_graph

Work = Callable[[], object]


def real(name: str, options: argparse.Namespace) -> Data:
    return harness.load(name, options.root)[0].to(options.device)


def layer(data: Data, heads: int = 8, channels: int = 8) -> Work:
    conv = pyg_mer.SERWConv(64, channels, heads).to(data.x.device)
    x = torch.randn(data.num_nodes, 64, device=data.x.device, requires_grad=True)
    upstream = torch.randn(data.num_nodes, heads * channels, device=x.device)
    return lambda: torch.autograd.grad(conv(x, data.edge_index), [x, *conv.parameters()], upstream)


def walk_weights(variant: str, options: argparse.Namespace) -> Work:
    edge_index = random_graph(100_000, 2_000_000).to(options.device)
    return lambda: pyg_mer.serw_norm(edge_index, heads=8, variant=variant)


def transform(name: str, options: argparse.Namespace) -> Work:
    graphs = [data.to(options.device) for data in harness.load(name, options.root)]
    return lambda: list(map(pyg_mer.SERWTransform(8), graphs))


def training(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Work:
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def mergcn(data: Data, dropout: float = 0.6, sparse: bool = False) -> Work:
    dropouts = dict.fromkeys(["dropout", "input_dropout", "feature_dropout"], dropout)
    model = pyg_mer.MERGCN(data.num_features, 64, 2, int(data.y.max()) + 1, **dropouts)
    x, model = data.x.to_sparse_csr() if sparse else data.x, model.to(data.x.device)
    return training(model, lambda: F.cross_entropy(model(x, data.edge_index)[::20], data.y[::20]))


def mergcn_on_ppi(options: argparse.Namespace) -> Work:
    data = pyg_mer.SERWTransform(6)(PPI(options.root / "PPI")[0]).to(options.device)
    model = pyg_mer.MERGCN(50, 1024, 3, 121, 4, 6, residual=True).to(options.device)
    predict = partial(model, data.x, data.edge_index, edge_serw=data.edge_serw)
    return training(model, lambda: F.binary_cross_entropy_with_logits(predict(), data.y))


def mergcn_on_batches(options: argparse.Namespace) -> Work:
    loader = DataLoader(harness.load("PROTEINS", options.root), batch_size=32)
    batches = itertools.cycle([batch.to(options.device) for batch in loader])
    model = pyg_mer.MERGCN(3, 64, 3).to(options.device)
    return training(model, lambda: model((batch := next(batches)).x, batch.edge_index).mean())


def accelerated(data: Data, kind: type, **settings: int) -> Work:
    model = kind(data.num_features, 64, 2, int(data.y.max()) + 1, dropout=0.5, **settings)
    model = pyg_mer.accelerate(model).to(data.x.device)
    return training(
        model, lambda: F.cross_entropy(model(data.x, data.edge_index)[::20], data.y[::20])
    )


def label_propagation(data: Data, method: str | None = None, features: bool = False) -> Work:
    nodes = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(0))
    nodes = nodes[: 5 * (int(data.y.max()) + 1)].to(data.y.device)
    model = pyg_mer.ImbalancedLabelPropagation()
    model = model if method is None else pyg_mer.LaplacianLabelPropagation(method)
    return partial(model, data.y, data.edge_index, nodes, **{"x": data.x} if features else {})


def neighbours(data: Data) -> Work:
    return lambda: pyg_mer.knn_affinity(data.x)


def low_rank(data: Data) -> Work:
    graph = data.x, data.edge_index
    return lambda: pyg_mer.LowRankEmbedding().fit(*graph)(*graph)


def embedding_propagation(data: Data, **settings: int) -> Work:
    graph, model = (data.x, data.edge_index), partial(pyg_mer.EmbeddingPropagation, *data.x.shape)
    return lambda: model().fit(*graph, progress=False, **settings)(*graph)


def on(title: str, make: Callable[[Data], Work], *names: str) -> dict[str, Callable]:
    return {f"{title}, {n}": lambda options, n=n: make(real(n, options)) for n in names}


PLANETOID = ("Cora", "CiteSeer", "PubMed")
JOBS = {
    **on("accelerate(GAT) step", partial(accelerated, kind=GAT, heads=8), "Cora", "Computers"),
    **on("accelerate(GCN) step", partial(accelerated, kind=GCN), "Cora", "Computers"),
    **on("SERWConv step, 8 x 8", layer, "PubMed", "Computers"),
    **on("SERWConv step, 3 x 7", partial(layer, heads=3, channels=7), "Computers"),
    **on("SERWConv step, 1 x 266", partial(layer, heads=1, channels=266), "Computers"),
    **{
        f"serw_norm, {variant}, 100k nodes": partial(walk_weights, variant)
        for variant in ("rw", "sym", "unnorm")
    },
    "SERWTransform, PROTEINS": partial(transform, "PROTEINS"),
    **on("MERGCN step, dense x", mergcn, *PLANETOID, "Computers"),
    **on("MERGCN step, dense x, no dropout", partial(mergcn, dropout=0), "Cora", "PubMed"),
    **on("MERGCN step, sparse x", partial(mergcn, sparse=True), "Cora", "PubMed"),
    "MERGCN step, PPI": mergcn_on_ppi,
    "MERGCN step, batches of PROTEINS": mergcn_on_batches,
    **on("ImbalancedLabelPropagation", label_propagation, "Cora", "PubMed", "Computers", "DBLP"),
    **on(
        "ImbalancedLabelPropagation with x",
        partial(label_propagation, features=True),
        "Cora",
        "PubMed",
    ),
    **on("LaplacianLabelPropagation", partial(label_propagation, method="lgc"), "PubMed"),
    **on("knn_affinity", neighbours, "Cora", "minesweeper"),
    **on("LowRankEmbedding", low_rank, *PLANETOID, "Computers"),
    **on("EmbeddingPropagation", embedding_propagation, "Cora", "PubMed", "Computers"),
    **on(
        "EmbeddingPropagation, 2 epochs in batches of 64",
        partial(embedding_propagation, epochs=2, batch_size=64),
        "Cora",
    ),
}


def measure_here(names: list[str], options: argparse.Namespace) -> dict[str, float]:
    times = {}
    for name in names:
        torch.manual_seed(0)
        work = JOBS[name](options)
        harness.sample_seconds(work, options.device, total=0.1)
        times[name] = 1e3 * statistics.median(harness.sample_seconds(work, options.device, 0.4))
    return times


def measure_apart(revision: str | None) -> dict[str, float]:
    """Runs this script again, on the pyg_mer of a git revision, or else on the present one."""
    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder:
        if revision:
            archive = Path(folder, "package.zip")
            subprocess.check_call(["git", "archive", "-o", archive, revision, "pyg_mer"], cwd=root)
            shutil.unpack_archive(archive, folder)
        command = [sys.executable, "-P", "-m", "benchmarks.entry_points", *sys.argv[1:], "--here"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(root)])}
        return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--baseline", help="a git revision to compare with")
    parser.add_argument("--only", nargs="+", default=[""], help="jobs whose names hold these")
    parser.add_argument("--processes", type=int, default=3, help="for each version")
    parser.add_argument("--here", action="store_true", help="measure once, and print JSON")
    options = parser.parse_args()
    names = [name for name in JOBS if any(part in name for part in options.only)]
    if options.here:
        print(json.dumps(measure_here(names, options)))
        return
    results, versions = harness.Results("entry-points", options), {"ms": None}
    if options.baseline:
        versions[f"{options.baseline} (ms)"] = options.baseline
    runs: dict[str, list[dict[str, float]]] = {label: [] for label in versions}
    for process, (label, revision) in itertools.product(range(options.processes), versions.items()):
        key = [names, label, process, torch.get_num_threads()]
        runs[label].append(results.get(key, measure_apart, revision))
    rows = []
    for name in names:
        ours, *theirs = (statistics.median(run[name] for run in each) for each in runs.values())
        rows.append([name, harness.figure(ours), *(harness.with_ratio(ms, ours) for ms in theirs)])
    print(
        "Each public entry point from raw input, as medians over processes in which the versions "
        "take turns. A step is forward and backward, and for a model also Adam's update. The "
        "other jobs run whole, with each version's defaults, which need not do the same work.\n"
    )
    harness.print_table(["Job", *versions], rows)


if __name__ == "__main__":
    main()
