"""The time to fit and embed, beside DGI's time to reach its published accuracy."""

from argparse import Namespace
from itertools import islice

import torch

from benchmarks import harness
from benchmarks.embedding import dgi, public
from benchmarks.embedding.methods import METHODS, load
from pyg_mer import EmbeddingPropagation

PUBLISHED = {"Cora": 82.3, "CiteSeer": 71.8, "PubMed": 76.8}
TIMED = ("LowRankEmbedding", "Without Z", "Smoothed SVD", "EmbeddingPropagation")
CHECK_EVERY = 10
MAX_EPOCHS = 300


def dgi_epochs(name: str, seed: int, options: Namespace) -> tuple[int, float]:
    """The first check at the published test accuracy, or else the best check, and its accuracy.

    Watching the test nodes favours DGI.
    """
    data, scores = load(name, options.root, options.device), {}
    torch.manual_seed(seed)
    for epoch, encoder in enumerate(islice(dgi.train(data), MAX_EPOCHS), 1):
        if epoch % CHECK_EVERY == 0:
            scores[epoch] = round(public.accuracy(encoder.embed(data), data), 1)
            if scores[epoch] >= PUBLISHED[name]:
                break
    return max(scores.items(), key=lambda item: item[1])


def times(name: str, options: Namespace) -> dict[str, float]:
    data, device = load(name, options.root, options.device), options.device
    work = {method: lambda fit=METHODS[method]: fit(data)(data) for method in TIMED}
    work["GCNConv"] = dgi.train(data, sparse=False).__next__
    work["sparse products"] = dgi.train(data).__next__
    return {label: harness.median_seconds(call, device, 3) for label, call in work.items()}


def paper_schedule(options: Namespace) -> float:
    data = load("Cora", options.root, options.device)
    model = EmbeddingPropagation(data.num_nodes, data.num_features, margin=20)
    schedule = {"epochs": 200, "batch_size": 64, "lr": 0.001, "identity_decay": 0, "word_decay": 0}
    return harness.seconds(
        lambda: model.fit(data.x, data.edge_index, progress=False, **schedule), options.device
    )


def main() -> None:
    parser = harness.argument_parser(__doc__, seeds=3)
    parser.add_argument("--epochs-only", action="store_true", help="stop before the timed part")
    options = parser.parse_args()
    results = harness.Results("embedding-speed", options)
    runs = {
        name: [results.get([name, s], dgi_epochs, name, s, options) for s in range(options.seeds)]
        for name in PUBLISHED
    }
    if options.epochs_only:
        return
    threads, columns = torch.get_num_threads(), {}
    for name, reached in runs.items():
        seconds = results.get(["times", name, threads], times, name, options)
        column = columns[name] = {method: f"{seconds[method]:.2f}" for method in TIMED}
        column["DGI, published accuracy (quoted)"] = PUBLISHED[name]
        column["DGI, epochs (accuracy)"] = ", ".join(f"{n} ({score})" for n, score in reached)
        epochs = sum(n for n, _ in reached) / len(reached)
        for kind in "GCNConv", "sparse products":
            total = epochs * seconds[kind]
            column[f"DGI on {kind}"] = f"{total:.1f} ({total / seconds['LowRankEmbedding']:.0f}x)"
    rows = [[label, *(c[label] for c in columns.values())] for label in columns["Cora"]]
    harness.print_table(["Seconds", *PUBLISHED], rows)
    slow = results.get(["schedule", threads], paper_schedule, options)
    print(f"EmbeddingPropagation on Cora, 200 epochs of 64-node batches: {slow:.1f} s")


if __name__ == "__main__":
    main()
