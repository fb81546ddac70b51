"""Metrics, callbacks, penalties, clipping, several inputs and labels, and images in bytes."""

import tracemalloc

import numpy as np
import pytest
from curves import ENGINES
from sklearn.linear_model import Lasso, Ridge

import fitling as fl

X = np.random.default_rng(0).normal(size=(150, 4))
LABELS, Y = (X[:, 0] + X[:, 1] > 0) * 1, X @ [2, -1, 0, 0] + 3 + 0.3 * np.sin(np.arange(150))
NETWORK = fl.stack(fl.dense(8, fl.relu), fl.dense(2))
SETTINGS = {"loss": fl.cross_entropy_loss, "optimizer": fl.adam(0.01), "batch_size": 16}


def test_metrics_are_those_of_each_epochs_theta_and_change_nothing(capsys):
    held_out, seen = (X[:40] + 0.5, LABELS[:40]), []
    settings = {"loss": fl.cross_entropy_loss, "epochs": 6, "validation": held_out}

    def note(fit):
        seen.append([fl.accuracy(fit.predict(x), y) for x, y in ((X, LABELS), held_out)])

    metrics = [fl.accuracy, fl.cross_entropy_loss]
    fit = fl.fit(NETWORK, X, LABELS, metrics=metrics, callback=note, progress=True, **settings)

    history = fit.history
    np.testing.assert_allclose(seen, np.c_[history["accuracy"], history["validation_accuracy"]])
    np.testing.assert_allclose(history["validation_cross-entropy"], history["validation"], 1e-5)
    np.testing.assert_array_equal(fit.vector, fl.fit(NETWORK, X, LABELS, **settings).vector)
    assert "accuracy" in capsys.readouterr().err and "validation accuracy" in fit.message


def test_a_formula_is_measured_once_and_says_that_it_has_no_epochs():
    fit = fl.fit("a * x + b", X[:, 0], Y, metrics=[fl.mae_loss], callback=lambda fit: True)

    error = np.mean(abs(fit.predict(X[:, 0]) - Y))
    assert fit.history["mean absolute error"][-1] == pytest.approx(error)
    assert fit.converged and "callback was not used" in fit.message


def test_a_callback_stops_the_fit_and_a_checkpoint_takes_it_up(tmp_path):
    settings = {**SETTINGS, "epochs": 6, "metrics": [fl.accuracy]}
    whole = fl.fit(NETWORK, X, LABELS, callback=lambda fit: "no answer", **settings)
    settings["checkpoint"] = tmp_path / "state"

    half = fl.fit(NETWORK, X, LABELS, callback=lambda f: f.history["epoch"][-1] == 3, **settings)
    rest = fl.fit(NETWORK, X, LABELS, **settings)

    assert half.status == "stopped" and not half.converged and len(half.history["loss"]) == 3
    np.testing.assert_array_equal(rest.vector, whole.vector)
    np.testing.assert_array_equal(rest.history["accuracy"], whole.history["accuracy"])


@pytest.mark.parametrize("loss", [fl.mse_loss, fl.l2_loss])
@pytest.mark.parametrize("optimizer", [None, fl.adam(fl.cosine_decay(0.05, 3000))])
def test_a_penalty_gives_ridge_regression(loss, optimizer):
    weight = 30 if loss is fl.l2_loss else 30 / len(X)
    settings = {"optimizer": optimizer, "updates": 3000, "batch_size": 50} if optimizer else {}

    fit = fl.fit(
        lambda x, w, b: x @ w + b, X, Y, {"w": fl.unknown(4)}, loss=loss,
        penalty=lambda w, b: weight * w @ w, **settings,
    )  # fmt: skip

    ridge = Ridge(30).fit(X, Y)
    np.testing.assert_allclose(fit.vector, [*ridge.coef_, ridge.intercept_], atol=5e-3)


def test_a_penalty_gives_the_lasso():
    theta = {"w": fl.unknown(4)}

    fit = fl.fit(lambda x, w, b: x @ w + b, X, Y, theta, penalty=lambda w, b: 0.2 * abs(w).sum())

    lasso = Lasso(0.1, tol=1e-10).fit(X, Y)
    np.testing.assert_allclose(fit.vector, [*lasso.coef_, lasso.intercept_], atol=1e-4)
    assert fit.converged


def test_validation_is_measured_without_the_penalty():
    held_out = X[:30], Y[:30]

    fit = fl.fit(fl.dense(1), X, Y, epochs=3, validation=held_out, penalty=lambda W, b: 9 + W.var())

    error = np.mean((fit.predict(X[:30]) - Y[:30]) ** 2)
    assert np.nanmin(fit.history["validation"]) == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("engine", [*ENGINES, "jax"])
def test_clipping_scales_the_whole_gradient(engine):
    def step(most):
        def slanted(a, b):
            return 3 * a + 4 * np.sum(b)

        optimizer = fl.sgd(1, clip=most)
        return fl.minimize(slanted, [0.0, np.zeros(1)], optimizer, updates=1, engine=engine).vector

    np.testing.assert_allclose([step(1), step(6)], [[-0.6, -0.8], [-3, -4]])


def test_a_function_takes_a_tuple_of_arrays(tmp_path):
    def model(x, w, offsets):
        features, group = x
        return features @ w + offsets[group]

    groups = np.arange(150) % 3
    theta = {"w": fl.unknown(4), "offsets": fl.unknown(3)}
    y = model((X, groups), np.arange(4), np.array([5, 6, 7]))

    for engine in ("native", "python"):
        fit = fl.fit(model, (X, groups), y, theta, engine=engine)
        fit.save(tmp_path / "m.fitling")
        loaded = fl.load(tmp_path / "m.fitling", model=model)

        np.testing.assert_allclose(fit.vector, [0, 1, 2, 3, 5, 6, 7], atol=1e-6)
        np.testing.assert_allclose(loaded.predict((X[:9], groups[:9])), y[:9], atol=1e-6)
        assert loaded.predict((X[4], 1)) == pytest.approx(y[4])
    with pytest.raises(fl.FitlingError, match="tuple of 2 arrays"):
        fit.predict((groups, X))


def test_a_network_takes_a_tuple_of_arrays():
    images = np.random.default_rng(1).integers(0, 256, (150, 3, 2), np.uint8)
    y = Y + images[:, 1, 1] / 100
    network = fl.stack(fl.parallel(fl.flatten(), fl.dense(3)), fl.dense(1))

    fit = fl.fit(network, (images, X), y, validation=((images[:50], X[:50]), y[:50]))

    assert fit.loss < 0.06
    expected = network((images[7], X[7]), *fit.theta)
    np.testing.assert_allclose(fit.predict((images, X))[7], expected, 1e-4)


def test_several_labels_for_one_example():
    labels = (X[:, :3] > 0) * 1

    fit = fl.fit(fl.dense(3), X, labels, loss=fl.cross_entropy_loss, epochs=300)

    chances = fl.sigmoid(fit.predict(X))
    assert fit.loss == pytest.approx(-np.log(np.where(labels, chances, 1 - chances)).mean(), 1e-4)
    assert fl.accuracy(fit.predict(X), labels) == np.mean((chances > 0.5) == labels) > 0.95


@pytest.mark.parametrize("engine", [*ENGINES, pytest.param("jax", marks=pytest.mark.slow)])
def test_bytes_train_as_their_floats_do(engine):
    images = np.random.default_rng(0).integers(0, 256, (70, 5, 7, 3), np.uint8)
    network = fl.stack(lambda x: (x - 128) / 64, fl.conv2d(2, 3), fl.flatten(), fl.dense(2))
    settings = {"epochs": 2, "engine": engine, "validation": (images[:9] * 0.5, LABELS[:9])}

    fits = [
        fl.fit(network, x, LABELS[:70], loss=fl.cross_entropy_loss, **settings)
        for x in (images, images.astype(np.float32))
    ]

    np.testing.assert_allclose(fits[0].vector, fits[1].vector, atol=1e-5)


@pytest.mark.slow
def test_bytes_are_never_all_converted():
    images = np.random.default_rng(0).integers(0, 256, (100_000, 24, 24), np.uint8)
    network, labels = fl.stack(lambda x: x[0] / 255, fl.dense(2)), np.arange(100_000) % 2
    tracemalloc.start()

    fl.fit(network, images, labels, epochs=1, engine="native", **SETTINGS).predict(images)

    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * images.nbytes


@pytest.mark.slow
def test_a_mask_for_each_image_is_learnt_measured_and_reported(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 4, 4), np.uint8)

    def brightest(outputs, y):
        return np.bincount(y.ravel())[1]

    fit = fl.fit(
        fl.conv2d(1, 1), images, images > 99, loss=fl.cross_entropy_loss, metrics=brightest
    )
    fit.report(tmp_path / "page.html")

    assert fit.history["brightest"][-1] == np.sum(images > 99)
    assert np.mean((fit.predict(images) > 0) == (images > 99)) > 0.95


def test_a_pixel_that_is_rarely_lit_gets_no_huge_weight():
    pixels = np.random.default_rng(0).random((100, 40))
    pixels[:, 0] = np.where(np.arange(100) < 2, 0.004, 0)

    fit = fl.fit(fl.stack(fl.dense(8, fl.relu), fl.dense(1)), pixels, pixels[:, 1], epochs=3)

    assert abs(fit.params["W1"][:, 0]).max() < 10 * abs(fit.params["W1"][:, 1:]).max()
