import torch

from benchmarks import harness
from benchmarks.layer import measure
from benchmarks.layer.cases import Case

CPU = torch.device("cpu")


def test_memory_includes_what_the_set_up_keeps():
    def set_up():
        kept = torch.empty(2**20, dtype=torch.uint8)
        torch.empty(5 * 2**20, dtype=torch.uint8)
        return lambda: kept.clone()

    assert harness.peaks_of_steps(set_up, 1, CPU) == [6, 2]


def test_every_way_of_calling_a_layer_runs_and_has_a_column():
    columns = {name for table in measure.TABLES for name in table}
    for case in Case(50, 200, 4, 2, 3), Case(50, 200, 4, 2, 3, edge_features=2, graphs=2):
        figures = {n: mib for n, mib in measure.mebibytes(case, CPU).items() if "first" not in n}
        assert {"GATConv", "Linear"} <= figures.keys() <= columns
        assert min(figures.values()) > 0
