import os
import sys

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import to_dense_adj

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.graphs import mesh
from benchmarks.layer import steps
from benchmarks.layer.cases import Case
from benchmarks.scaling import memory

CPU = torch.device("cpu")


def test_memory_includes_what_the_set_up_keeps():
    def set_up():
        kept = torch.empty(2**20, dtype=torch.uint8)
        torch.empty(5 * 2**20, dtype=torch.uint8)
        return lambda: kept.clone()

    assert harness.peaks_of_steps(set_up, 1, CPU) == [6, 2]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("graphs", [1, 2])
def test_every_form_of_the_graph_gives_gcnconv_the_same_gradients(graphs):
    found = {}
    for name, set_up in steps.set_ups(Case(50, 200, 4, 2, 3, graphs=graphs), CPU, True).items():
        torch.manual_seed(0)
        step = set_up()
        found[name] = [step(), step()]
    assert found.pop(timing.OURS)[0][0].shape == (50, 4)
    for form in timing.MATRICES:
        assert_close(found[form], found[timing.AS_WRITTEN])


def test_a_new_process_gets_the_environment_and_this_one_keeps_its_own():
    assert harness.apart(os.getenv, "SETTING", environment={"SETTING": "on"}) == "on"
    assert "SETTING" not in os.environ


def test_a_mesh_links_the_nodes_that_are_one_step_apart():
    places = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    assert to_dense_adj(mesh(4))[0].equal((torch.cdist(places, places, p=1) == 1).float())


def test_the_fit_finds_the_bytes_of_a_node_and_of_an_edge():
    sizes = [(1000 * nodes, 1000 * edges) for nodes, edges in memory.SIZES]
    costs, error = memory.fit(sizes, [9000 + 700 * nodes + 40 * edges for nodes, edges in sizes])
    assert [*costs, error] == pytest.approx([9000, 700, 40, 0], abs=1e-3)


def peak_after_a_larger_one():
    memory.peak_bytes(lambda _: torch.ones(2**26), 100, lambda: mesh(10))
    return memory.peak_bytes(lambda _: torch.ones(2**24), 100, lambda: mesh(10))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
def test_a_peak_counts_what_was_freed_and_nothing_from_before():
    """In a new process, as here the allocator may reuse memory that other tests left resident."""
    assert harness.apart(peak_after_a_larger_one) == pytest.approx(2**26, rel=0.2)
