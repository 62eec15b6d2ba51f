"""The solver that a method, a prior and an operator make together."""

import math

from ampkit.compute.linalg.matrix import MOST_LANES
from ampkit.compute.tree import evolve
from ampkit.operators import Operator
from ampkit.operators.convert import sparse_if_possible
from ampkit.priors import Structured
from ampkit.priors.image import ImagePrior, Task
from ampkit.priors.rows import RowPrior
from ampkit.recovery.problem import Prepared
from ampkit.solvers.denoising.covariates import CovariatesFactor
from ampkit.solvers.denoising.entrywise import EntrywiseFactor
from ampkit.solvers.denoising.images import ImageFactor
from ampkit.solvers.denoising.layers import LayersFactor
from ampkit.solvers.denoising.rows.matrix import MatrixRowsFactor
from ampkit.solvers.denoising.rows.rotated import RotatedRowsFactor
from ampkit.solvers.denoising.structured import StructuredFactor
from ampkit.solvers.denoising.subbands import SubbandImageFactor
from ampkit.solvers.interface import Solver
from ampkit.solvers.joint import JointMessagePassing
from ampkit.solvers.latent.network import require_room as require_room_for_latent
from ampkit.solvers.latent.solver import LatentEp
from ampkit.solvers.learning.prior import Fitting
from ampkit.solvers.measurement.aliasing import Aliasing
from ampkit.solvers.measurement.columns import MatrixGampFactor, RotatedFactor
from ampkit.solvers.measurement.ep import Ep
from ampkit.solvers.measurement.factor import MeasurementFactor, Method
from ampkit.solvers.measurement.gamp import ColumnOrderFactor, Gamp
from ampkit.solvers.measurement.subbands import SubbandFactor
from ampkit.solvers.measurement.vamp import DiagonalVamp, Vamp
from ampkit.solvers.measurement.white import WhiteNoiseFactor
from ampkit.solvers.on_device import DeviceMessagePassing
from ampkit.solvers.policy import Learned
from ampkit.solvers.sweep import MessagePassing

_PHASELESS_BLOCKS = 4


def _method(name: str, A: Operator) -> Method:
    if name == "vamp":
        return DiagonalVamp() if A.has_orthogonal_columns else Vamp()
    return Gamp() if name == "gamp" else Ep()


def _blocks(prepared: Prepared, method: Method, is_adaptive: bool) -> tuple[Operator, ...]:
    A, problem = prepared.operator, prepared.problem
    if method.solves_least_squares or not is_adaptive:
        return (A,)
    if problem.channel.is_symmetric:  # it oscillates unless it is damped or, better, split
        return tuple(A.blocks(_PHASELESS_BLOCKS))
    # A pass by columns is a kernel's. For BLAS, blocks of rows are better in any order.
    by_blas = prepared.is_joint or problem.batch > MOST_LANES
    if problem.prior.parts[1] or (A.by_columns and not by_blas):
        return (A,)  # and every block would cross the layers again
    return tuple(A.blocks(1))


def _measuring(
    prepared: Prepared, name: str, is_adaptive: bool
) -> tuple[Operator, tuple[Operator, ...], Method, Learned, bool]:
    """The fields of every measurement factor."""
    A = prepared.operator
    method = _method(name, A)
    return A, _blocks(prepared, method, is_adaptive), method, prepared.learned, is_adaptive


def _plain_factor(prepared: Prepared, method: Method) -> EntrywiseFactor:
    """For the prior that the problem holds, on the entries that it describes."""
    A, problem, shape = prepared.operator, prepared.problem, prepared.call.shape
    traits = (
        method.solves_least_squares,
        method.price_per_entry,
        bool(prepared.call.prior.per_entry),
    )
    fitting = Fitting(prepared.learned, A.gain, A.shape[0], *traits)
    if problem.prior.parts[1]:
        return LayersFactor(shape, fitting, A.input_shape)
    own = (A.shape[1] - problem.covariates,) if problem.covariates else A.input_shape
    if isinstance(problem.prior, Structured):
        return StructuredFactor(own, fitting, (math.prod(shape[:-1]), shape[-1]))
    return EntrywiseFactor(own, fitting)


def plain(prepared: Prepared, name: str, is_adaptive: bool) -> MessagePassing:
    """For a prior of one layer, or a network of random weights."""
    measurement = MeasurementFactor(*(fields := _measuring(prepared, name, is_adaptive)))
    prior = _plain_factor(prepared, measurement.method)
    if count := prepared.problem.covariates:
        return MessagePassing(CovariatesFactor(prior, count), measurement)
    by_columns = name == "gamp" and all(block.by_columns for block in measurement.blocks)
    if by_columns and type(prior) is EntrywiseFactor:
        measurement = ColumnOrderFactor(*fields)
    return (DeviceMessagePassing if prepared.operator.place else MessagePassing)(prior, measurement)


def on_latent(prepared: Prepared, is_adaptive: bool) -> Solver:
    require_room_for_latent(prepared.operator, prepared.problem.prior.parts[1])
    # A sparse matrix knows the variance that each pixel sends to its row.
    return LatentEp(sparse_if_possible(prepared.operator), prepared.learned, is_adaptive)


def on_rows(prepared: Prepared, rows: RowPrior, name: str, is_adaptive: bool) -> Solver:
    unit, fields = prepared.problem.unit, _measuring(prepared, name, is_adaptive)
    rows = evolve(rows, covariance=rows.matrix(len(unit)) / unit.max() ** 2)
    apart = _plain_factor(prepared, _method(name, prepared.operator))
    if name == "gamp":
        prior = MatrixRowsFactor(apart, rows, prepared.operator)
        return JointMessagePassing(prior, MatrixGampFactor(*fields))
    return JointMessagePassing(RotatedRowsFactor(apart, rows), RotatedFactor(*fields))


def on_image(
    prepared: Prepared,
    image: ImagePrior,
    kind: Aliasing,
    by_band: bool,
    name: str,
    is_adaptive: bool,
) -> Solver:
    by_band = by_band and name == "vamp"
    task = Task(image.basis(by_band), "prior.weights" in prepared.learned, kind is Aliasing.SPIKY)
    fields = _measuring(prepared, name, is_adaptive and not by_band)
    prior = (_plain_factor(prepared, _method(name, prepared.operator)), image, task)
    if by_band:
        measurement = SubbandFactor(*fields, task.basis, image.is_complex)
        return MessagePassing(SubbandImageFactor(*prior), measurement)
    white = WhiteNoiseFactor(*fields, image.shape, kind is Aliasing.WHITE)
    return MessagePassing(ImageFactor(*prior), white)
