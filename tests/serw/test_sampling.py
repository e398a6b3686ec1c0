import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.loader import (
    ClusterData,
    ClusterLoader,
    LinkNeighborLoader,
    NeighborLoader,
    RandomNodeLoader,
)
from torch_geometric.transforms import ToUndirected
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import remove_self_loops

from pyg_mer import MERGCN, SamplingCorrection, SERWConv, SERWTransform
from tests.graphs import dense_adjacency, random_graph

needs_sampler = pytest.mark.skipif(
    not (WITH_TORCH_SPARSE or WITH_PYG_LIB), reason="needs the 'sparse' extra"
)
pytestmark = pytest.mark.filterwarnings("ignore:Using 'NeighborSampler' without a 'pyg-lib'")


@pytest.fixture
def data():
    index, weight = random_graph("loops", num_nodes=30, num_edges=150)
    graph = Data(torch.randn(30, 4), index, edge_weight=weight.float(), n_id=torch.arange(30))
    return SERWTransform(8)(graph)


def global_weights(batch):
    return dense_adjacency(batch.n_id[batch.edge_index], batch.edge_serw, 30)


@needs_sampler
def test_full_fan_out_is_exact(data):
    model = MERGCN(4, 8, 2, 3)
    expected = model(data.x, data.edge_index, edge_serw=data.edge_serw)
    for transform in (None, SamplingCorrection(data)):
        for batch in NeighborLoader(data, [-1, -1], batch_size=7, transform=transform):
            out = model(batch.x, batch.edge_index, edge_serw=batch.edge_serw)
            assert_close(out[: batch.batch_size], expected[batch.n_id[: batch.batch_size]])


@needs_sampler
@pytest.mark.parametrize(
    ("fan_out", "replace", "is_sorted"),
    [
        (2, False, None),
        (4, False, None),
        (1, True, None),
        (3, True, None),
        (2, False, True),
        (2, False, False),
    ],
)
def test_the_correction_makes_sampled_aggregation_unbiased(data, fan_out, replace, is_sorted):
    # The sort of a loader that is not told so moves the edges of a sorted graph.
    data = data if is_sorted is None else data.sort(sort_by_row=False)
    options = {"replace": replace, "is_sorted": bool(is_sorted)}
    conv, correct = (
        SERWConv(4, 1, heads=2, add_self_loops=False),
        SamplingCorrection(data, **options),
    )
    data.x = data.x.abs()
    conv.lin.weight.data.abs_()
    exact = conv(data.x, data.edge_index, edge_serw=data.edge_serw)
    loader = NeighborLoader(data, [fan_out], batch_size=30, **options)
    batches = [loader.collate_fn(list(range(30))) for _ in range(400)]

    def errors_in_standard_errors(batches):
        outs = torch.stack([conv(b.x, b.edge_index, edge_serw=b.edge_serw) for b in batches])
        return (outs.mean(0) - exact).abs() / (outs.std(0) / len(outs) ** 0.5 + 1e-5)

    assert errors_in_standard_errors(map(correct, batches)).max() < 4.5
    assert errors_in_standard_errors(batches).max() > 10


@pytest.mark.skipif(WITH_PYG_LIB or not WITH_TORCH_SPARSE, reason="about torch_sparse's sampler")
def test_torch_sparse_still_never_draws_the_last_edge_alone():
    """If this fails, its sampler has been mended, and the correction must stop making up for it."""
    star = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), num_nodes=4)
    loader = NeighborLoader(star, [1], is_sorted=True)
    assert {int(loader.collate_fn([0]).e_id) for _ in range(100)} == {0, 1}


@pytest.mark.skipif(WITH_PYG_LIB or not WITH_TORCH_SPARSE, reason="about torch_sparse's sampler")
def test_a_single_draw_that_cannot_be_corrected_is_refused(data):
    with pytest.raises(ValueError, match="replace=True"):
        list(NeighborLoader(data, [3, 1], batch_size=4, transform=SamplingCorrection(data)))


@pytest.mark.skipif(WITH_PYG_LIB or not WITH_TORCH_SPARSE, reason="about torch_sparse's sampler")
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_loader_with_another_order_is_refused(data, is_sorted):
    data = data.sort(sort_by_row=False)
    correct = SamplingCorrection(data, is_sorted=not is_sorted)
    with pytest.raises(ValueError, match="same 'is_sorted'"):
        list(NeighborLoader(data, [8], batch_size=30, is_sorted=is_sorted, transform=correct))


@needs_sampler
def test_a_sample_without_the_correction_is_refused(data):
    batch = next(iter(NeighborLoader(data, [2], batch_size=30)))
    with pytest.raises(ValueError, match=r"transform=SamplingCorrection\(data\)"):
        MERGCN(4, 8, 2, 3)(batch.x, batch.edge_index, edge_serw=batch.edge_serw)


@needs_sampler
@pytest.mark.parametrize("negatives", [None, "binary", "triplet"])
def test_the_new_loops_are_never_links_to_predict(data, negatives):
    options = {"batch_size": 16, "neg_sampling": negatives, "transform": SamplingCorrection(data)}
    with pytest.raises(ValueError, match="'edge_label_index'"):
        list(LinkNeighborLoader(data, [3], **options))
    links = remove_self_loops(data.edge_index)[0]
    for batch in LinkNeighborLoader(data, [3], edge_label_index=links, **options):
        assert SERWConv(4, 2)(batch.x, batch.edge_index, edge_serw=batch.edge_serw).isfinite().all()


@needs_sampler
def test_every_sampled_node_gets_its_true_loop_and_attributes_stay_aligned(data, device):
    data = data.to(device)
    batch = next(iter(NeighborLoader(data, [2], batch_size=9, transform=SamplingCorrection(data))))
    batch, data = batch.cpu(), data.cpu()
    loops = [global_weights(each).diagonal(dim1=1, dim2=2)[:, batch.n_id] for each in (batch, data)]
    assert_close(*loops)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.edge_weight, data.edge_weight[batch.e_id])


def random_node_loader(data):
    return RandomNodeLoader(data, num_parts=2, shuffle=True)


def cluster_loader(data):
    # Contiguous parts stand in for METIS, which source builds of torch_sparse lack.
    class Thirds(ClusterData):
        def _metis(self, edge_index, num_nodes):
            return torch.arange(num_nodes) % 3

    return ClusterLoader(Thirds(data, num_parts=3, log=False), batch_size=2, shuffle=True)


@pytest.mark.parametrize("make_loader", [random_node_loader, cluster_loader])
def test_weights_travel_with_induced_subgraphs(data, make_loader):
    full = global_weights(data)
    source, target = data.edge_index
    degree = target[source != target].bincount(minlength=30)
    for batch in make_loader(data):
        inside = torch.isin(torch.arange(30), batch.n_id)
        expected = full * inside * inside[:, None]
        assert_close(global_weights(batch), expected)

        kept = target[(source != target) & inside[source]].bincount(minlength=30)
        scale = (degree / kept.clamp(min=1))[:, None].repeat(1, 30).fill_diagonal_(1)
        corrected = global_weights(SamplingCorrection(data)(batch))
        assert_close(corrected.float(), (expected * scale).float())


@needs_sampler
def test_transforming_a_sample_is_refused():
    data = ToUndirected()(Data(torch.randn(500, 4), torch.randint(500, (2, 3000))))
    batch = next(iter(NeighborLoader(data, [4, 4], batch_size=8, shuffle=True)))
    with pytest.raises(ValueError, match="sampled batch"):
        SERWTransform(2)(batch)


@needs_sampler
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"norm": "instance_norm", "residual": True},
        {"jk": "cat", "act_first": True},
        {"hops": 2},
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_layer_wise_inference_is_exact(data, options, sparse, device):
    model = MERGCN(4, 8, 3, 5, dropout=0.5, **options).eval()
    expected = model(data.x, data.edge_index, edge_serw=data.edge_serw)
    data.x = data.x.to_sparse() if sparse else data.x
    loader = NeighborLoader(data, [-1] * options.get("hops", 1), batch_size=7, shuffle=True)
    assert_close(model.to(device).inference(loader), expected, atol=1e-4, rtol=1e-4)


@needs_sampler
def test_inexact_inference_is_refused(data):
    model = MERGCN(4, 8, 2, 3)
    with pytest.raises(ValueError, match="eval"):
        model.inference(NeighborLoader(data, [-1]))
    with pytest.raises(ValueError, match=r"num_neighbors=\[-1\]"):
        model.eval().inference(NeighborLoader(data, [5]))
    with pytest.raises(ValueError, match="subgraph_type"):
        model.inference(NeighborLoader(data, [-1], subgraph_type="bidirectional"))
    with pytest.raises(ValueError, match="default 'flow'"):
        MERGCN(4, 8, 2, flow="target_to_source").eval().inference(NeighborLoader(data, [-1]))
    del data.edge_serw
    with pytest.raises(ValueError, match="Apply SERWTransform"):
        model.inference(NeighborLoader(data, [-1]))
    with pytest.raises(ValueError, match="Apply SERWTransform"):
        SamplingCorrection(data)


@needs_sampler
def test_the_labels_of_edges_follow_them_through_the_correction(data):
    data.edge_label = torch.arange(data.num_edges)
    for batch in NeighborLoader(data, [2, 2], batch_size=4, transform=SamplingCorrection(data)):
        assert batch.edge_label.equal(batch.e_id)
