"""Print the rational approximations that src/ampkit/compute/special.py holds."""

import mpmath as mp

mp.mp.dps = 80


def gaussian_tail(a):
    """K(a) (a + 1), where pdf(a)/cdf(-a) = a + 1/(a + K(a))."""
    return (1 / (mp.npdf(a) / mp.ncdf(-a) - a) - a) * (a + 1)


def bessel_gap(u):
    """D(u), where I1(u)/I0(u) = u/(u + D(u))."""
    return u * mp.besseli(0, u) / mp.besseli(1, u) - u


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


if __name__ == "__main__":
    for name, function, degree in [
        ("_TAIL_SINGLE", gaussian_tail, 5),
        ("_TAIL_DOUBLE", gaussian_tail, 10),
        ("_BESSEL_SINGLE", bessel_gap, 7),
        ("_BESSEL_DOUBLE", bessel_gap, 16),
    ]:
        top, bottom, error = fit(function, degree)
        print(f"{name} = ({top}, {bottom})  # relative error {error:.0e}")
