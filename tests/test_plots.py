from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ampkit as ak

TABLE = pd.DataFrame({"delta": [0.2] * 3 + [0.6] * 3, "mse": [1, 2, 3, 0.1, 0.3, np.nan]})


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return {text.get_text() for text in ax.get_legend().get_texts()}


def test_error_curve(ax):
    theory = SimpleNamespace(delta=[0.2, 0.6], uninformed=[2, 0.2], minimum=[2, 0.1])
    thresholds = SimpleNamespace(weak=None, spinodal=None, information=0.3, algorithmic=0.4)
    assert ak.plots.error_curve(TABLE, theory, thresholds, label="GAMP", ax=ax) is ax
    markers, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(markers.get_xydata(), [[0.2, 2], [0.6, 0.2]])
    np.testing.assert_allclose([s[:, 1] for s in bars.get_segments()], [[1, 3], [0.1, 0.3]])
    drawn = [line.get_xydata().tolist() for line in ax.lines]
    assert [[0.2, 2], [0.6, 0.2]] in drawn
    assert [[0.2, 2], [0.6, 0.1]] in drawn
    assert [[0.4, 0], [0.4, 1]] in drawn
    assert [[0.6, 1]] in drawn  # the failed trial
    names = {"GAMP", "GAMP: 1 failed", "information threshold", "algorithmic threshold"}
    assert legend(ax) == names
    assert ax.get_yscale() == "log"


def test_series_share_a_colour_with_their_theory(ax):
    for _ in range(2):
        ak.plots.error_curve(TABLE.dropna(), ([0.2, 0.6], [2, 0.2]), ax=ax)
    assert [line.get_color() for line in ax.lines if line.get_linestyle() == "-"] == [
        container[0].get_color() for container in ax.containers
    ]
    assert ax.containers[0][0].get_color() != ax.containers[1][0].get_color()


@pytest.mark.parametrize("y", ["mse", "overlap"])
def test_iterates_from_an_array(y, ax):
    theory = ak.state_evolution(ak.priors.Gaussian(), ak.channels.Gaussian(0.1), 2)
    ak.plots.iterates([[1, 0.5, 0.2], [1, 0.3, 0.2]], theory, y=y, ax=ax)
    np.testing.assert_allclose(ax.containers[0][0].get_xydata(), [[0, 1], [1, 0.4], [2, 0.2]])
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), getattr(theory, y)[:3])


def test_phase_diagram_counts_a_failed_trial_as_no_success(ax):
    def trial(delta, rho, rng):
        if (delta, rho) == (0.9, 0.1):
            raise ValueError
        return {"success": delta > rho}

    grid = {"delta": [0.9, 0.2, 0.5], "rho": [0.1, 0.4]}
    table = ak.sweep(trial, grid, 2, jobs=1, progress=False)
    ak.plots.phase_diagram(table, {"limit": ([0.1, None], [0.1, 0.4])}, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_array(), [[1, 1, 0], [0, 1, 1]])
    assert legend(ax) == {"limit", "2 failed"}


def test_phase_diagram_of_errors_on_new_axes():
    import matplotlib.pyplot as plt

    ax = ak.plots.phase_diagram(TABLE.assign(rho=0.1), value="mse", log=True)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.collections[0].get_array(), [[2, 0.2]])
    plt.close(ax.figure)


@pytest.mark.parametrize("mse", [0.0, np.nan])
def test_nothing_positive_still_draws(mse, ax):
    ak.plots.error_curve(TABLE.assign(mse=mse), ax=ax).figure.draw_without_rendering()
    assert ax.get_yscale() == "linear"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": "error"}, "column 'error', found delta, mse"),
        ({"table": [1, 2]}, "table must be"),
        ({"table": TABLE[:0]}, "at least one row"),
        ({"table": TABLE.assign(mse="big")}, "real numbers"),
        ({"theory": [1, 2, 3]}, "theory must be a pair"),
        ({"thresholds": 0.4}, "thresholds must be"),
        ({"ax": "left"}, "ax must be"),
    ],
)
def test_bad_input(change, message, ax):
    with pytest.raises((TypeError, ValueError), match=message):
        ak.plots.error_curve(**{"table": TABLE, "ax": ax} | change)
