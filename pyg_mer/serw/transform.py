"""The data set transform that precomputes walk weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.transforms import BaseTransform

from pyg_mer.compat import counts_its_edges
from pyg_mer.serw import options
from pyg_mer.serw.edge_attributes import edge_attributes, store_sorted
from pyg_mer.serw.norm import serw_norm


@functional_transform("serw")
class SERWTransform(BaseTransform):
    """Stores the weights of `serw_norm` in a graph as `edge_serw`, and adds missing loops.

    Apply it after every transform that changes edges. It reads `edge_weight` if there is one.
    The edges come out sorted as by `coalesce`, and every edge attribute is padded for the new loops
    and moves with them. In a `HeteroData` every relation gets weights, and those within one node
    type get loops. The other arguments are those of `serw_norm`.

    Args:
        attr_name: The name of the stored weights. It must contain "edge".
        fill_value: What new loops get in edge attributes: one number, or a number or row for
            each name. Floating-point attributes get 1 by default, and others need a value. Data
            with a row for each edge but no "edge" in their name, and `edge_label`, must be named
            here, with None to leave them as they are. In `edge_weight` a loop gets its node's
            mean.

    Example:
        >>> data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=3)
        >>> SERWTransform(heads=4)(data)
        Data(edge_index=[2, 5], num_nodes=3, edge_serw=[5, 4])
    """

    def __init__(
        self,
        heads: int | None = None,
        variant: str = "rw",
        add_self_loops: bool = True,
        attr_name: str = "edge_serw",
        *,
        flow: str = "source_to_target",
        walk_lengths: Sequence[float] | None = None,
        fill_value: float | Mapping[str, Any] | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options.check_walk(variant, flow)
        if "edge" not in attr_name or "index" in attr_name or attr_name == "edge_weight":
            raise ValueError(
                f"'attr_name' is {attr_name!r}, but PyG needs a name with 'edge' and without "
                "'index' to treat it as an edge attribute, and 'edge_weight' is the input. "
                "Use a name such as 'edge_serw'."
            )
        self.walk_lengths = options.read_lengths(heads, walk_lengths, variant)
        self.heads = len(self.walk_lengths)
        self.variant = variant
        self.add_self_loops = add_self_loops
        self.attr_name = attr_name
        self.flow = flow
        self.fill_value = fill_value
        self.dtype = dtype

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        if isinstance(data, Batch):
            return self._transform_batch(data)
        for store in data.edge_stores:
            if "e_id" in store and any("n_id" in nodes for nodes in data.node_stores):
                raise ValueError(
                    "This graph has 'n_id' and 'e_id', so it is a sampled batch, whose weights "
                    "would differ from the full graph's. Transform the full graph, then sample."
                )
            if "edge_index" not in store:
                raise ValueError(
                    "The graph has no 'edge_index'. Give it one, or if it has 'adj_t', apply "
                    f"SERWTransform first and then ToSparseTensor(attr={self.attr_name!r})."
                )
            self._transform_store(store)
        return data

    def _transform_batch(self, batch: Batch) -> Batch:
        """Each graph gets its own loops, so that the batch can still be taken apart."""
        for store in batch.edge_stores:
            keys = ["edge_index", *edge_attributes(store)] if "edge_index" in store else []
            if not counts_its_edges(batch, store, keys):
                raise ValueError(
                    "The batch's edges or edge attributes were changed after batching, so it "
                    "cannot be taken apart. Transform each graph first, or call serw_norm."
                )
        followed = [key[:-6] for key in batch.keys() if key.endswith("_batch")]  # noqa: SIM118
        out = Batch.from_data_list([self(data) for data in batch.to_data_list()], followed)
        for old, new in zip(batch.stores, out.stores, strict=True):
            new.update({key: old[key] for key in old if key not in new})
        return out

    def _transform_store(self, store: EdgeStorage) -> None:
        sizes = store.size()
        if store.is_bipartite() and None in sizes:  # Nodes without an edge change no weight.
            sizes = tuple(int(ids.max()) + 1 if len(ids) else 0 for ids in store.edge_index)
        edge_index, edge_serw = serw_norm(
            store.edge_index,
            store.get("edge_weight"),
            sizes if store.is_bipartite() else sizes[0],
            walk_lengths=self.walk_lengths,
            variant=self.variant,
            add_self_loops=self.add_self_loops,
            flow=self.flow,
            dtype=self.dtype,
        )
        store_sorted(store, edge_index, self.attr_name, edge_serw, self.fill_value)

    def __repr__(self) -> str:
        # PyG compares this text to tell whether a processed data set is stale.
        listed = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({listed})"
