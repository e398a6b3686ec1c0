"""The sizes at which single layers are measured, on random graphs."""

from typing import NamedTuple


class Case(NamedTuple):
    nodes: int
    edges: int
    width: int
    heads: int
    channels: int
    hubs: bool = False
    # With more graphs than a layer remembers, every step meets a new one.
    graphs: int = 1

    def __str__(self) -> str:
        size = f"{self.nodes:,}; {self.edges:,}; {self.width:,} to {self.heads} x {self.channels}"
        return size + ", hubs" * self.hubs + ", new graphs" * (self.graphs > 1)


CASES = [
    Case(19_717, 88_648, 64, 8, 8),
    Case(13_752, 491_722, 64, 8, 8),
    Case(13_752, 491_722, 64, 3, 7, hubs=True),
    Case(2_372, 66_000, 1024, 4, 256),
    Case(100_000, 2_000_000, 64, 8, 8, hubs=True),
    Case(600, 1_300, 64, 8, 8, graphs=8),
    Case(20_000, 100_000, 64, 8, 8, graphs=8),
]
