"""Five more attributed graphs: classification and k-means."""

import statistics
from argparse import Namespace

from benchmarks import harness
from benchmarks.embedding import evaluation
from benchmarks.embedding.methods import COMPARED, load, stored_embedding

GRAPHS = ("Computers", "DBLP", "BlogCatalog", "Actor", "minesweeper")


def measure(method: str, name: str, options: Namespace) -> dict[str, list[float]]:
    z = stored_embedding(method, name, options)
    y = load(name, options.root, options.device).y

    def accuracy(share: float, count: int, grid: tuple[float, ...]) -> list[float]:
        # With a validation seed of 0, the validation fifth is exactly minesweeper's mines.
        splits = [evaluation.share_split(len(y), share, seed, 7) for seed in range(count)]
        return evaluation.classify(z, y, splits, evaluation.logistic, grid)["test"]

    few, grid = max(options.seeds // 6, 1), (0.03, 0.3, 3, 30, 300)
    return {
        "1% labels, C = 30": accuracy(0.01, options.seeds, (30,)),
        "1% labels": accuracy(0.01, options.seeds, grid),
        "10% labels": accuracy(0.1, few, grid),
        "k-means ACC": evaluation.cluster(z, y, 1)["ACC"],
    }


def main() -> None:
    options = harness.argument_parser(__doc__, seeds=20).parse_args()
    results = harness.Results("embedding-held-out", options)
    rows = {
        m: [results.get([m, name, options.seeds], measure, m, name, options) for name in GRAPHS]
        for m in COMPARED
    }
    for task in rows[COMPARED[0]][0]:
        table = []
        for method, row in rows.items():
            cells = [graph[task] for graph in row]
            mean = statistics.mean(map(statistics.mean, cells))
            table.append([method, *map(harness.mean_and_deviation, cells), f"{mean:.1f}"])
        harness.print_table([task, *GRAPHS, "Mean"], table)


if __name__ == "__main__":
    main()
