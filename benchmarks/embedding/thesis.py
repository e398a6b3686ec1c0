"""Tables 2.2 to 2.6 of the thesis: a linear SVM at six shares of labels, and k-means."""

import statistics
from argparse import Namespace

from benchmarks import harness
from benchmarks.embedding import evaluation
from benchmarks.embedding.methods import THESIS_READOUT, load, stored_embedding

SHARES = (0.01, 0.03, 0.05, 0.1, 0.3, 0.5)
COLUMNS = [*(f"{share:.0%}" for share in SHARES), "ACC", "NMI"]
# The thesis's means, then its standard deviations, in the order of COLUMNS.
QUOTED = {
    "Cora": (
        (65.45, 78.59, 80.95, 83.62, 86.48, 87.22, 71.39, 57.81),
        (4.66, 1.78, 1.25, 0.78, 0.61, 0.68, 2.45, 1.36),
    ),
    "CiteSeer": (
        (59.37, 68.03, 69.91, 71.77, 74.57, 75.97, 69.23, 44.25),
        (3.98, 1.80, 1.18, 1.01, 0.64, 0.93, 0.40, 0.34),
    ),
    "PubMed": (
        (82.18, 84.55, 85.65, 86.79, 88.21, 88.72, 67.62, 34.32),
        (0.99, 0.50, 0.40, 0.26, 0.22, 0.25, 0.02, 0.01),
    ),
    "Wiki": (
        (48.05, 64.90, 69.58, 74.74, 80.10, 81.56, 49.63, 49.06),
        (5.43, 3.49, 1.99, 1.27, 0.80, 0.85, 1.46, 0.83),
    ),
}


def measure(method: str, name: str, options: Namespace) -> list[list[float]]:
    z, y = stored_embedding(method, name, options), load(name, options.root, options.device).y
    cells = []
    for share in SHARES:
        count = min(options.seeds, max(3, int(options.labels / (share * len(y)))))
        splits = [evaluation.share_split(len(y), share, seed) for seed in range(count)]
        cells.append(evaluation.classify(z, y, splits, evaluation.svm, (0.1, 1, 10, 100))["test"])
    return [*cells, *evaluation.cluster(z, y, max(options.seeds // 4, 1)).values()]


def main() -> None:
    parser = harness.argument_parser(__doc__, seeds=20)
    parser.add_argument("--labels", type=int, default=8000, help="caps splits x training nodes")
    options = parser.parse_args()
    results = harness.Results("embedding-thesis", options)
    for name, (means, deviations) in QUOTED.items():
        methods = ["LowRankEmbedding", "Without Z", THESIS_READOUT[name]]
        methods += ["Smoothed SVD", "DGI", "Attributes"]
        settings = [name, options.seeds, options.labels]
        rows = {m: results.get([m, *settings], measure, m, name, options) for m in methods}
        ours = rows["LowRankEmbedding"]
        quoted = list(zip(means, deviations, strict=True))
        leads = [statistics.mean(cell) - mean for cell, mean in zip(ours, means, strict=True)]
        flags = [" (miss)" * (a < -max(b, 0.5)) for a, b in zip(leads, deviations, strict=True)]
        harness.print_table(
            [name, *COLUMNS],
            [
                *([method, *map(harness.mean_and_deviation, row)] for method, row in rows.items()),
                ["Thesis, quoted", *(f"{mean:.1f} ± {spread:.1f}" for mean, spread in quoted)],
                ["Lead over it", *(f"{a:+.1f}{b}" for a, b in zip(leads, flags, strict=True))],
                ["Runs", *map(len, ours)],
            ],
        )


if __name__ == "__main__":
    main()
