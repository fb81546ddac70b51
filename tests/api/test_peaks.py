import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import fitling as fl
from fitling.cli.commands import app

X = np.linspace(100, 200, 500)
AREAS, CENTRES, WIDTHS = np.array([[5, 3, 4], [125, 133, 170], [2, 1.5, 3]], float)
PROFILES = {
    "gaussian": (stats.norm.pdf, 2.35482),
    "lorentzian": (stats.cauchy.pdf, 2),
    "voigt": (lambda x, c, w: special.voigt_profile(x - c, w, w), 3.60114),
}


def spectrum(shape="gaussian", seed=0):
    clean = PROFILES[shape][0](X[:, None], CENTRES, WIDTHS) @ AREAS + X / 100
    return np.random.default_rng(seed).normal(clean, 0.005)


@pytest.mark.parametrize(
    ("shape", "fitted"), [*zip(PROFILES, PROFILES, strict=True), ("lorentzian", "pseudo_voigt")]
)
def test_the_count_and_the_table_match_the_truth(shape, fitted):
    table = fl.fit_peaks(X, spectrum(shape), fitted).table()
    for name, truth in {
        "area": AREAS,
        "centre": CENTRES,
        "fwhm": PROFILES[shape][1] * WIDTHS,
    }.items():
        assert (abs(table[name] - truth) < 4 * table[f"{name}_stderr"]).all()
        assert table[name].values == pytest.approx(truth, rel=0.05)


def test_errors_in_the_table_are_those_of_closed_forms():
    fit = fl.fit_peaks(X, spectrum(), count=3)
    table, (height, width) = fit.table(), (fit.params[name][0] for name in ("height", "width"))
    slopes = np.sqrt(2 * np.pi) * np.array([width, height])
    variance = slopes @ fit.covariance[np.ix_([0, 6], [0, 6])] @ slopes
    assert table.area[0] == pytest.approx(np.sqrt(2 * np.pi) * height * width, rel=1e-7)
    assert table.area_stderr[0] == pytest.approx(np.sqrt(variance), rel=1e-3)
    assert table.fwhm_stderr.values == pytest.approx(2.35482 * fit.stderr["width"], rel=1e-3)


@pytest.mark.parametrize(
    "shape",
    [
        lambda x, centre, width: np.exp(-(((x - centre) / width) ** 2)),
        lambda x, mu, s, area: area * stats.norm.pdf(x, mu, s),
    ],
)
def test_a_shape_of_ones_own_on_falling_x_finds_dips(shape):
    table = fl.fit_peaks(X[::-1], -spectrum()[::-1], shape).table()
    assert table.centre.values == pytest.approx(CENTRES, abs=0.05)
    assert table.area.values == pytest.approx(-AREAS, rel=0.02)


def test_the_noise_on_top_of_tall_counts_is_not_taken_for_peaks():
    counts = np.random.default_rng(0).poisson(
        stats.norm.pdf(X[:, None], CENTRES, WIDTHS) @ AREAS * 1e4 + 9
    )
    assert fl.fit_peaks(X, counts).params["centre"] == pytest.approx(CENTRES, abs=0.05)


def test_it_draws_each_peak_and_saves_its_table(tmp_path):
    fit = fl.fit_peaks(X, spectrum())
    assert len(fit.plot().collections) == 2 + 3  # With the data and the band.
    fit.save(tmp_path / "peaks.fitling")
    pd.testing.assert_frame_equal(
        (loaded := fl.load(tmp_path / "peaks.fitling")).table(), fit.table()
    )
    assert loaded.predict(X + 0.1) == pytest.approx(fit.predict(X + 0.1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "No peak stands out"),
        ({"shape": "gauss"}, "gaussian"),
        ({"count": 0}, "count"),
        ({"count": 101}, "up to 100"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(options, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit_peaks(X, np.random.default_rng(0).normal(X), **options)


@pytest.mark.parametrize("count", [[], ["3"]])
def test_the_command(tmp_path, count):
    pd.DataFrame({"nm": X, "y": spectrum()}).to_csv(path := tmp_path / "a.csv", index=False)
    said = CliRunner().invoke(app, ["fit", "--peaks", *count, str(path), "--target", "y", "--json"])
    assert json.loads(said.stdout)["peaks"]["area"] == pytest.approx(AREAS, rel=0.02)


def test_a_dip_that_stands_apart_from_the_peaks_is_found():
    y = spectrum() - 2 * AREAS[2] * stats.norm.pdf(X, CENTRES[2], WIDTHS[2])
    assert fl.fit_peaks(X, y).table().area.values == pytest.approx(AREAS * [1, 1, -1], rel=0.02)


def test_extra_peaks_for_a_wrong_shape_are_pointed_out():
    assert "Another shape" in fl.fit_peaks(X, spectrum("lorentzian")).message
