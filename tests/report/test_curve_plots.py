"""What the pictures of a curve hold."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import fitling as fl
from fitling.report.text import rounded


def drawn(fit, kind=None):
    return fit.plot(kind, Figure().add_subplot()).figure.axes


def test_a_zero_dose_stays_on_a_logarithmic_axis_over_its_residual():
    doses = np.array([0, 0.01, 0.1, 1, 10, 100])
    y = 5 / (1 + doses) + np.sin(np.arange(6)) / 9 + 1
    fit = fl.fit("a / (1 + x / h) + c", doses, y, sigma=0.1)

    above, below = drawn(fit)

    assert above.get_xscale() == below.get_xscale() == "symlog" and above.get_xlim()[0] < 0
    bars, points = below.collections
    np.testing.assert_allclose(points.get_offsets(), np.c_[doses, y - fit.predict(doses)])
    np.testing.assert_allclose([np.ptp(bar[:, 1]) for bar in bars.get_segments()], 0.2)


@pytest.mark.parametrize(
    ("count", "label"), [(20_000, "data"), (150_000, "data (30,000 of 150,000)")]
)
def test_no_point_is_left_out_unsaid(count, label):
    x = np.linspace(0, 1, count)

    points = drawn(fl.fit("a * x", x, x + np.sin(1e4 * x**2)))[0].collections[0]

    assert points.get_label() == label and len(points.get_offsets()) == min(count, 30_000)


def test_complex_data_and_images():
    w = np.geomspace(1, 1e4, 30)
    z = 2 + 9 / (1 + 0.01j * w)
    across, down = np.meshgrid(np.arange(6.0), np.arange(5.0))
    picture = 2 * across + down + np.sin(across * down)

    circuit = fl.fit("r + s / (1 + 1j * x * tau)", w, z)
    plane = fl.fit(lambda xy, a, b: a * xy[0] + b * xy[1], (across, down), picture)

    (nyquist,), (_, phase) = drawn(circuit, "nyquist"), drawn(circuit, "bode")
    np.testing.assert_allclose(nyquist.collections[0].get_offsets(), np.c_[z.real, -z.imag])
    np.testing.assert_allclose(phase.collections[0].get_offsets()[:, 1], np.angle(z, deg=True))
    data, model, residual = (ax.collections[0].get_array() for ax in drawn(plane)[:3])
    np.testing.assert_allclose([data, model + residual], [picture, picture], atol=1e-12)


def test_a_lines_profile_is_what_its_error_implies():
    x = np.arange(9.0)

    profile, linear, _ = drawn(fl.fit("a * x + b", x, x + np.sin(x)), "profile")[0].lines

    np.testing.assert_allclose(profile.get_ydata(), linear.get_ydata(), atol=1e-5)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (212.683, 6.947, "212.7"),
        (0.5, 0.0996, "0.50"),
        (-0.001, 0.3, "0.00"),
        (123456, 2345, "123500"),
        (6.62607e-34, 1.7e-37, "6.6261e-34"),
        (2.0, 0, "2"),
    ],
)
def test_a_value_ends_at_its_errors_second_digit(value, error, text):
    assert rounded(value, error) == text
