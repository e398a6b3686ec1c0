import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.utils import shuffle
from sklearn.utils.estimator_checks import check_estimator

from pyg_mer import (
    ImbalancedLabelClassifier,
    ImbalancedLabelPropagation,
    LabelledKFold,
    knn_affinity,
)
from tests.graphs import random_graph
from tests.propagation.oracles import affinity, connected_graph, indicator, some_labels, terms

X, TRUTH = make_blobs([60, 30, 15], centers=[[0, 9], [9, 0], [9, 9]], random_state=0)
Y = np.where(np.arange(len(X)) < 30, TRUTH, -1)


@pytest.mark.filterwarnings(
    "ignore:'y' holds only -1", "ignore:Skipping check", "ignore:All labels"
)
@pytest.mark.parametrize("options", [{}, {"affinity": "precomputed"}, {"metric": "precomputed"}])
def test_check_estimator(options):
    outcomes = check_estimator(ImbalancedLabelClassifier(**options), on_fail=None)
    failed = {o["check_name"]: str(o["exception"]) for o in outcomes if o["status"] == "failed"}
    if options:  # This one check passes features even to an estimator that is tagged as pairwise.
        assert "must be square" in failed.pop("check_decision_proba_consistency")
    assert len(outcomes) > 40 and failed == {}


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
def test_equals_the_module_on_the_knn_graph(container, device):
    model = ImbalancedLabelClassifier(6, metric="cosine", gamma=0.5, decay=0.1, device=str(device))
    model.fit(container(X), Y)
    index, weight = knn_affinity(torch.tensor(X), 6, metric="cosine")
    expected = ImbalancedLabelPropagation(0.5, decay=0.1)(torch.tensor(Y), index, None, weight)
    np.testing.assert_allclose(model.label_distributions_, expected, atol=1e-5)
    assert model.gamma_ == 0.5 and model.reached_.all()
    dense, sparse = (model.predict_proba(x) for x in (X + 0.1, scipy.sparse.coo_array(X + 0.1)))
    np.testing.assert_allclose(dense, sparse, atol=1e-9)


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csc_matrix])
def test_new_points_solve_their_own_row(container):
    A, y = affinity(*connected_graph(), 12), some_labels()
    model = ImbalancedLabelClassifier(affinity="precomputed", gamma=0.3, decay=0.2, tol=1e-12)
    model.fit(container(A.numpy()), y.numpy())
    # An unlabelled node's own weights must give back its own probabilities.
    own = model.predict_proba(container(A[7:].numpy()))
    np.testing.assert_allclose(own, model.label_distributions_[7:], atol=1e-9)

    weights = torch.rand(50, 12, dtype=torch.float64) ** 8
    Z, b, _ = terms(A, indicator(y), 0.2)
    scores = 0.3 * weights @ (Z - b) / weights.sum(1, keepdim=True) / 1.2 + b[0]
    assert model.predict(container(weights.numpy())).tolist() == scores.argmax(1).tolist()


@pytest.mark.parametrize("graph", [connected_graph(), random_graph("disconnected")])
def test_a_new_point_takes_the_mean_of_its_neighbours_logits(graph):
    A, y = affinity(*graph, 12).numpy(), some_labels().numpy()
    model = ImbalancedLabelClassifier(affinity="precomputed", tol=1e-12)
    with warnings.catch_warnings(action="ignore"):
        own = model.fit(A, y).predict_proba(A[7:])
        result = ImbalancedLabelPropagation(tol=1e-12).solve(y, scipy.sparse.csr_array(A))
        expected = (torch.tensor(A[7:] / A[7:].sum(1, keepdims=True)) @ result.scores).softmax(1)
        linked = A[7:].any(1)
        np.testing.assert_allclose(own[linked], expected[linked], atol=1e-9)
        assert model.estimated_accuracy_ == pytest.approx(result.estimated_accuracy)
        np.testing.assert_allclose(model.decision_function(A[7:]), np.log(own))
        model.fit(A, np.where(y == 0, 0, -1))
    np.testing.assert_allclose(model.decision_function(A[7:]), model.ranking_[7:, 0], atol=1e-9)


def test_two_classes_give_log_odds():
    model = ImbalancedLabelClassifier().fit(X, np.minimum(Y, 1))
    odds = np.exp(model.decision_function(X + 1))
    np.testing.assert_allclose(odds / (1 + odds), model.predict_proba(X + 1)[:, 1])


def test_new_points_mix_components_and_ignore_unreached_nodes():
    A = np.kron(np.eye(3), [[0, 1], [1, 0]])
    model = ImbalancedLabelClassifier(affinity="precomputed").fit(A, [0, -1, 1, -1, -1, -1])
    new = [[0, 3, 0, 1, 9, 0], [0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 0]]
    first, second = model.label_distributions_[[1, 3]]
    expected = [0.75 * first + 0.25 * second, [0.5, 0.5], [0.5, 0.5]]
    np.testing.assert_allclose(model.predict_proba(new), expected)
    np.testing.assert_allclose(model.predict_proba(new[1:]), expected[1:])
    assert model.reached_.tolist() == [True] * 4 + [False] * 2


def test_a_far_new_point_follows_its_nearest_neighbours():
    model = ImbalancedLabelClassifier(bandwidth=0.5).fit(X, Y)
    assert model.predict([[9, -900]]).tolist() == [1]


def test_digits_beat_label_spreading_and_new_points_match_refitting():
    digits, runs = load_digits(return_X_y=True), []
    for seed in range(5):
        x, truth = shuffle(*digits, random_state=seed)
        y = np.where(np.arange(len(x)) < 50, truth, -1)
        ours = ImbalancedLabelClassifier().fit(x, y).transduction_ == truth
        theirs = LabelSpreading("knn").fit(x, y).transduction_ == truth
        unseen = ImbalancedLabelClassifier().fit(x[:1500], y[:1500]).score(x[1500:], truth[1500:])
        runs.append([ours.mean() - theirs.mean(), unseen - ours[1500:].mean()])
    lead, gap = np.mean(runs, axis=0)
    assert lead > 0.02 and abs(gap) < 0.02


def test_numpy_booleans_in_a_list_are_classes():
    model = ImbalancedLabelClassifier().fit(X, [None, *(TRUTH[1:] == 0)])
    assert model.transduction_.tolist() == (TRUTH == 0).tolist()


@pytest.mark.parametrize("missing", [-1, -100, None, np.nan, pd.NA, ""])
@pytest.mark.parametrize("container", [list, pd.Series])
def test_string_labels_in_a_pipeline_of_data_frames(missing, container):
    names, frame = np.array(["cat", "ant", "bee"]), pd.DataFrame(X, columns=["u", "v"])
    y = container([missing if label < 0 else str(names[label]) for label in Y])
    pipeline = make_pipeline(StandardScaler(), ImbalancedLabelClassifier())
    pipeline.set_output(transform="pandas").fit(frame, y)
    assert pipeline[-1].classes_.tolist() == ["ant", "bee", "cat"]
    assert pipeline[-1].feature_names_in_.tolist() == ["u", "v"]
    assert pipeline[-1].transduction_.tolist() == names[TRUTH].tolist()
    assert pipeline.predict(frame + 0.1).tolist() == names[TRUTH].tolist()
    assert pipeline.score(frame, y) == 1


def test_cross_validation_scores_only_labelled_samples():
    assert cross_val_score(ImbalancedLabelClassifier(), X, Y, cv=2).tolist() == [1, 1]


def test_fewer_samples_than_neighbours():
    x, truth = make_blobs([8, 4], centers=[[0, 0], [9, 9]], shuffle=False, random_state=0)
    model = ImbalancedLabelClassifier().fit(x, ["a"] * 3 + [None] * 8 + ["b"])
    assert (model.transduction_ == "b").tolist() == (truth == 1).tolist()
    assert model.predict([[1, 1], [8, 8]]).tolist() == ["a", "b"]


def test_a_single_class_warns_and_still_ranks():
    with pytest.warns(UserWarning, match="one class.*decision_function"):
        model = ImbalancedLabelClassifier(5).fit(X, np.where(Y == 0, 7, -1))
    assert set(model.transduction_) == set(model.predict(X + 1)) == {7}
    assert average_precision_score(TRUTH == 0, model.decision_function(X + 0.1)) > 0.999


def test_masked_labels_are_unlabelled():
    masked = ImbalancedLabelClassifier().fit(X, np.ma.masked_array(2 - TRUTH, Y < 0))
    assert (
        masked.ranking_.tolist()
        == ImbalancedLabelClassifier().fit(X, np.where(Y < 0, -1, 2 - Y)).ranking_.tolist()
    )


@pytest.mark.parametrize("form", ["transformer", "without self", "more than needed", "dense"])
def test_precomputed_distances_give_the_results_of_the_features(form, device):
    new, transformer = X[:9] + 0.3, KNeighborsTransformer(n_neighbors=30 if "more" in form else 8)
    known, queries = transformer.fit_transform(X), transformer.transform(new)
    if form == "without self":
        known = kneighbors_graph(X, 8, mode="distance")
    if form == "dense":
        known, queries = cdist(X, X), cdist(new, X)
    expected = ImbalancedLabelClassifier(8, tol=1e-10).fit(X, Y)
    model = ImbalancedLabelClassifier(8, metric="precomputed", tol=1e-10, device=str(device))
    np.testing.assert_allclose(model.fit(known, Y).ranking_, expected.ranking_, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(queries), expected.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("dense", [True, False])
def test_precomputed_distances_count_repeated_rows_once(dense):
    x, y, new = np.repeat(X, 10, axis=0), np.repeat(Y, 10), X[:9] + 0.3
    transformer = KNeighborsTransformer(n_neighbors=100, algorithm="kd_tree")
    known, queries = transformer.fit_transform(x), transformer.transform(new)
    if dense:
        known, queries = cdist(x, x), cdist(new, x)
    expected = ImbalancedLabelClassifier(8, tol=1e-10).fit(x, y)
    model = ImbalancedLabelClassifier(8, metric="precomputed", tol=1e-10).fit(known, y)
    np.testing.assert_allclose(model.ranking_, expected.ranking_, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(queries), expected.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("dense", [True, False])
def test_rounding_does_not_part_copies_and_an_outlier_does_not_merge_others(dense):
    x, y = np.vstack([np.repeat(X, 10, axis=0), X[:1] + 1e9]), np.append(np.repeat(Y, 10), -1)
    known = cdist(x, x)
    if not dense:
        known = KNeighborsTransformer(n_neighbors=100, algorithm="kd_tree").fit_transform(x)
    values = known if dense else known.data
    values += 1e-7 * np.random.default_rng(0).random(values.shape) * (values == 0)
    before = values.copy()
    expected = ImbalancedLabelClassifier(8, tol=1e-10).fit(x, y)
    model = ImbalancedLabelClassifier(8, metric="precomputed", tol=1e-10).fit(known, y)
    np.testing.assert_allclose(model.ranking_, expected.ranking_, atol=1e-6)
    assert np.array_equal(values, before)


def test_a_neighbour_graph_made_dense_is_refused():
    known = KNeighborsTransformer(n_neighbors=10).fit_transform(X).toarray()
    model = ImbalancedLabelClassifier(metric="precomputed")
    with pytest.raises(ValueError, match=r"a 0 is a distance.*csr_array\(X\)"):
        model.fit(known, Y)
    assert (model.fit(scipy.sparse.csr_array(known), Y).transduction_ == TRUTH).all()


def test_a_stored_zero_is_a_distance_and_an_empty_row_has_no_neighbour():
    distances = scipy.sparse.csr_array(([0.0, 2.0], ([1, 3], [0, 2])), shape=(5, 5))
    with pytest.warns(UserWarning, match="No label reaches 1 samples"):
        model = ImbalancedLabelClassifier(metric="precomputed").fit(distances, [0, -1, 1, -1, -1])
    assert model.transduction_[:4].tolist() == [0, 0, 1, 1]


def test_an_approximate_classifier_predicts_after_pickling():
    pytest.importorskip("faiss")
    x = np.tile(X, 5)
    model = pickle.loads(pickle.dumps(ImbalancedLabelClassifier(8, approximate=True).fit(x, Y)))
    assert model.score(x + 0.1, TRUTH) == 1


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", "neg_log_loss"])
@pytest.mark.parametrize("y", [Y, np.where(Y < 0, np.nan, Y), np.where(Y < 0, None, Y.astype(str))])
def test_grid_search_with_partial_labels(y, scoring):
    grid = {"n_neighbors": [1, 10]}
    search = GridSearchCV(ImbalancedLabelClassifier(), grid, scoring=scoring, cv=LabelledKFold(3))
    with warnings.catch_warnings(action="ignore"):
        search.set_params(error_score="raise").fit(X, y)
    assert search.best_params_ == {"n_neighbors": 10}


def test_folds_test_each_label_once_and_keep_every_class():
    y = np.array([0] * 7 + [-1] * 9 + [1, 1, 2])
    folds = list(LabelledKFold(3).split(y, y))
    assert sorted(np.concatenate([test for _, test in folds])) == [*range(7), 16, 17]
    for train, test in folds:
        assert sorted([*train, *test]) == [*range(19)] and set(y[train]) == {-1, 0, 1, 2}
    with pytest.raises(ValueError, match="'n_splits' is 10"):
        next(LabelledKFold(10).split(y, y))


def test_a_failed_fit_changes_nothing():
    model = ImbalancedLabelClassifier()
    with pytest.raises(ValueError, match="no label"):
        model.fit(X, np.full(len(X), -1))
    with pytest.raises(NotFittedError):
        model.decision_function(X)
    before = model.fit(X, Y).predict_proba(X)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        model.set_params(max_iter=1).fit(X[::-1, :1], Y[::-1])
    assert model.n_features_in_ == 2 and np.array_equal(model.predict_proba(X), before)


def test_signs_are_two_classes():
    signs = np.where(TRUTH == 0, -1, 1)
    with pytest.warns(UserWarning, match="only -1 and 1"):
        model = ImbalancedLabelClassifier().fit(X, signs)
    assert model.classes_.tolist() == [-1, 1] and model.score(X, -signs) == 0


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, X, np.full(len(X), -1), "no label"),
        ({}, X, Y[1:], "inconsistent numbers"),
        ({"n_neighbors": 0}, X, Y, "'n_neighbors'"),
        ({"metric": "l1"}, X, Y, "'metric'"),
        ({"metric": "precomputed"}, np.abs(X), Y, "square"),
        ({"gamma": 0}, X, Y, "'gamma'"),
        ({"affinity": "rbf"}, X, Y, "'affinity'"),
        ({"affinity": "precomputed"}, np.abs(X), Y, "square"),
        ({"affinity": "precomputed"}, -np.eye(len(X)), Y, "Negative"),
    ],
)
def test_bad_input(options, x, y, message):
    with pytest.raises(ValueError, match=message):
        ImbalancedLabelClassifier(**options).fit(x, y)


def test_the_package_imports_without_scikit_learn():
    code = "import sys; sys.modules['sklearn'] = None; from pyg_mer import knn_affinity"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("mark", [-1, -1.0, np.nan, None])
def test_marks_written_into_an_array_of_strings_are_no_class(mark):
    X = np.arange(60.0)[:, None]
    y = np.array(["first"] * 30 + ["other"] * 30)
    y[2:-2] = mark
    assert ImbalancedLabelClassifier().fit(X, y).classes_.tolist() == ["first", "other"]


@pytest.mark.parametrize("y", [np.array(["a", "b"]), np.array([0, 1], dtype=np.uint8)])
def test_a_mark_that_the_dtype_mangled_is_pointed_out(y):
    y = y.repeat(30)
    y[2:-2] = np.array(-1).astype(y.dtype)
    with pytest.warns(UserWarning, match="dtype object"):
        ImbalancedLabelClassifier().fit(np.arange(60.0)[:, None], y)


def test_samples_that_no_label_reaches_are_pointed_out():
    y = np.array([0, *[-1] * 118, 1])
    with pytest.warns(UserWarning, match="No label reaches 40 samples"):
        ImbalancedLabelClassifier().fit(
            (np.repeat([0, 9, 99], 40) + np.arange(120) / 99)[:, None], y
        )
