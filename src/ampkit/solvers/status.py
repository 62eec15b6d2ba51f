"""How a run ended, and what to do about it."""

from enum import StrEnum


class ConvergenceWarning(UserWarning):
    """The estimate is the best that was found, but the solver does not vouch for it."""


class Status(StrEnum):
    """How a run ended. Each member equals its name in lower case, as a string."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    DIVERGED = "diverged"
    UNSUITABLE_MATRIX = "unsuitable_matrix"
    MODEL_MISMATCH = "model_mismatch"
    AMBIGUOUS = "ambiguous"
    BELOW_THRESHOLD = "below_threshold"
    MULTIMODAL = "multimodal"


# After these, the variances rest on assumptions that failed.
UNFOUNDED = [Status.DIVERGED, Status.UNSUITABLE_MATRIX, Status.AMBIGUOUS]

ADVICE = {
    Status.MAX_ITER: (
        "the iteration had not settled after max_iter steps. It is slow or restless near the "
        "least number of measurements that suffices: raise max_iter, or add measurements"
    ),
    Status.DIVERGED: (
        "the iteration diverged. The problem may be too small, or the model far from the data: "
        "leave damping='auto' and learn=True, or try damping=0.7"
    ),
    Status.UNSUITABLE_MATRIX: (
        "the matrix breaks this solver's assumptions. GAMP needs independent zero-mean entries, "
        "VAMP needs columns that are not near copies, and phase retrieval needs a matrix that is "
        "not sparse. Try solver='auto' or 'ep', or merge such columns"
    ),
    Status.MODEL_MISMATCH: (
        "the residuals are not those that the model predicts. The prior or the noise level is "
        "likely wrong: check them, or pass learn=True"
    ),
    Status.AMBIGUOUS: (
        "other signals have the same magnitudes. A real matrix cannot tell x from its conjugate, "
        "and equal or constant masks add nothing: use a real prior, or different random masks"
    ),
    Status.MULTIMODAL: (
        "runs or chains from different starts ended apart, so a better signal may exist. Add "
        "measurements, state the noise level, or pass a guess as init"
    ),
    Status.BELOW_THRESHOLD: (
        "the spectral method found no trace of the signal: the problem is below its weak-recovery "
        "threshold. Add measurements, check the channel, or pass a guess as init"
    ),
}
