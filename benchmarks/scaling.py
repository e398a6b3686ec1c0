"""Time and peak memory of every method on random graphs of growing size."""

import resource
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

from benchmarks import harness
from benchmarks.graphs import random_graph
from pyg_mer import MERGCN, EmbeddingPropagation, ImbalancedLabelPropagation, LowRankEmbedding

EDGES_PER_NODE, WIDTH, CLASSES, LABELS, EPOCHS = 20, 64, 5, 100, 2


def mergcn(data: Data) -> None:
    model = MERGCN(WIDTH, 64, 2, CLASSES).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index), data.y).backward()
        optimizer.step()


def label_propagation(data: Data) -> None:
    ImbalancedLabelPropagation()(
        data.y, data.edge_index, torch.arange(LABELS, device=data.y.device)
    )


def low_rank(data: Data) -> None:
    LowRankEmbedding().fit(data.x, data.edge_index)(data.x, data.edge_index)


def embedding_propagation(data: Data) -> None:
    model = EmbeddingPropagation(data.num_nodes, WIDTH)
    model.fit(data.x, data.edge_index, epochs=EPOCHS, progress=False)(data.x, data.edge_index)


METHODS = {
    "MERGCN": mergcn,
    "ImbalancedLabelPropagation": label_propagation,
    "LowRankEmbedding": low_rank,
    "EmbeddingPropagation": embedding_propagation,
}


def make_data(nodes: int, device: torch.device) -> Data:
    edge_index = random_graph(nodes, EDGES_PER_NODE * nodes)
    return Data(torch.rand(nodes, WIDTH), edge_index, y=torch.randint(CLASSES, (nodes,))).to(device)


def measure(method: str, nodes: int, device: torch.device) -> dict[str, float]:
    torch.manual_seed(0)
    METHODS[method](make_data(1000, device))  # The first call pays for imports.
    data = make_data(nodes, device)
    seconds = harness.seconds(lambda: METHODS[method](data), device)
    if device.type == "cuda":
        return {"s": seconds, "GiB": torch.cuda.max_memory_allocated(device) / 2**30}
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"s": seconds, "GiB": resident / 2 ** (30 if sys.platform == "darwin" else 20)}


def plot(sizes: list[int], rows: dict[str, list[dict[str, float]]], path: Path) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for axis, unit, label in zip(axes, ("s", "GiB"), ("Time", "Peak memory"), strict=True):
        for method, row in rows.items():
            axis.loglog(sizes, [cell[unit] for cell in row], "o-", label=method)
        axis.set(xlabel="Nodes", ylabel=f"{label} ({unit})")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    options = parser.parse_args()
    results, threads = harness.Results("scaling", options), torch.get_num_threads()
    rows = {
        method: [
            results.get(
                [method, nodes, threads], harness.apart, measure, method, nodes, options.device
            )
            for nodes in options.nodes
        ]
        for method in METHODS
    }
    print(
        "Each method once, on random graphs with 20 edges a node and 64 dense attributes. Memory "
        "is the peak of the whole process, with the graph and about 0.5 GiB of libraries. `MERGCN` "
        "derives its weights and trains two full-batch epochs with 8 x 8 hidden channels. Label "
        "propagation has 100 labels in 5 classes. The embeddings fit and embed with their "
        "defaults, except that `EmbeddingPropagation` trains 2 epochs.\n"
    )
    harness.print_table(
        ["Method", *(f"{nodes:,} nodes" for nodes in options.nodes)],
        [
            [name, *(f"{c['s']:.2f} s, {c['GiB']:.1f} GiB" for c in row)]
            for name, row in rows.items()
        ],
    )
    if options.plot:
        plot(options.nodes, rows, options.plot)


if __name__ == "__main__":
    main()
