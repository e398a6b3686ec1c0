"""The sizes at which single layers are measured, on random graphs."""

from typing import NamedTuple


class Case(NamedTuple):
    nodes: int
    edges: int
    width: int
    heads: int
    channels: int
    dropout: float = 0.0
    hubs: bool = False
    edge_features: int = 0
    # With more graphs than a layer remembers, every step meets a new one.
    graphs: int = 1

    def __str__(self) -> str:
        size = f"{self.nodes:,}; {self.edges:,}; {self.width:,} to {self.heads} x {self.channels}"
        notes = {
            f"dropout {self.dropout}": self.dropout,
            "hubs": self.hubs,
            f"{self.edge_features} edge features": self.edge_features,
            "new graphs": self.graphs > 1,
        }
        return ", ".join([size, *(note for note, holds in notes.items() if holds)])


CASES = {
    "small": [
        Case(19_717, 88_648, 64, 8, 8),
        Case(19_717, 88_648, 64, 8, 8, dropout=0.6),
        Case(13_752, 491_722, 64, 8, 8),
        Case(13_752, 491_722, 64, 3, 7, hubs=True),
        Case(13_752, 491_722, 64, 4, 16, edge_features=5),
        Case(2_372, 66_000, 1024, 4, 256),
        Case(100_000, 2_000_000, 64, 8, 8, hubs=True),
        Case(600, 1_300, 64, 8, 8, graphs=8),
        Case(1_000, 2_000, 64, 4, 16, edge_features=3, graphs=8),
        Case(20_000, 100_000, 64, 8, 8, graphs=8),
    ],
    "large": [
        Case(1_000_000, 21_000_000, 64, 8, 8),
        Case(1_000_000, 21_000_000, 64, 8, 8, hubs=True),
        Case(45_000, 1_300_000, 1024, 4, 256),
    ],
}
