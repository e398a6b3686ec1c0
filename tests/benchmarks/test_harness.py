import torch

from benchmarks import gpu, harness
from benchmarks.layer import measure
from benchmarks.layer.cases import Case

CPU = torch.device("cpu")


def test_the_gpu_run_goes_on_past_a_failing_and_a_hanging_step(tmp_path):
    programs = {"raise SystemExit(3)": 1, "import time; time.sleep(600)": 0.01, "print(6 * 7)": 1}
    with (tmp_path / "report").open("w") as report:
        failures = gpu.run_steps([(["-c", text], s) for text, s in programs.items()], 60, report)
    text = (tmp_path / "report").read_text()
    assert failures == 2
    assert text.index("Failed with status 3") < text.index("Stopped after") < text.index("42")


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
