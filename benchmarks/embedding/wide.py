"""The time to fit and embed the same number of entries, spread over ever more columns."""

from argparse import Namespace

import torch
from torch_geometric.data import Data

from benchmarks import harness
from benchmarks.embedding.methods import METHODS, load

GRAPHS = ("Cora", "PubMed")
TIMED = ("LowRankEmbedding", "EmbeddingPropagation")
# How many columns each word is split over, and how many there are in all if not just those.
LAYOUTS = {
    "As given": (1, None),
    "Each word split over 10 columns": (10, None),
    "Hashed into a million columns": (1, 10**6),
    "Split and hashed": (10, 10**6),
}


def spread(data: Data, split: int, width: int | None) -> Data:
    generator, x = torch.Generator().manual_seed(0), data.x.cpu().to_sparse()
    row, col = x.indices()
    col = col * split + torch.randint(split, col.shape, generator=generator)
    if width is not None:
        col = torch.randperm(width, generator=generator)[col]
    shape = (len(x), width or split * x.size(1))
    x = torch.sparse_coo_tensor(torch.stack([row, col]), x.values(), shape, check_invariants=True)
    return Data(x.coalesce().to(data.x.device), data.edge_index)


def measure(method: str, name: str, layout: str, options: Namespace) -> float:
    data = spread(load(name, options.root, options.device), *LAYOUTS[layout])
    return harness.median_seconds(lambda: METHODS[method](data)(data), options.device, 3)


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    results, threads = harness.Results("embedding-wide", options), torch.get_num_threads()
    columns, rows = [(method, name) for method in TIMED for name in GRAPHS], []
    for layout in LAYOUTS:
        times = (results.get([*c, layout, threads], measure, *c, layout, options) for c in columns)
        rows.append([layout, *(f"{seconds:.2f}" for seconds in times)])
    harness.print_table(["Seconds", *map(", ".join, columns)], rows)


if __name__ == "__main__":
    main()
