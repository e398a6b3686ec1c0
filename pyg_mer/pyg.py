"""Every use of a private name of PyG, and the rule for what is an edge attribute."""

from torch_geometric.data.storage import EdgeStorage


def edge_attributes(store: EdgeStorage) -> list[str]:
    """The keys of per-edge data other than `edge_index`. Labels are not among them."""
    return [
        key
        for key in store.edge_attrs()
        if "index" not in key
        and "edge_label" not in key
        # A value for the whole graph has length 1, which PyG mistakes for one edge's.
        and ("edge" in key or (key != "y" and store.num_edges > 1))
    ]
