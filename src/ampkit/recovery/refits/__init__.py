"""Where the user left the model open, fit it again in another form if the first fit calls for that.

Each form answers a way in which learning alone goes wrong: gross errors in y, columns in their own
units, and a signal that sits on an offset.
"""

from ampkit import priors
from ampkit.operators import Stack
from ampkit.recovery.call import real_linear
from ampkit.recovery.refits.fit import Fit, Solve
from ampkit.recovery.refits.offset import about_offset
from ampkit.recovery.refits.outliers import with_outliers
from ampkit.recovery.refits.units import in_own_units


def refitted(fit: Fit, solve: Solve, is_prior_open: bool, is_channel_open: bool) -> Fit:
    call = fit.call
    if call.A.place or isinstance(call.A, Stack) or real_linear(call.A):
        is_prior_open = False
    if is_channel_open and isinstance(call.prior, priors.Entrywise | priors.Structured):
        fit = with_outliers(fit, solve)
    if is_prior_open and isinstance(call.init, str):
        scaled = in_own_units(fit, solve)
        fit = about_offset(fit, solve) if scaled is fit else scaled
    return fit
