"""Five more attributed graphs: classification and k-means."""

import statistics

from benchmarks import harness
from benchmarks.embedding import page, scores
from benchmarks.embedding.citation import COMPARED

GRAPHS = ("Computers", "DBLP", "BlogCatalog", "Actor", "minesweeper")


def main() -> None:
    options = page.parser(__doc__, GRAPHS, seeds=10).parse_args()
    results = harness.Results("embedding-held-out", options)
    runs = [options.seeds, max(options.seeds // 5, 1)]
    rows = {
        m: [page.get(results, options, scores.held_out, m, name, runs) for name in options.graphs]
        for m in (*COMPARED, "DGI")
    }
    page.begin(
        "These graphs did not choose `LowRankEmbedding`'s defaults for attributes, but for how "
        '`"auto"` reads columns and totals, which was checked on validation nodes of all but '
        "minesweeper. "
        "Each is embedded once. Neighbours are not alike in Actor and minesweeper, and "
        "minesweeper's majority class is 80%.",
        page.methods(options),
    )
    tasks = {
        f"{share} of the labels": f"Accuracy of logistic regression on {count} random splits. A "
        "fixed fifth of the nodes chooses `C` from 0.03 to 300 and is never tested."
        for share, count in zip(("1%", "10%"), runs, strict=True)
    }
    tasks["Clustering"] = "Accuracy of k-means with five starts, under the best matching."
    for index, (title, protocol) in enumerate(tasks.items()):
        table = []
        for method, row in rows.items():
            cells = [graph[index] for graph in row]
            mean = statistics.mean(map(statistics.mean, cells))
            table.append([method, *map(harness.mean_and_deviation, cells), f"{mean:.1f}"])
        harness.print_section(title, protocol, ["Method", *options.graphs, "Mean"], table)


if __name__ == "__main__":
    main()
