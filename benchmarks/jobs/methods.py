"""Each way to get from loaded graphs to predictions, written as a user would write it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GAT, GCN

from benchmarks.accelerate.timing import MATRICES
from benchmarks.embedding.methods import smoothed_svd
from benchmarks.harness import gcn_matrix, median_seconds
from benchmarks.mergcn.settings import Settings
from benchmarks.mergcn.tasks import accuracy, micro_f1
from benchmarks.propagation.data import Graph
from benchmarks.propagation.feature_peers import correct_and_smooth
from pyg_mer import MERGCN, ImbalancedLabelPropagation, LowRankEmbedding, accelerate

PENALTIES = (1.0, 0.1, 0.01)
# With more non-zeros than this, torch multiplies dense features faster.
SPARSE_DENSITY = 0.05


@dataclass
class Problem:
    """Each part lists graphs by their number, with the nodes that count in them."""

    graphs: list[Data]
    train: list[tuple[int, Tensor]]
    validation: list[tuple[int, Tensor]]
    test: list[tuple[int, Tensor]]
    settings: Settings
    normalise: bool = False

    @property
    def tags(self) -> bool:
        return self.graphs[0].y.dim() == 2

    @property
    def classes(self) -> int:
        return self.graphs[0].y.size(1) if self.tags else int(self.graphs[0].y.max()) + 1

    def rows(self, part: list[tuple[int, Tensor]], of: Callable[[int], Tensor]) -> Tensor:
        return torch.cat([of(graph)[nodes] for graph, nodes in part])

    def labels(self, part: list[tuple[int, Tensor]]) -> Tensor:
        return self.rows(part, lambda graph: self.graphs[graph].y)

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return (F.binary_cross_entropy_with_logits if self.tags else F.cross_entropy)(logits, y)

    def score(self, logits: Tensor, part: list[tuple[int, Tensor]]) -> float:
        return (micro_f1 if self.tags else accuracy)(logits, self.labels(part))


def propagation(problem: Problem) -> Tensor:
    (data,), ((_, nodes),) = problem.graphs, problem.train
    probabilities = ImbalancedLabelPropagation()(data.y, data.edge_index, nodes, x=data.x)
    return problem.rows(problem.test, lambda _: probabilities)


def probe(problem: Problem, embeddings: list[Tensor]) -> Tensor:
    """Logistic regression on rows of mean length 1, with the penalty that validates best."""
    parts = problem.train, problem.validation, problem.test
    train, validation, test = (problem.rows(part, embeddings.__getitem__) for part in parts)
    y, mean = problem.labels(problem.train), train.mean(0)
    scale = (train - mean).norm(dim=1).mean()
    train, validation, test = ((z - mean) / scale for z in (train, validation, test))
    linear, fits = torch.nn.Linear(train.size(1), problem.classes, device=y.device), []
    for penalty in PENALTIES:  # Each fit starts from the one before.
        lbfgs = torch.optim.LBFGS(linear.parameters(), max_iter=30, line_search_fn="strong_wolfe")

        def loss(penalty: float = penalty) -> Tensor:
            linear.zero_grad()
            value = problem.loss(linear(train), y) * y[0].numel()
            value = value + penalty * linear.weight.square().sum() / (2 * len(y))
            value.backward()
            return value

        lbfgs.step(loss)
        fits.append((problem.score(linear(validation), problem.validation), linear(test)))
    return max(fits, key=lambda fit: fit[0])[1]


def embedding(problem: Problem, fit: Callable[[Data], Callable[[Data], Tensor]]) -> Tensor:
    embed = fit(Batch.from_data_list([problem.graphs[g] for g, _ in problem.train]))
    return probe(problem, [embed(data) for data in problem.graphs])


def corrected_probe(problem: Problem) -> Tensor:
    (data,), ((_, train),), ((_, validation),) = problem.graphs, problem.train, problem.validation
    everywhere = replace(problem, test=[(0, torch.arange(data.num_nodes, device=train.device))])
    prior = probe(everywhere, [features(problem, data)]).detach().softmax(1)
    scores = correct_and_smooth(prior, Graph(data.y, data.edge_index, None), train, validation)
    return problem.rows(problem.test, lambda _: scores)


def features(problem: Problem, data: Data) -> Tensor:
    return F.normalize(data.x, p=1) if problem.normalise else data.x


def sgc(problem: Problem) -> Tensor:
    pairs = (
        (gcn_matrix(data.edge_index, data.num_nodes), features(problem, data))
        for data in problem.graphs
    )
    return probe(problem, [matrix @ (matrix @ x) for matrix, x in pairs])


def network(problem: Problem, make: Callable[..., Any], form: str | None = None) -> Tensor:
    """Trains with early stopping, and predicts with the weights that validated best.

    With a `form`, the graph is converted to it, and the features are sparse where that is quicker.
    """
    settings, inputs = problem.settings, []
    for data in problem.graphs:
        x, edges = features(problem, data), data.edge_index
        if form is not None and x.count_nonzero() < SPARSE_DENSITY * x.numel():
            x = x.to_sparse_csr()
        if form in MATRICES:
            edges = MATRICES[form](edges, data.num_nodes, make is normalised_gcn)
        inputs.append((x, edges))
    sizes = x.size(1), settings.hidden_channels, settings.num_layers, problem.classes
    model = make(problem, *sizes, dropout=settings.dropout, norm=settings.norm).to(x.device)
    optimizer = torch.optim.Adam(
        model.parameters(), settings.lr, weight_decay=settings.weight_decay
    )
    schedule = None
    if settings.one_cycle:
        steps = settings.epochs * len(problem.train)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, settings.lr, steps, pct_start=0.1, cycle_momentum=False
        )

    @torch.no_grad()
    def predict(part: list[tuple[int, Tensor]]) -> Tensor:
        return problem.rows(part, lambda graph: model.eval()(*inputs[graph]))

    best, best_epoch, state = -1.0, 0, {}
    for epoch in range(1, settings.epochs + 1):
        for index in torch.randperm(len(problem.train)):
            graph, nodes = problem.train[index]
            optimizer.zero_grad()
            logits = model.train()(*inputs[graph])
            problem.loss(logits[nodes], problem.graphs[graph].y[nodes]).backward()
            optimizer.step()
            if schedule is not None:
                schedule.step()
        if epoch % settings.validate_every == 0:
            if (score := problem.score(predict(problem.validation), problem.validation)) > best:
                best, best_epoch, state = score, epoch, copy.deepcopy(model.state_dict())
            elif epoch >= best_epoch + settings.patience:
                break
    model.load_state_dict(state)
    return predict(problem.test)


def mergcn(problem: Problem, *sizes: int, **options: Any) -> MERGCN:
    heads = problem.settings.heads, problem.settings.output_heads
    return MERGCN(*sizes, *heads, residual=problem.settings.residual, **options)


def gat(problem: Problem, *sizes: int, **options: Any) -> GAT:
    return GAT(*sizes, heads=problem.settings.heads, residual=problem.settings.residual, **options)


def accelerated_gat(*arguments: Any, **options: Any) -> GAT:
    return accelerate(gat(*arguments, **options))


class _Skip(torch.nn.Module):
    """`GCNConv` has no `residual` of its own."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.conv, self.skip = conv, torch.nn.Linear(conv.in_channels, conv.out_channels, False)

    def forward(self, x: Tensor, *graph: Any, **options: Any) -> Tensor:
        return self.conv(x, *graph, **options) + self.skip(x)


def gcn(problem: Problem, *sizes: int, **options: Any) -> GCN:
    model = GCN(*sizes, **options)
    if problem.settings.residual:
        model.convs = torch.nn.ModuleList(map(_Skip, model.convs))
    return model


normalised_gcn = partial(gcn, normalize=False)


@dataclass
class AtItsBest:
    """One of PyG's networks on whichever of these forms of the graph trains fastest."""

    make: Callable[..., Any]
    forms: tuple[str, ...]

    def fastest(self, brief: Problem) -> Callable[[Problem], Tensor]:
        jobs = [partial(network, make=self.make, form=form) for form in self.forms]
        device = brief.graphs[0].x.device
        return min(jobs, key=lambda job: median_seconds(partial(job, brief), device, repeats=3))


# These spread labels, which unseen graphs lack.
TRANSDUCTIVE = propagation, corrected_probe
OURS = {
    "`ImbalancedLabelPropagation` with `x`": propagation,
    "`LowRankEmbedding` and a probe": partial(
        embedding, fit=lambda data: LowRankEmbedding().fit(data)
    ),
    "`MERGCN`": partial(network, make=mergcn),
    "`GAT` after `accelerate`": partial(network, make=accelerated_gat),
}
THEIRS = {
    "A probe and PyG's `CorrectAndSmooth`": corrected_probe,
    "Smoothed SVD and a probe": partial(embedding, fit=smoothed_svd),
    "SGC and a probe": sgc,
    "PyG's `GCN` at its best": AtItsBest(normalised_gcn, tuple(MATRICES)),
    "PyG's `GAT` at its best": AtItsBest(gat, ("edge_index", *MATRICES)),
}
# These alone run as people write them. The other peers get an allocator that keeps large blocks.
AS_WRITTEN = {
    "PyG's `GCN` as written": partial(network, make=gcn),
    "PyG's `GAT` as written": partial(network, make=gat),
}
METHODS = OURS | THEIRS | AS_WRITTEN
