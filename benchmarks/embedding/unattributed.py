"""Graphs without attributes, at 128 columns: both models beside ProNE."""

from functools import partial

import torch

from benchmarks import harness
from benchmarks.embedding import page, scores
from benchmarks.embedding.methods import WITHOUT_ATTRIBUTES
from benchmarks.embedding.unattributed_data import GRAPHS, GROUPS


def cells(table: torch.Tensor) -> list[str]:
    """For the scores of each method and share: those, and the lead of the first over ProNE."""
    lead = " / ".join(f"{value:+.1f}" for value in table[0] - table[1])
    return [*(" / ".join(f"{value:.1f}" for value in row) for row in table), lead]


def main() -> None:
    options = page.parser(__doc__, GRAPHS, seeds=5).parse_args()
    results = harness.Results("embedding-unattributed", options)
    get = partial(page.get, results, options, scores.unattributed)
    page.begin(
        "BlogCatalog (tags), PPI (tags), Wikipedia and LastFM have no attributes, and from the "
        "other graphs `x` is removed. ProNE (Zhang et al., 2019) is rewritten on SciPy and "
        "scikit-learn, with its authors' defaults and in float32.",
        "The four are read from `unattributed/` under the data root: `blogcatalog.mat`, the "
        "`.ungraph` and `.cmty` files of `PPI` and `wikipedia` as ProNE's authors distribute them, "
        "and LastFM Asia as `lastfm/edges.csv` and `lastfm/target.csv`.",
    )
    for title, group in GROUPS.items():
        names = [name for name in group if name in options.graphs]
        if not names:
            continue
        found = torch.tensor(
            [[get(m, n, options.seeds) for m in WITHOUT_ATTRIBUTES] for n in names]
        )
        rows = [[name, *cells(table)] for name, table in zip(names, found, strict=True)]
        harness.print_section(
            title,
            "Micro-F1 with 10% / 50% of the labels, at 128 columns with unit rows: one-vs-rest "
            f"logistic regression at `C = 1`, the mean of {options.seeds} splits. Each node is "
            "given as many tags as it has.",
            ["Graph", *WITHOUT_ATTRIBUTES, "Lead of LowRankEmbedding over ProNE"],
            [*rows, ["Mean", *cells(found.mean(0))]],
        )


if __name__ == "__main__":
    main()
