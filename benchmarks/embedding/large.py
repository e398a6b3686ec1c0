"""The time and the peak memory of `fit_transform` on millions of nodes. It needs 20 GiB."""

import resource
import sys
from argparse import Namespace

import torch

from benchmarks import harness
from benchmarks.embedding import page
from benchmarks.graphs import random_graph
from pyg_mer import EmbeddingPropagation, LowRankEmbedding

EPOCHS = 2
# The model, its width, and the numbers of nodes, edges and features.
CASES = [
    ("LowRankEmbedding", 512, 2_400_000, 120_000_000, 100),
    ("EmbeddingPropagation", 256, 2_400_000, 120_000_000, 100),
    ("LowRankEmbedding", 128, 10_000_000, 100_000_000, 64),
]


def run(model: str, width: int, nodes: int, edges: int, features: int, threads: int) -> list[float]:
    """Seconds, and the GiB of the input, of the output and of the process at its peak."""
    torch.set_num_threads(threads)

    def embed(x: torch.Tensor, edge_index: torch.Tensor) -> None:
        if model == "LowRankEmbedding":
            LowRankEmbedding(width).fit_transform(x, edge_index, progress=False)
        else:
            made = EmbeddingPropagation(*x.shape, width, seed=0)
            made.fit_transform(x, edge_index, epochs=EPOCHS, progress=False)

    torch.manual_seed(0)
    embed(torch.randn(10_000, features), random_graph(10_000, 100_000))  # to compile the kernels
    edge_index, x = random_graph(nodes, edges), torch.randn(nodes, features)
    seconds = harness.seconds(lambda: embed(x, edge_index), x.device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return [
        seconds,
        *(size / 2**30 for size in (x.nbytes + edge_index.nbytes, 4 * nodes * width, peak)),
    ]


def fit_transform(*arguments: str | int | Namespace) -> list[float]:
    *case, options = arguments
    return harness.apart(run, *case, options.threads)


def main() -> None:
    options = page.with_threads(harness.argument_parser(__doc__)).parse_args()
    get = page.timer("embedding-large", options)
    harness.print_section(
        "Millions of nodes",
        f"One run of `fit_transform` in a new process, on {options.threads} CPU threads. The graph "
        "is random, with both directions of each edge listed in no order, and the features are "
        f"dense float32. `EmbeddingPropagation` runs {EPOCHS} of its 50 epochs, which all take the "
        "same memory. The peak is the resident size of the whole process, with input and output.",
        [
            "Model",
            "Nodes",
            "Edges",
            "Features",
            "Seconds",
            "Input, GiB",
            "Output, GiB",
            "Peak, GiB",
        ],
        [
            [f"`{model}({width})`" if model == "LowRankEmbedding" else f"`{model}`"]
            + [f"{size:,}" for size in sizes]
            + [f"{value:.1f}" for value in get(fit_transform, model, width, *sizes)]
            for model, width, *sizes in CASES
        ],
    )


if __name__ == "__main__":
    main()
