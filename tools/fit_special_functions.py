"""Print the approximations that compute/special.py and channels/logistic.py hold."""

import mpmath as mp
import numpy as np
from scipy import optimize, special

mp.mp.dps = 80


def gaussian_tail(a):
    """K(a) (a + 1), where pdf(a)/cdf(-a) = a + 1/(a + K(a))."""
    return (1 / (mp.npdf(a) / mp.ncdf(-a) - a) - a) * (a + 1)


def bessel_gap(u):
    """D(u), where I1(u)/I0(u) = u/(u + D(u))."""
    return u * mp.besseli(0, u) / mp.besseli(1, u) - u


def bessel_height(u):
    """(u + 1) (I0(u) exp(-u))^2."""
    return (u + 1) * (mp.besseli(0, u) * mp.exp(-u)) ** 2


def fit(function, degree, points=160):
    """Reweighted linear least squares on Chebyshev nodes, mapped to the half-line."""
    nodes = [4 * mp.tan(mp.pi * (k + 0.5) / (2 * points)) ** 2 for k in range(points)]
    values = [function(x) for x in nodes]
    weights = [1 / (f * (4 + x) ** degree) for x, f in zip(nodes, values, strict=True)]
    for _ in range(6):
        rows = mp.matrix(
            [
                [w * x**k for k in range(degree + 1)]
                + [-w * f * x**k for k in range(1, degree + 1)]
                for x, f, w in zip(nodes, values, weights, strict=True)
            ]
        )
        target = mp.matrix([w * f for f, w in zip(values, weights, strict=True)])
        solution = list(mp.lu_solve(rows.T * rows, rows.T * target))
        top, bottom = solution[: degree + 1][::-1], [1, *solution[degree + 1 :]][::-1]
        weights = [1 / (f * mp.polyval(bottom, x)) for x, f in zip(nodes, values, strict=True)]
    error = max(abs(mp.polyval(top, x) * w - 1) for x, w in zip(nodes, weights, strict=True))
    return tuple(map(float, top)), tuple(map(float, bottom)), float(error)


def logistic_mixture(count=6):
    """Weights and variances of Gaussians whose mixture has nearly the logistic distribution."""
    t = -np.linspace(0, 30, 601)

    def errors(logs):
        weights, variances = special.softmax(logs[:count]), np.exp(logs[count:])
        fitted = special.ndtr(t[:, None] / np.sqrt(variances)) @ weights
        return (fitted - special.expit(t)) * np.exp(-0.45 * t)  # the tail counts nearly in full

    start = np.concatenate([-np.abs(np.arange(count) - 1.0), np.log(np.geomspace(0.8, 16, count))])
    found = optimize.least_squares(errors, start, xtol=1e-15, ftol=1e-15, gtol=None, max_nfev=5000)
    weights, variances = special.softmax(found.x[:count]), np.exp(found.x[count:])
    return tuple(weights.tolist()), tuple(variances.tolist()), abs(found.fun).max()


if __name__ == "__main__":
    for name, function, degree in [
        ("_TAIL_SINGLE", gaussian_tail, 5),
        ("_TAIL_DOUBLE", gaussian_tail, 10),
        ("_BESSEL_SINGLE", bessel_gap, 7),
        ("_BESSEL_DOUBLE", bessel_gap, 16),
        ("_BESSEL_HEIGHT", bessel_height, 6),
    ]:
        top, bottom, error = fit(function, degree)
        print(f"{name} = ({top}, {bottom})  # relative error {error:.0e}")
    weights, variances, error = logistic_mixture(7)
    print(f"_WEIGHTS = {weights}  # error {error:.0e}\n_VARIANCES = {variances}")
