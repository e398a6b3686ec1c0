"""The low-rank embedding beside its published scores and its published solver."""

import statistics
from argparse import Namespace

from benchmarks import harness
from benchmarks.embedding import page, scores

SHARES = (0.01, 0.03, 0.05, 0.1, 0.3, 0.5)
COLUMNS = [*(f"{share:.0%}" for share in SHARES), "ACC", "NMI"]
WIDTHS = {"Cora": 100, "CiteSeer": 100, "PubMed": 400, "Wiki": 400}
WEIGHTED = ("PubMed", "Wiki")  # Their words come with weights, which only "words" keeps.
# The published means, then the standard deviations, in the order of COLUMNS.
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


def print_scores(name: str, results: harness.Results, options: Namespace) -> None:
    methods = ["LowRankEmbedding", "Without Z", f"As published, {WIDTHS[name]} columns"]
    methods += ['attributes="words"'] * (name in WEIGHTED) + ["Smoothed SVD", "DGI"]
    settings = name, SHARES, options.seeds, options.labels
    rows = {m: page.get(results, options, scores.by_share, m, *settings) for m in methods}
    ours, quoted = rows["LowRankEmbedding"], list(zip(*QUOTED[name], strict=True))
    leads = [statistics.mean(cell) - mean for cell, (mean, _) in zip(ours, quoted, strict=True)]
    harness.print_section(
        name,
        "Micro-F1 of a linear SVM at each share of labels, then accuracy and NMI of k-means. A "
        "fixed fifth of the nodes chooses `C` from 0.1 to 100 and is never tested; the quoted "
        "figures average 50 and 20 runs, and ours as many as the last row says.",
        ["Method", *COLUMNS],
        [
            *([method, *map(harness.mean_and_deviation, row)] for method, row in rows.items()),
            ["Published (quoted)", *(f"{mean:.1f} ± {spread:.1f}" for mean, spread in quoted)],
            ["Lead of LowRankEmbedding over it", *(f"{lead:+.1f}" for lead in leads)],
            ["Runs", *map(len, ours)],
        ],
    )


def print_optimum(results: harness.Results, options: Namespace) -> None:
    rows = []
    for name in options.graphs:
        ours, gap, steps, theirs = page.get(results, options, scores.optimum, name, WIDTHS[name])
        rows.append([name, f"{ours:.4f}", f"{gap:.0e}", steps, f"{theirs:.4f}"])
    harness.print_section(
        "The optimum",
        "The nuclear-norm objective at the published settings, from our solver and from the "
        "published iteration. Lower is better, and 0 steps means that the closed form was optimal.",
        ["Graph", "J(Z) - J(0)", "Duality gap", "ADMM steps", "After 20 Sylvester steps"],
        rows,
    )


def main() -> None:
    parser = page.parser(__doc__, list(QUOTED), seeds=10)
    parser.add_argument("--labels", type=int, default=3000, help="caps splits x training nodes")
    options = parser.parse_args()
    results = harness.Results("embedding-shares", options)
    page.begin(
        'Quoted figures are from Jianjin Deng, "Machine Learning with Graphs", PhD thesis, The '
        'University of Texas at Arlington, May 2021. "As published" is `readout="thesis"` with '
        '`attributes="words"`. These four graphs chose the defaults.',
        page.methods(options),
    )
    for name in options.graphs:
        print_scores(name, results, options)
    print_optimum(results, options)


if __name__ == "__main__":
    main()
