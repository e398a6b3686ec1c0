"""The kNN graph as a PyG transform."""

import copy

from torch_geometric.data import Batch, Data
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from pyg_mer.checks import check_choice
from pyg_mer.graph.knn import DEFAULT_K, Bandwidth, knn_affinity, read_knn_arguments
from pyg_mer.graph.neighbors import METRICS


@functional_transform("knn_affinity")
class KNNAffinity(BaseTransform):
    """Replaces the edges of a graph with `knn_affinity` of its features.

    It sets `edge_index` and `edge_weight`, and removes `adj_t` and the attributes of the old edges:
    those with a row for each edge and the word `edge` in their name, other than edge labels. In a
    `Batch`, each graph gets its own edges.

    Args:
        k: The number of neighbours.
        metric: `"euclidean"` or `"cosine"`.
        bandwidth: `"auto"`, a Gaussian bandwidth, or `None` for weights of 1.
        approximate: Whether to search with faiss, as in `knn_affinity`.
        attr: The attribute that holds the features, such as `"x"` or `"pos"`.

    Example:
        >>> import torch
        >>> KNNAffinity(k=1)(Data(x=torch.tensor([[0.0], [1.0], [3.0]])))
        Data(x=[3, 1], edge_index=[2, 4], edge_weight=[4])
    """

    def __init__(
        self,
        k: int = DEFAULT_K,
        *,
        metric: str = "euclidean",
        bandwidth: Bandwidth = "auto",
        approximate: bool = False,
        attr: str = "x",
    ) -> None:
        check_choice("metric", metric, METRICS)
        self.k = read_knn_arguments(k, bandwidth, approximate)
        self.metric = metric
        self.bandwidth = bandwidth
        self.approximate = approximate
        self.attr = attr

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise TypeError(
                f"'data' must be a Data object, but is a {type(data).__name__}. "
                "Call knn_affinity on the features that you mean."
            )
        if isinstance(data, Batch):
            return self._of_batch(data)
        if self.attr not in data:
            raise ValueError(
                f"'attr' is {self.attr!r}, but the data has only {sorted(data.keys())}. "
                "Name the attribute that holds the features."
            )
        edges = knn_affinity(
            data[self.attr],
            self.k,
            metric=self.metric,
            bandwidth=self.bandwidth,
            approximate=self.approximate,
        )
        self._remove_old_edges(data)
        data.edge_index, data.edge_weight = edges
        return data

    def _of_batch(self, batch: Batch) -> Batch:
        graphs = batch.to_data_list()
        # Attributes that were set after batching belong to no one graph.
        added = set(batch.keys()) - set(graphs[0].keys()) - {"edge_index", "edge_weight"}
        if self.attr in added:
            for number, graph in enumerate(graphs):
                graph[self.attr] = batch[self.attr][batch.ptr[number] : batch.ptr[number + 1]]
        result = Batch.from_data_list([self(graph) for graph in graphs])
        self._remove_old_edges(batch)
        return result.update({key: batch[key] for key in added if key in batch})

    def _remove_old_edges(self, data: Data) -> None:
        # By length alone, a node's or the graph's own tensor can pass for an edge attribute.
        old = [key for key in copy.copy(data).edge_attrs() if "edge" in key.split("_")]
        for key in {key for key in old if "edge_label" not in key} - {self.attr} | {"adj_t"}:
            del data[key]

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(k={self.k}, metric={self.metric!r}, "
            f"bandwidth={self.bandwidth!r}, attr={self.attr!r}"
            f"{', approximate=True' * self.approximate})"
        )
