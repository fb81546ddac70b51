"""Logistic regression, against scikit-learn's run to the end."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from fitling.solve.logistic import logistic


@pytest.mark.parametrize("seed", range(6))
def test_the_chances_are_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    rows, columns, classes = rng.choice([40, 2000]), rng.integers(2, 20), rng.integers(3, 7)
    x = rng.normal(size=(rows, columns)) + rng.choice([0, 2]) * rng.normal(size=(rows, 1))
    scores = x @ rng.normal(size=(columns, classes)) * rng.choice([0.3, 5])
    labels = np.unique((scores + rng.gumbel(size=scores.shape)).argmax(1), return_inverse=True)[1]
    weights, design = rng.uniform(0.2, 2, rows), np.column_stack([x, np.ones(rows)])

    given = (sparse.csr_array(design) if seed % 2 else design).astype(np.float32)
    theta = logistic(given, labels, weights, labels.max() + 1)

    peer = LogisticRegression(tol=1e-9, max_iter=5000).fit(x, labels, weights)
    assert abs(special.softmax(design @ theta, 1) - peer.predict_proba(x)).mean() < 2e-3


def test_one_class_is_certain():
    theta = logistic(np.ones((5, 2)), np.zeros(5, int), np.ones(5), 1)
    assert np.isfinite(theta).all()
