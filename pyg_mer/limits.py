"""What is too large, refused before anything is allocated."""

import torch

MAX_INDEX = torch.iinfo(torch.int32).max


def check_fits_index(num_nodes: int, num_edges: int) -> None:
    if max(num_nodes, num_edges) > MAX_INDEX:
        raise ValueError(
            f"The graph has {num_nodes} nodes and {num_edges} edges, too large for int32 indices "
            f"(at most {MAX_INDEX} of each). Number the nodes consecutively, or split the graph."
        )
