"""Walk weights on sampled mini-batches."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.typing import WITH_PYG_LIB
from torch_geometric.utils import index_sort

from pyg_mer.serw.edge_attributes import edge_attributes
from pyg_mer.serw.stale import check_sampled_graph, mark_edges_
from pyg_mer.sparse import inverse_power


class SamplingCorrection(BaseTransform):
    """Rescales a mini-batch's `edge_serw` to make up for the edges that sampling left out.

    Pass it as the `transform` of a `NeighborLoader` or `LinkNeighborLoader` that has no
    `weight_attr`, `time_attr` or `subgraph_type`. Each weight is divided by its edge's chance of
    being drawn, and a node always gets its own loop at the true weight. The expected aggregation is
    then the full graph's. With torch_sparse a fan-out of 1 is refused unless `replace=True`,
    since a single draw never takes a node's last edge.

    It also takes the induced subgraphs of `RandomNodeLoader` and `ClusterLoader`, if the full
    graph has `data.n_id = torch.arange(data.num_nodes)`. There it restores the size of each
    aggregation, which stays biased: a node can lose all its neighbours, and clusters are no
    uniform sample.

    Args:
        data: The full graph, after `SERWTransform`.
        attr_name: The name of the weights.
        replace: The `replace` of the loader.
        is_sorted: The `is_sorted` of the loader.
    """

    def __init__(
        self,
        data: Data,
        attr_name: str = "edge_serw",
        *,
        replace: bool = False,
        is_sorted: bool = False,
    ) -> None:
        if not isinstance(data, Data):
            raise TypeError(
                f"'data' must be a Data object, but is a {type(data).__name__}. For samples of a "
                "HeteroData, pass the layers no 'edge_serw': they then derive their own."
            )
        if attr_name not in data:
            raise ValueError(f"'data' has no {attr_name!r}. Apply SERWTransform to it first.")
        check_sampled_graph(data, attr_name)
        self.data = data
        self.attr_name = attr_name
        source, target = data.edge_index.long()
        if is_sorted and (target.diff() < 0).any():
            raise ValueError(
                "'is_sorted' is True, but the edges are not sorted by target. SERWTransform sorts "
                "them by source, so call data.sort(sort_by_row=False) after it."
            )
        loops = (source == target).nonzero().flatten()
        self.degree = target.bincount(minlength=data.num_nodes)
        self.num_loops = target[loops].bincount(minlength=data.num_nodes)
        self.loops = loops[target[loops].argsort(stable=True)]
        self.first_loop = self.num_loops.cumsum(0) - self.num_loops
        # For each edge, how many follow it in its target's list. Only uneven draws need that.
        self.following: Tensor | None = None
        if not (replace or WITH_PYG_LIB):
            # The loader's sort is not stable, so it moves even edges that come sorted.
            place = torch.arange(len(target), device=target.device)
            place = place if is_sorted else index_sort(target)[1].argsort()
            self.following = self.degree.cumsum(0)[target] - 1 - place

    def forward(self, batch: Data) -> Data:
        if "n_id" not in batch:
            raise ValueError(
                "The batch has no 'n_id'. Set data.n_id = torch.arange(data.num_nodes) before "
                "creating the loader."
            )
        source, target = batch.edge_index
        nodes, between = batch.n_id.to(self.degree.device), source != target
        weights = batch[self.attr_name]
        if "e_id" in batch:
            self._check_links(batch, nodes)
            draws = self._expected_draws(batch, nodes).to(weights)
            batch[self.attr_name] = weights * inverse_power(draws)[:, None]
            self._replace_loops(batch, nodes, between)
        else:
            kept = target[between].bincount(minlength=len(nodes)).to(weights)
            degree = (self.degree[nodes] - self.num_loops[nodes]).to(weights)
            scale = (degree * inverse_power(kept))[target].where(between, 1)
            batch[self.attr_name] = weights * scale[:, None]
        mark_edges_(batch.edge_index, batch[self.attr_name], "source_to_target")
        return batch

    def _check_links(self, batch: Data, nodes: Tensor) -> None:
        """By default a `LinkNeighborLoader` takes every edge as a positive, loops included."""
        if "input_id" not in batch or "batch_size" in batch:  # Its seeds are nodes.
            return
        if "edge_label_index" in batch:
            links = batch.edge_label_index
        else:
            links = torch.stack([batch.src_index, batch.dst_pos_index])
        ids, edges = batch.input_id.to(nodes.device), self.data.edge_index
        links = nodes[links[:, : len(ids)].to(nodes.device)]
        if (
            (links[0] == links[1]).any()
            and ids.max() < edges.size(1)
            and edges[:, ids].equal(links)
        ):
            raise ValueError(
                "The loader takes the loops that SERWTransform added as links to predict. Pass it "
                "the edges from before the transform as 'edge_label_index'."
            )

    def _expected_draws(self, batch: Data, nodes: Tensor) -> Tensor:
        """How often the sampler takes each of the batch's edges, on average."""
        target = batch.edge_index[1].to(nodes.device)
        drawn, degree = target.bincount()[target].double(), self.degree[nodes][target]
        if self.following is None:
            return drawn / degree
        # torch_sparse runs Floyd's sampling with a range that is one short. Of d edges it takes
        # each of the last k with chance (k - 1) / (d - 1), and any other with k / (d - 1).
        following = self.following[batch.e_id.to(nodes.device)]
        # A node that got all its edges shows the order in which the loader keeps them.
        if ((following.diff() != -1) & (target.diff() == 0) & (drawn == degree)[1:]).any():
            raise ValueError(
                "The loader keeps edges in another order than SamplingCorrection expects. Give "
                "both the same 'is_sorted' and 'replace', and the loader no 'subgraph_type'."
            )
        if ((drawn == 1) & (degree > 1)).any():
            raise ValueError(
                "With a fan-out of 1, torch_sparse never draws a node's last edge. Give both the "
                "loader and SamplingCorrection replace=True, or draw at least 2 neighbours."
            )
        late = following < drawn
        return ((drawn - late.double()) / (degree - 1)).where(drawn < degree, 1)

    def _replace_loops(self, batch: Data, nodes: Tensor, between: Tensor) -> None:
        """Swaps the loops that happened to be drawn for those of all the batch's nodes."""
        counts = self.num_loops[nodes]
        owner = torch.repeat_interleave(counts)
        rank = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
        loops = self.loops[self.first_loop[nodes][owner] + rank]
        keys = edge_attributes(self.data.edge_stores[0])
        # A loader of nodes slices the edges' own labels. One of links replaces them.
        if "batch_size" in batch and len(self.data.get("edge_label", ())) == self.data.num_edges:
            keys += ["edge_label"] * ("edge_label" in batch)
        added = {key: self.data[key][loops] for key in keys}
        for key, values in {"e_id": loops, **added}.items():
            device = batch[key].device
            batch[key] = torch.cat([batch[key][between.to(device)], values.to(device)])
        new_edges = owner.to(batch.edge_index).expand(2, -1)
        batch.edge_index = torch.cat([batch.edge_index[:, between], new_edges], dim=1)
        # The edges are no longer in the order of hops, so trimming by these counts would be wrong.
        batch.num_sampled_edges = None
