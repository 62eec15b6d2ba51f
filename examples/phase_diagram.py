"""Draw where sparse recovery succeeds, under the lines that theory predicts."""

import warnings

import numpy as np

import ampkit as ak
from ampkit import channels, operators, priors

NOISELESS, SIZE = channels.Gaussian(0), 300
warnings.simplefilter("ignore", ak.ConvergenceWarning)  # half the diagram is meant to fail


def trial(delta, rho, rng):
    prior = priors.BernoulliGaussian(rho)
    A, x = operators.gaussian(round(SIZE * delta), SIZE, rng=rng), prior.sample(SIZE, rng)
    fit = ak.recover(A, A @ x, prior, NOISELESS, learn=False, solver="gamp", max_iter=80)
    return {"success": ak.relative_error(fit.x, x) < 0.05}


rhos = np.linspace(0.1, 0.7, 7)
table = ak.sweep(trial, {"delta": np.linspace(0.1, 0.9, 9), "rho": rhos}, trials=2, rng=0, jobs=1)
limits = [ak.thresholds(priors.BernoulliGaussian(rho), NOISELESS) for rho in rhos]
lines = {
    "AMP": ([limit.algorithmic for limit in limits], rhos),
    "best possible": ([limit.information for limit in limits], rhos),
    "Lasso": ([ak.theory.donoho_tanner(rho) for rho in rhos], rhos),
}
ak.plots.phase_diagram(table, lines).figure.savefig("phase_diagram.png")

error = np.mean(table.success != (table.delta > np.interp(table.rho, *lines["AMP"][::-1])))
print(f"Wrote phase_diagram.png. Theory foretold {1 - error:.0%} of the outcomes.")
