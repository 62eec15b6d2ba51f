"""The two-phase "artificial" GAMP of Mondelli and Venkataramanan (2021), Appendix B.

It is a device for proofs, since its start uses the signal. Phase 1 is a linear GAMP that converges
to the spectral estimate. Phase 2 switches to the wanted functions, and so inherits the Onsager term
that GAMP needs after a spectral start.
"""

import numpy as np

import ampkit as ak
from ampkit import channels, general, operators, priors

PRIOR, CHANNEL = priors.Gaussian(), channels.Intensity()
HINT = 0.5  # the start's correlation with the signal


def preprocess(m):
    return (m - 1) / (m + 1)


def artificial_gamp(switch):
    """Phase 1 makes iterates up to x^switch, which phase 2 takes as its start."""
    linear, optimal = general.SpectralH(CHANNEL, preprocess), general.OptimalH(CHANNEL)

    def f(x, law):
        return x / law.mean_square**0.5 if law.t < switch else x

    def h(u, y, law):
        return (linear if law.t < switch else optimal)(u, y, law)

    return general.GAMP(PRIOR, CHANNEL, f, h, start=(HINT, (1 - HINT**2) ** 0.5))


def compare(d=2000, delta=3, switch=25, steps=3, seed=0):
    """Squared overlaps of phase 1 with the spectral estimate, and of phase 2 with the true GAMP."""
    rng = np.random.default_rng(seed)
    A = operators.gaussian(delta * d, d, rng=rng)
    x = PRIOR.sample(d, rng)
    x *= d**0.5 / np.linalg.norm(x)
    y = CHANNEL.sample(A @ x, rng)

    x0 = HINT * x + (1 - HINT**2) ** 0.5 * rng.normal(size=d)
    # At finite size the norm drifts. Phase 1 is linear, so the start's scale can make up for that.
    x0 *= (d / delta) ** 0.5 / np.linalg.norm(
        artificial_gamp(switch).run(A, y, switch, x0=x0).x[-1]
    )
    artificial = artificial_gamp(switch).run(A, y, switch + steps, x0=x0).x
    spectral = ak.spectral(A, y, CHANNEL, preprocess=preprocess).x
    true = general.GAMP(PRIOR, CHANNEL, general.identity, preprocess=preprocess).run(A, y, steps).x
    return (
        [ak.overlap(iterate, spectral) for iterate in artificial[: switch + 1]],
        [ak.overlap(*pair) for pair in zip(artificial[switch:], true, strict=True)],
    )


if __name__ == "__main__":
    first, second = compare()
    for t in range(0, len(first), 5):
        print(f"phase 1, t = {t:2}: squared overlap with the spectral estimate {first[t]:.4f}")
    for t, overlap in enumerate(second):
        print(f"phase 2, t = {t:2}: squared overlap with GAMP from a spectral start {overlap:.4f}")
