"""Approximate against exact neighbours, on distorted copies of the USPS digits."""

import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness import argument_parser, figure, print_table
from benchmarks.propagation.data import Graph, read_points
from benchmarks.propagation.methods import ours
from benchmarks.propagation.protocol import draw_labels, means, others, score
from pyg_mer import knn_affinity

WIDTH, LABELS = 128, (20, 50, 200)


def distorted_digits(size: int, root: Path) -> tuple[Tensor, Tensor]:
    """Each is shifted, stretched and sheared at random, and reduced to principal components."""
    x, y, _ = read_points("USPS", root)
    generator, source = torch.Generator().manual_seed(0), torch.arange(size) % len(y)
    images = torch.tensor(x).float().view(-1, 1, 16, 16)[source]
    maps = torch.eye(2, 3) + 0.1 * torch.randn(size, 2, 3, generator=generator)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    pixels = F.grid_sample(images, grid, align_corners=False).flatten(1)
    basis = torch.linalg.eigh(pixels.T.cov()).eigenvectors[:, -WIDTH:]
    return pixels @ basis, torch.tensor(y)[source].long()


def main() -> None:
    parser = argument_parser(__doc__, seeds=3)
    parser.add_argument("--points", type=int, default=200_000)
    options = parser.parse_args()
    x, y = (each.to(options.device) for each in distorted_digits(options.points, options.root))
    draws = [draw_labels(y, count, seed) for count in LABELS for seed in range(options.seeds)]
    rows, edges = [], []
    for approximate in (False, True):
        knn_affinity(x[:2000], approximate=approximate)  # The first call compiles and imports.
        start = time.process_time()
        graph = Graph(y, *knn_affinity(x, approximate=approximate))
        seconds = time.process_time() - start
        edges.append(graph.edge_index[0] * len(y) + graph.edge_index[1])
        found = torch.isin(edges[0], edges[-1]).float().mean()
        rests = (others(nodes, len(y)) for nodes in draws)
        runs = [score(ours(graph, n)[rest], y[rest]) for n, rest in zip(draws, rests, strict=True)]
        rows.append([f"`{approximate}`", figure(seconds), f"{found:.1%}", means(np.array(runs))])
    print_table(["`approximate`", "Processor seconds", "Exact edges found", "Scores"], rows)


if __name__ == "__main__":
    main()
