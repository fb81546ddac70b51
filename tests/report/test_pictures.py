import html.parser
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fitling as fl

X = np.linspace(-2, 2, 40)
Y = np.abs(X) + np.random.default_rng(0).normal(0, 0.05, 40)
NASTY = '<script>document.title="run"</script> $\\frac{$'


@pytest.fixture
def ax():
    """Draws the figure at the end, since Matplotlib reads labels only then."""
    ax = Figure().add_subplot()
    yield ax
    ax.figure.draw_without_rendering()


def test_the_loss_along_one_parameter_and_over_two(ax):
    objective = fl.l2_loss(lambda x, w, b: w * x + b)([2, 1, 4, 3], [1.8, 1.2, 4.2, 3.3])
    fit = fl.minimize(objective, [0, 0], fl.sgd(0.01), updates=1000)

    assert objective.plot([1.05, 0], vary="w", ax=ax) is ax
    w, loss = ax.lines[0].get_data()
    np.testing.assert_allclose(loss, 0.135 + 30 * (w - 1.05) ** 2)
    path = objective.plot(fit, vary=["w", "b"], ax=ax).lines[-2].get_xydata()
    np.testing.assert_allclose(path[[0, 1, -1]], [[0, 0], [0.63, 0.21], fit.theta])


@pytest.mark.parametrize("is_block", [True, False])
def test_the_terms_add_up_to_the_curve(ax, is_block):
    if is_block:
        fit = fl.fit(fl.stack(fl.dense(4, fl.relu), fl.dense(1)), X, Y, epochs=50)
    else:
        fit = fl.fit(
            lambda x, b, c, w: b - np.sum(c * fl.relu(w * x)), X, Y, [0, [-1, -1], [1, -1]]
        )

    curve, *terms = fit.plot("terms", ax).lines

    assert len(terms) == (5 if is_block else 3)
    np.testing.assert_allclose(
        sum(term.get_ydata() for term in terms), curve.get_ydata(), atol=1e-5
    )
    np.testing.assert_allclose(curve.get_ydata(), fit.predict(curve.get_xdata()))


def test_residuals_losses_and_confusion(ax):
    fit = fl.fit("a * x^2 + b", X, Y)
    classifier = fl.fit(
        fl.dense(2), X, X > 1, loss=fl.cross_entropy_loss, validation=0.2, epochs=3000
    )

    np.testing.assert_allclose(
        fit.plot("residuals", ax).collections[0].get_offsets()[:, 1], Y - fit.predict(X)
    )
    assert [line.get_label() for line in classifier.plot("loss", ax).lines[-2:]] == [
        "training",
        "validation",
    ]
    assert classifier.plot(ax=ax.figure.add_subplot()).images[0].get_array().sum() == 32
    with pytest.raises(fl.FitlingError, match="no 'confusion'"):
        fit.plot("confusion")


def test_many_fits_and_forecasts(ax):
    fits = fl.fit_many(
        "a * x", np.tile(X, 3), [*Y, *Y, *Y * np.nan], by=np.repeat([NASTY, "b", "c"], 40)
    )
    forecaster = fl.Forecaster().fit({NASTY: Y})

    assert [cell.get_title() for cell in fits.plot(ax=ax).child_axes][1:] == ["b", "c: no points"]
    forecaster.plot(3, backtest=forecaster.backtest(3, 2), ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), forecaster.predict(3)["forecast"])
    assert "<script>" not in fits._repr_html_()


class Contents(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_a_report_on_a_million_rows_is_small(tmp_path):
    x = np.random.default_rng(1).normal(size=(1_000_000, 2))
    fl.fit("a * x[0]^2 + b * x[1]", x, x[:, 0] ** 2 + x[:, 1]).report(tmp_path / "page.html")

    page = Contents((tmp_path / "page.html").read_text())

    assert (tmp_path / "page.html").stat().st_size < 2e6
    assert all(
        part in page.text for part in ("constant guess", "linear model", "Which inputs matter")
    )


def test_users_text_stays_text_in_a_browser(tmp_path):
    table = pd.DataFrame({NASTY: X, NASTY + "2": 1})
    labels = np.where(X > 0, NASTY, "plain")
    fl.Classifier(members=2).fit(table, labels).report(tmp_path / "page.html", table, labels)
    source = Contents((tmp_path / "page.html").read_text())
    assert "script" not in source.tags
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]

    shown = Contents(
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    )

    assert "script" not in shown.tags
    assert shown.tags.count("img") == (tmp_path / "page.html").read_text().count(";base64,") > 2
    assert NASTY + "2" in shown.text
