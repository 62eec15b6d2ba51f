"""EP on a network's latent, with its full covariance. It asks nothing of A or of the weights."""

from ampkit.solvers.latent.network import require_room, work
from ampkit.solvers.latent.search import CHEAP_WORK, run
from ampkit.solvers.latent.starting import start
from ampkit.solvers.latent.state import LatentState

__all__ = ["CHEAP_WORK", "LatentState", "require_room", "run", "start", "work"]
