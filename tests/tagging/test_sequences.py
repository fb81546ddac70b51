"""Convolutions, and the CRF against enumeration of every path."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.special

import fitling as fl
from fitling.losses.crf import best_path, log_partition, path_score


def test_conv1d_gives_the_books_values():
    found = fl.conv1d(1, 3)(np.arange(3.0, 9)[:, None], np.array([[[3], [4], [5]]]), np.array([3]))

    assert found.ravel().tolist() == [35, 53, 65, 77, 89, 56]


def test_residual_learns_a_shortcut_only_where_the_width_changes():
    x, same, wider = np.ones((5, 2)), fl.residual(fl.conv1d(2, 3)), fl.residual(fl.conv1d(4, 3))

    assert list(same.shapes(x.shape)) == ["W", "b"]
    assert wider.shapes(x.shape)["skip"] == (4, 2)
    np.testing.assert_array_equal(same(x, np.zeros((2, 3, 2)), np.ones(2)), x + 1)


def test_he_initialization():
    network = fl.stack(fl.conv1d(64, 5, fl.relu), fl.signal_mean(), fl.dense(300), np.sum)

    start = fl.fit(network, np.ones((2, 6, 20)), [0, 1], optimizer=fl.sgd(0), updates=1).params

    assert [start["W1"].var(), start["W2"].var()] == pytest.approx([2 / 100, 2 / 64], rel=0.05)
    assert not start["b1"].any()


def test_a_recurrence_is_learnt_through_scan():
    def smoothed(x, keep):
        return fl.scan(lambda level, value: (keep * level + (1 - keep) * value, None), 0.0, x)[0]

    x = np.random.default_rng(0).normal(size=(50, 12))
    y = x @ (0.3 * 0.7 ** np.arange(11, -1, -1))

    assert fl.fit(smoothed, x, y).theta == pytest.approx([0.7])
    assert smoothed(x[0], 0.7) == pytest.approx(y[0])


def every_path(scores, transitions):
    items, tags = scores.shape
    paths = list(itertools.product(range(tags), repeat=items))
    totals = [
        scores[range(items), p].sum() + transitions[(tags, *p), (*p, tags)].sum() for p in paths
    ]
    return np.array(paths), np.array(totals)


@pytest.mark.parametrize(("items", "tags"), [(1, 3), (2, 2), (4, 3), (5, 4)])
def test_the_crf_matches_enumeration(items, tags):
    rng = np.random.default_rng(items)
    scores, transitions = rng.normal(0, 2, (items, tags)), rng.normal(0, 2, (tags + 1, tags + 1))
    transitions[-1, -1] = 0
    paths, totals = every_path(scores, transitions)
    chances, gold = scipy.special.softmax(totals), np.append(paths[1], [-1, -1])
    padded = np.vstack([scores, rng.normal(size=(2, tags))])
    counts = np.zeros_like(transitions)
    for path, chance in zip(paths, chances - (np.arange(len(paths)) == 1), strict=True):
        np.add.at(counts, ((tags, *path), (*path, tags)), chance)
    objective = fl.crf_loss(fl.crf(lambda x: x))(padded[None], gold[None])

    (marginals,) = fl.gradient(lambda s: log_partition(s, transitions, gold >= 0), [padded])

    assert objective([transitions]) == pytest.approx(-np.log(chances[1]))
    assert path_score(padded, transitions, gold) == pytest.approx(totals[1])
    np.testing.assert_allclose(objective.gradient([transitions])[0], counts, atol=1e-10)
    np.testing.assert_allclose(
        marginals[:items], np.einsum("p,ptk->tk", chances, np.eye(tags)[paths])
    )
    np.testing.assert_array_equal(
        best_path(padded, transitions, gold >= 0)[:items], paths[totals.argmax()]
    )


def words(text):
    return [{"word": word} for word in text.split()]


@pytest.fixture(scope="module")
def names():
    sentences = [words("new york is big"), [], words("in new york"), words("big")]
    return fl.Tagger().fit(sentences, [["B", "I", "O", "O"], [], ["O", "B", "I"], ["O"]])


def test_bio_tags_are_never_illegal(names):
    tagged = names.predict(
        [words("york"), words("is york"), [], words("in new york"), words("unseen")]
    )

    assert tagged[0] != ["I"]
    assert tagged[1] != ["O", "I"]
    assert tagged[2:4] == [[], ["O", "B", "I"]]
    assert names.predict_marginals([words("york")])[0][0]["I"] == 0


def test_a_very_long_sequence_and_a_saved_tagger(names, tmp_path):
    names.save(tmp_path / "tagger")

    for tagger in (fl.load(tmp_path / "tagger"), pickle.loads(pickle.dumps(names))):
        assert tagger.predict([words("new york is big " * 2500)]) == [["B", "I", "O", "O"] * 2500]
    assert sum(
        names.predict_marginals([words("new york " * 5000)])[0][-1].values()
    ) == pytest.approx(1)


def test_negative_feature_values_count():
    sentences = [[{"a": -1}], [{"b": -1}]]

    assert fl.Tagger().fit(sentences, [["A"], ["B"]]).predict(sentences) == [["A"], ["B"]]


def test_a_network_on_dense_arrays_is_blind_to_padding(tmp_path):
    rng = np.random.default_rng(0)
    sequences = [rng.normal(size=(length, 2)) for length in [*rng.integers(1, 17, 200), 10_000]]
    tags = [(np.append(x[2:, 0], [0, 0])[: len(x)] > 0) * 1 for x in sequences]
    network = fl.stack(fl.conv1d(8, 3, fl.relu), fl.conv1d(8, 3, fl.relu))

    fl.Tagger(network).fit(sequences, tags).save(tmp_path / "tagger")
    tagger = fl.load(tmp_path / "tagger")

    assert tagger.score(sequences, tags) > 0.95
    row = np.column_stack([rng.normal(size=(16, 2)), np.ones(16)])
    np.testing.assert_allclose(
        tagger._heads[32](np.pad(row, [(0, 16), (0, 0)]))[:16], tagger._heads[16](row), atol=1e-4
    )


def test_tags_and_items_of_different_lengths_are_refused():
    with pytest.raises(fl.FitlingError, match=r"sequence 1 .* has 2 items, but 1 tags"):
        fl.Tagger().fit([words("a"), words("a b")], [["X"], ["Y"]])


def test_a_large_feature_does_not_drown_the_others(tmp_path):
    rng = np.random.default_rng(0)
    words, sizes = rng.integers(0, 4, (100, 6)), rng.normal(1.7e9, 5, (100, 6))
    sentences = [
        [{"word": str(word), "stamp": size} for word, size in zip(*row, strict=True)]
        for row in zip(words, sizes, strict=True)
    ]
    tags = np.where(sizes > 1.7e9 + 3, "late", words.astype(str)).tolist()
    fl.Tagger().fit(sentences, tags).save(tmp_path / "tagger")
    assert fl.load(tmp_path / "tagger").score(sentences, tags) > 0.97
