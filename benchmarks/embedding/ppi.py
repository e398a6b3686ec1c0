"""Inductive PPI: fit on the 20 training graphs, and label the two test graphs."""

from argparse import Namespace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import torch
from sklearn.metrics import f1_score
from torch_geometric.data import Batch
from torch_geometric.datasets import PPI

from benchmarks import harness
from benchmarks.embedding import dgi, evaluation
from benchmarks.embedding.methods import METHODS, Embed, low_rank

FITTED = {
    "LowRankEmbedding": low_rank,
    "LowRankEmbedding(2048)": partial(low_rank, embedding_dim=2048),
    "LowRankEmbedding(nonlinear=False)": partial(low_rank, nonlinear=False),
    "Smoothed SVD": METHODS["Smoothed SVD"],
    "Attributes": METHODS["Attributes"],
}
DGI_EPOCHS = (1, 5, 20)


@cache
def load(root: Path, device: torch.device) -> list[Batch]:
    parts = (PPI(root / "PPI", split) for split in ("train", "val", "test"))
    return [Batch.from_data_list(list(part)).to(device) for part in parts]


@torch.no_grad()
def scores(embed: Embed, options: Namespace) -> list[float]:
    """Micro-F1 on the validation and the test graphs, from standardised columns."""
    train, *others = load(options.root, options.device)
    seen = embed(train)
    spread, mean = torch.std_mean(seen, 0)
    used = spread > 1e-6
    seen, *unseen = ((z - mean)[:, used] / spread[used] for z in (seen, *map(embed, others)))
    predict = evaluation.fit_tags(seen, train.y)
    pairs = zip(others, unseen, strict=True)
    return [100 * f1_score(g.y.cpu(), predict(z).cpu() > 0, average="micro") for g, z in pairs]


def fitted_scores(method: str, options: Namespace) -> list[float]:
    torch.manual_seed(0)
    return scores(FITTED[method](load(options.root, options.device)[0]), options)


def dgi_scores(options: Namespace) -> list[list[float]]:
    torch.manual_seed(0)
    epochs = dgi.train_on_graphs(load(options.root, options.device)[0].to_data_list())
    return [
        scores(lambda graph, encoder=encoder: encoder(graph.x, graph.edge_index), options)
        for epoch, encoder in enumerate(islice(epochs, max(DGI_EPOCHS)), 1)
        if epoch in DGI_EPOCHS
    ]


def seconds(options: Namespace) -> dict[str, float]:
    """To fit and then embed all 24 graphs, or for DGI to train one epoch."""
    splits = load(options.root, options.device)
    work = {m: lambda fit=fit: list(map(fit(splits[0]), splits)) for m, fit in FITTED.items()}
    work["DGI"] = dgi.train_on_graphs(splits[0].to_data_list()).__next__
    return {m: harness.median_seconds(call, options.device, 1) for m, call in work.items()}


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--scores-only", action="store_true", help="stop before the timed part")
    options = parser.parse_args()
    results = harness.Results("embedding-ppi", options)
    rows = {method: results.get(method, fitted_scores, method, options) for method in FITTED}
    trained = results.get(["DGI", DGI_EPOCHS], dgi_scores, options)
    if options.scores_only:
        return
    times = results.get(["seconds", torch.get_num_threads()], seconds, options)
    figures = {method: [*row, times[method]] for method, row in rows.items()}
    for epochs, row in zip(DGI_EPOCHS, trained, strict=True):
        figures[f"DGI, epoch {epochs}"] = [*row, epochs * times["DGI"]]
    harness.print_table(
        ["Micro-F1", "Validation", "Test", "Seconds"],
        [[method, *(f"{value:.1f}" for value in row)] for method, row in figures.items()],
    )


if __name__ == "__main__":
    main()
