"""Inductive PPI: fit on the 20 training graphs, and label the two test graphs."""

import time
from argparse import Namespace

import torch
from sklearn.metrics import f1_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Batch
from torch_geometric.datasets import PPI

from benchmarks import harness
from benchmarks.embedding.methods import COMPARED, METHODS


def logistic_regression(z: Tensor, y: Tensor) -> torch.nn.Linear:
    """All 121 labels at once, at C = 1. One by one, scikit-learn takes far longer."""
    model = torch.nn.Linear(z.size(1), y.size(1)).to(z.device)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = binary_cross_entropy_with_logits(model(z), y, reduction="sum")
        value = (value + model.weight.square().sum() / 2) / len(z)
        value.backward()
        return value

    optimizer.step(loss)
    return model


def measure(method: str, options: Namespace) -> list[float]:
    graphs = (PPI(options.root / "PPI", split) for split in ("train", "test"))
    train, test = (Batch.from_data_list(list(part)).to(options.device) for part in graphs)
    clock = time.process_time if options.device.type == "cpu" else time.perf_counter
    torch.manual_seed(0)
    start = clock()
    embed = METHODS[method](train)
    seen, unseen = embed(train), embed(test)
    used = seen.any(0).cpu()
    seconds = clock() - start
    spread, mean = torch.std_mean(seen[:, used], 0)
    seen, unseen = ((z[:, used] - mean) / spread.clamp(min=1e-6) for z in (seen, unseen))
    predicted = logistic_regression(seen, train.y)(unseen) > 0
    return [100 * f1_score(test.y.cpu(), predicted.cpu(), average="micro"), seconds]


def main() -> None:
    parser = harness.argument_parser(__doc__)
    # Its identity table has nothing to say about a graph of new nodes.
    choices = [method for method in COMPARED if method != "EmbeddingPropagation"]
    parser.add_argument("--methods", nargs="+", choices=choices, default=choices, help="the rows")
    options = parser.parse_args()
    results, methods = harness.Results("embedding-ppi", options), options.methods
    harness.print_table(
        ["PPI", "Micro-F1", "Seconds"],
        [[m, *(f"{value:.1f}" for value in results.get(m, measure, m, options))] for m in methods],
    )


if __name__ == "__main__":
    main()
