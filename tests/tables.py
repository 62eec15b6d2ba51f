"""Ordinary regression tables, as functions that give (X_train, y_train, X_test, y_test)."""

import numpy as np
from matrices import correlated, correlated_and_uneven, iid
from sklearn import datasets
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler


def split(X, y, seed, train):
    order = np.random.default_rng(seed).permutation(len(y))
    return X[order[:train]], y[order[:train]], X[order[train:]], y[order[train:]]


def simulated(build, n, d, nonzeros, explained):
    def draw(seed):
        rng = np.random.default_rng(seed)
        X = build(rng, n + 1000, d)
        z = X @ (rng.permutation(np.arange(d) < nonzeros) * rng.standard_normal(d) / X.std(axis=0))
        return split(
            X,
            10
            + z * explained**0.5 / z.std()
            + (1 - explained) ** 0.5 * rng.standard_normal(len(z)),
            seed,
            n,
        )

    return draw


def factors(rng, n, d):
    return iid(rng, n, 5) @ iid(rng, 5, d) + 0.5 * iid(rng, n, d)


def diabetes(seed, degree=1):
    X, y = datasets.load_diabetes(return_X_y=True)
    return split(PolynomialFeatures(degree).fit_transform(X), y, seed, 300)


def digits(seed):
    X = datasets.load_digits().data
    return split(np.delete(X, 36, axis=1), X[:, 36], seed, 400)


def cancer(seed):
    X = datasets.load_breast_cancer().data
    return split(np.delete(X, 1, axis=1), X[:, 1], seed, 150)


TABLES = {
    "diabetes": diabetes,
    "diabetes, with products": lambda seed: diabetes(seed, 2),
    "a pixel of the digits": digits,
    "a column of the cancer data": cancer,
    "Friedman 1": lambda seed: split(
        *datasets.make_friedman1(1200, 50, noise=1, random_state=seed), seed, 200
    ),
    "60 x 4000, 3 non-zeros": simulated(iid, 60, 4000, 3, 0.9),
    "60 x 4000, 10 non-zeros": simulated(iid, 60, 4000, 10, 0.8),
    "60 x 4000, dense": simulated(iid, 60, 4000, 4000, 0.8),
    "60 x 4000, 5 factors": simulated(factors, 60, 4000, 20, 0.7),
    "60 x 4000, correlated": simulated(correlated, 60, 4000, 5, 0.8),
    "200 x 500, correlated and uneven": simulated(correlated_and_uneven, 200, 500, 25, 0.5),
    "100 x 300, pure noise": simulated(iid, 100, 300, 1, 0),
}


def genotypes(path, trait):
    data = np.load(path)
    return lambda seed: split(data["X"], data["Y"][:, trait], seed, 430)


def rival_scores(X, y, X_test, y_test, **lasso):
    """Held-out R^2 of the cross-validated Lasso and ridge, on standardised features."""
    rivals = [LassoCV(**lasso), RidgeCV(np.geomspace(1e-3, 1e6, 40))]
    return [make_pipeline(StandardScaler(), m).fit(X, y).score(X_test, y_test) for m in rivals]
