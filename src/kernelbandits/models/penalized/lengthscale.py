"""Learns the kernel's lengthscale from the marginal likelihood of single columns.

Columns are selected greedily. Each step models the residual as noise plus a Gaussian process in one
unknown column, and averages the likelihood of each lengthscale over that column. With few rows and
many columns the likelihood is therefore nearly flat, and the prior dominates.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray, Matrix
from kernelbandits.kernels import Matern
from kernelbandits.models.penalized.codes import DenseCodes
from kernelbandits.models.penalized.column_block import ColumnBlock
from kernelbandits.models.penalized.design import build_column_blocks, convert_sparse_to_csc
from kernelbandits.models.penalized.given_grid import take_dense_columns
from kernelbandits.models.penalized.unit_grid import UnitGrid, compute_numeric_basis

# The prior is log-normal with a standard deviation of one octave. A shorter median overfits smooth
# functions on few rows, and a longer one misses oscillating ones; see `benchmarks/lengthscale.py`.
PRIOR_MEDIAN = 0.15
_OCTAVES = np.arange(-2, 4)
LENGTHSCALES = tuple((PRIOR_MEDIAN * 2.0**_OCTAVES).tolist())

# The grid of ratios of prior variance to noise variance starts at 2 / n. Ratios above the maximum
# would favor long lengthscales with large amplitudes, which equation (7) penalizes heavily.
_MAX_SIGNAL_RATIO = 8.0
_SIGNAL_RATIO_COUNT = 6

# These limits bound the cost, which is independent of the row count.
_MAX_ROWS = 2500
_MAX_CANDIDATES = 12
_MAX_STEPS = 6
_RANK = 32


def learn_kernel(
    values: Matrix, y: FloatArray, is_categorical: BoolArray, nu: float, *, is_scaled: bool = True
) -> Matern:
    """Matern(nu) with the posterior mean of the log lengthscale.

    The lengthscale refers to the unit interval, or without `is_scaled` to the units of `values`.
    """
    stride = -(-len(y) // _MAX_ROWS)
    values, y = convert_sparse_to_csc(values[::stride]), _standardize_residual(y[::stride])
    kernels = [Matern(nu, lengthscale=lengthscale) for lengthscale in LENGTHSCALES]
    grid = UnitGrid(values, is_categorical, kernels[1])
    numeric_columns = np.flatnonzero(~is_categorical)
    if not len(numeric_columns):
        return Matern(nu, lengthscale=PRIOR_MEDIAN)

    columns = _screen_columns(build_column_blocks(values, grid, True, numeric_columns), y)
    cells = take_dense_columns(values, columns)
    codes = DenseCodes(grid.encode_columns(cells, columns))
    blocks = [ColumnBlock(columns, codes, compute_numeric_basis(k), True) for k in kernels]
    log_likelihoods, selected = _compute_log_likelihoods(blocks, y, len(numeric_columns))

    posterior = softmax(log_likelihoods - _OCTAVES**2 / 2)
    octave = round(2 * posterior @ _OCTAVES) / 2  # few distinct values, so that bases are cached
    span = 1.0 if is_scaled else float(np.median(np.ptp(cells[:, selected or [0]], axis=0))) or 1.0
    return Matern(nu, lengthscale=span * PRIOR_MEDIAN * 2**octave)


def _standardize_residual(residual: FloatArray) -> FloatArray:
    # Shifting first keeps a constant exactly constant, and scaling prevents underflow in `std`.
    scaled = (residual - residual[0]) / (np.ptp(residual) or 1.0)
    return (scaled - scaled.mean()) / (scaled.std() or 1.0)


def _screen_columns(blocks: list[ColumnBlock], y: FloatArray) -> IntArray:
    """The columns with the largest gradient norms, in descending order."""
    gradients = [
        block.codes.compute_histograms(y, block.basis) @ block.basis.table[:, :_RANK]
        for block in blocks
    ]
    norms = np.concatenate([np.linalg.norm(gradient, axis=1) for gradient in gradients])
    order = np.argsort(-norms, kind="stable")
    return np.concatenate([block.columns for block in blocks])[order[:_MAX_CANDIDATES]]


def _compute_log_likelihoods(
    blocks: list[ColumnBlock], residual: FloatArray, column_count: int
) -> tuple[FloatArray, list[int]]:
    """The log likelihood of each block's lengthscale, and the indices of the selected candidates.

    The blocks hold the same candidates. Arrays have the axes (ratio, lengthscale, candidate, rank).
    """
    row_count, codes = len(residual), blocks[0].codes
    rank = min(_RANK, *(block.basis.table.shape[1] for block in blocks))
    tables = np.array([block.basis.table[:, :rank] for block in blocks])
    grams = np.array([block.compute_moments(rank, row_count)[1] for block in blocks])
    variances, rotations = np.linalg.eigh(grams)
    ratios = np.geomspace(2, _MAX_SIGNAL_RATIO * row_count, _SIGNAL_RATIO_COUNT)[:, None, None]
    precisions = 1 + ratios[..., None] * variances
    gains, log_determinants = ratios[..., None] / precisions, np.log(precisions).sum(axis=-1)

    log_likelihoods, selected = np.zeros(len(blocks)), list[int]()
    while residual.any() and len(selected) < min(_MAX_STEPS, blocks[0].term_count):
        histograms = codes.compute_histograms(residual, blocks[0].basis) / row_count
        gradients = ((histograms @ tables)[:, :, None] @ rotations)[:, :, 0]
        noise_variances = 1 - np.sum(gains * gradients**2, axis=-1)
        log_bayes_factors = -((row_count - 1) * np.log(noise_variances) + log_determinants) / 2
        log_bayes_factors -= noise_variances * ratios / row_count  # an Exp(1) prior on the signal
        log_bayes_factors[:, :, selected] = -np.inf
        log_odds = logsumexp(log_bayes_factors, axis=(0, 2)) - np.log(len(ratios) * column_count)
        log_likelihoods += np.logaddexp(log_odds, 0.0)  # the residual may also be pure noise
        if log_odds.max() < 0:
            break
        best = np.unravel_index(log_bayes_factors.argmax(), log_bayes_factors.shape)
        curve = tables[best[1]] @ (rotations[best[1:]] @ (gains * gradients)[best])
        selected.append(int(best[2]))
        residual = _standardize_residual(residual - curve[codes.take_columns(selected[-1:])[0]])
    return log_likelihoods, selected
