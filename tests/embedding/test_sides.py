"""A rectangular graph has two sets of nodes."""

import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex

from pyg_mer import EmbeddingPropagation, ImbalancedLabelPropagation, LowRankEmbedding

GENERATOR = torch.Generator().manual_seed(0)
ENDS = torch.stack([torch.randint(size, (200,), generator=GENERATOR) for size in (40, 15)])
JOINED = ENDS + torch.tensor([[0], [40]])
FORMS = {
    "EdgeIndex": lambda: EdgeIndex(ENDS, sparse_size=(40, 15)),
    "SciPy": lambda: scipy.sparse.coo_array((np.ones(200, "f4"), ENDS.numpy()), shape=(40, 15)),
    "adj_t": lambda: torch.sparse_coo_tensor(ENDS.flip(0), torch.ones(200), (15, 40)),
}


def low_rank(x, graph):
    return LowRankEmbedding(8).fit(x, graph)(x, graph)


def propagation(x, graph):
    model = EmbeddingPropagation(55, 0 if x is None else x.shape[1], 8, seed=0)
    return model.fit(x, graph, epochs=2)(x, graph)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("embed", [low_rank, propagation])
def test_the_targets_follow_the_sources(embed, form):
    for x in None, torch.randn(55, 3):
        assert_close(embed(x, FORMS[form]()), embed(x, JOINED), atol=1e-4, rtol=0)


@pytest.mark.parametrize("side", [slice(40), slice(40, None)])
@pytest.mark.parametrize("kind", [torch.clone, torch.Tensor.to_sparse, pandas.DataFrame])
def test_the_side_without_features_is_unknown(kind, side):
    x = torch.full((55, 3), torch.nan)
    x[side] = torch.randn(55, 3)[side]
    found = LowRankEmbedding(8).fit_transform(kind(x[side]), FORMS["SciPy"](), num_nodes=55)
    assert_close(found, low_rank(x, JOINED), atol=1e-4, rtol=0)


def test_fitted_nodes_keep_their_links_when_both_sides_grow():
    model = LowRankEmbedding(8).fit(None, FORMS["SciPy"]())
    grown = torch.cat([ENDS, torch.tensor([[40, 3], [2, 15]])], 1)
    appended = torch.cat([JOINED, torch.tensor([[55, 3], [42, 56]])], 1)
    expected = LowRankEmbedding(8).fit(None, JOINED)(None, appended)
    found = model(None, EdgeIndex(grown, sparse_size=(41, 16)))
    assert_close(found, expected[[*range(40), 55, *range(40, 55), 56]], atol=1e-4, rtol=0)


def test_what_does_not_match_the_sides_is_named():
    graph, grown = FORMS["EdgeIndex"](), EdgeIndex(ENDS, sparse_size=(41, 15))
    trained = EmbeddingPropagation(55, 0, 8).fit(None, graph, epochs=1)
    for call, message in [
        (lambda: low_rank(torch.rand(30, 2), graph), "30 rows but 'edge_index' has 40 sources"),
        (lambda: EmbeddingPropagation(40).fit(None, FORMS["SciPy"]()), "both sides"),
        (lambda: EmbeddingPropagation(40).fit(None, graph), "both sides"),
        (lambda: LowRankEmbedding(8).fit(None, graph)(None, ENDS), "fitted on two sides"),
        (lambda: trained(None, grown), "41 sources but the model was fitted on 40"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(IndexError, match="names node 14"):
        low_rank(None, EdgeIndex(ENDS, sparse_size=(40, 14)))


@pytest.mark.parametrize("rows", [4, 5])
def test_sizes_that_pyg_inferred_are_one_set(rows):
    x, path = torch.randn(rows, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])
    graph = EdgeIndex(path).sort_by("col")[0].fill_cache_()
    assert graph.sparse_size() == (3, 4)
    assert_close(LowRankEmbedding(8).fit_transform(x, graph, num_nodes=rows), low_rank(x, path))
    links = LowRankEmbedding(2).fit(None, graph, num_nodes=rows)
    assert_close(links(None, graph), links(None, path))
    for given, width in (x, 3), (None, 0):
        first, second = (
            EmbeddingPropagation(rows, width, 8, seed=0).fit(given, each, epochs=2)(given, each)
            for each in (graph, path)
        )
        assert_close(first, second)


@pytest.mark.parametrize("form", FORMS)
def test_features_of_the_larger_side_do_not_make_one_set(form):
    x = torch.cat([torch.randn(40, 3), torch.full((15, 3), torch.nan)])
    assert_close(low_rank(x[:40], FORMS[form]()), low_rank(x, JOINED), atol=1e-4, rtol=0)


@pytest.mark.parametrize("sources", [[0, 1, 2], [0, 0, 0], [0, 0, 1]])
def test_sizes_that_fit_one_set_and_two_are_refused(sources):
    index = [sources, [1, 2, 3]]
    x, graph = torch.randn(4, 3), EdgeIndex(index).sort_by("col")[0].fill_cache_()
    total = sum(graph.sparse_size())
    for given in x, None:
        with pytest.raises(ValueError, match=rf"shape \(4, 4\). For two, set num_nodes={total}"):
            low_rank(given, graph)
    with pytest.raises(ValueError, match="both one set of nodes and two"):
        ImbalancedLabelPropagation()(torch.tensor([0, -1, -1, 1]), graph)
    assert len(LowRankEmbedding(8).fit_transform(x, graph, num_nodes=total)) == total
    assert len(low_rank(x, EdgeIndex(index, sparse_size=(4, 4)))) == 4


@pytest.mark.parametrize("form", FORMS)
def test_embedding_propagation_remembers_that_it_has_two_sides(form):
    x = torch.cat([torch.randn(40, 3), torch.full((15, 3), torch.nan)])
    model = EmbeddingPropagation(55, 3, 8).fit(x[:40], FORMS[form](), epochs=1)
    assert_close(model(x[:40], FORMS[form]()), model(x, JOINED))
