"""Graphs without attributes, at 128 columns: both models beside ProNE."""

import statistics
from argparse import Namespace
from functools import partial

import torch

from benchmarks import harness
from benchmarks.embedding import evaluation, prone
from benchmarks.embedding.methods import embedding_propagation, low_rank
from benchmarks.embedding.unattributed_data import load

WIDTH, SHARES = 128, (0.1, 0.5)
GROUPS = {
    "Chose the defaults": ("BlogCatalog (tags)", "Wikipedia", "Cora", "PubMed", "Wiki", "Actor"),
    "Held out": (
        "PPI (tags)", "LastFM", "CiteSeer", "Computers", "DBLP", "BlogCatalog", "minesweeper"
    ),
}  # fmt: skip
EMBED = {
    "LowRankEmbedding": lambda data: low_rank(data, embedding_dim=WIDTH)(data),
    "ProNE": partial(prone.embed, width=WIDTH),
    "EmbeddingPropagation": lambda data: embedding_propagation(data, embedding_dim=WIDTH)(data),
}


def scores(method: str, name: str, options: Namespace) -> list[float]:
    data, seeds = load(name, options.root, options.device), range(options.seeds)
    torch.manual_seed(0)
    score = partial(evaluation.tag_score, EMBED[method](data), data.y)
    return [statistics.mean(score(share, seed) for seed in seeds) for share in SHARES]


def milliseconds(name: str, options: Namespace) -> list[float]:
    data = load(name, options.root, options.device)
    work = (partial(EMBED[method], data) for method in ("LowRankEmbedding", "ProNE"))
    return [1e3 * harness.median_seconds(call, options.device, 3) for call in work]


def cells(table: torch.Tensor) -> list[str]:
    """For the scores of each method and share: those, and the lead of the first over ProNE."""
    lead = " / ".join(f"{value:+.1f}" for value in table[0] - table[1])
    return [*(" / ".join(f"{value:.1f}" for value in row) for row in table), lead]


def main() -> None:
    parser = harness.argument_parser(__doc__, seeds=5)
    parser.add_argument("--scores-only", action="store_true", help="leave out the times")
    options = parser.parse_args()
    results, threads = harness.Results("embedding-unattributed", options), torch.get_num_threads()
    for title, names in GROUPS.items():
        tables, rows = [], []
        for name in names:
            found = [results.get([m, name, options.seeds], scores, m, name, options) for m in EMBED]
            tables.append(torch.tensor(found))
            times = ["", ""]
            if not options.scores_only:
                ours, theirs = results.get([name, threads], milliseconds, name, options)
                times = [harness.figure(ours), harness.with_ratio(theirs, ours)]
            rows.append([name, *cells(tables[-1]), *times])
        rows.append(["Mean", *cells(torch.stack(tables).mean(0)), "", ""])
        harness.print_table([title, *EMBED, "Lead over ProNE", "Ours (ms)", "ProNE (ms)"], rows)


if __name__ == "__main__":
    main()
