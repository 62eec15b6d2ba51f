"""EP on a network's latent, with its full covariance. It asks nothing of A or of the weights."""

from ampkit.solvers.latent.iteration import LatentState, start
from ampkit.solvers.latent.network import require_room, work
from ampkit.solvers.latent.search import CHEAP_WORK, run

__all__ = ["CHEAP_WORK", "LatentState", "require_room", "run", "start", "work"]
