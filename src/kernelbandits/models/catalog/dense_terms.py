"""Which dense terms a refit considers, and with how many weights."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from kernelbandits._internal.typing import Float32Array
from kernelbandits.models.catalog.dictionary import MAX_LEVEL_COUNT
from kernelbandits.models.catalog.layouts import Dictionaries, TermLayout
from kernelbandits.models.catalog.screening import compute_log_bayes_factors
from kernelbandits.models.catalog.selection import compute_dense_variances
from kernelbandits.models.catalog.terms import (
    CONSTANT,
    JOINT,
    KERNEL,
    LATENT,
    LINEAR,
    LINES,
    RESERVED_COLUMN,
    RESERVED_LEVELS,
    SLOPE,
    Factor,
    FactorKind,
    Term,
    TermPosterior,
)
from kernelbandits.tables.quantizer import NODE_COUNT

POSITIONS = Term(RESERVED_LEVELS, CONSTANT)
CONTEXT_LINES = Term(LINEAR, CONSTANT)
ARM_KERNEL = Term(CONSTANT, KERNEL)
BILINEAR = Term(LINEAR, LINEAR)
DEFAULT_TERMS = POSITIONS, CONTEXT_LINES, ARM_KERNEL, BILINEAR
"""These enter without evidence; see `apply_min_amplitudes`."""

# The most weights of each term. The time of a round grows with the square of their total.
MAX_SIZES = {
    POSITIONS: MAX_LEVEL_COUNT,
    CONTEXT_LINES: 64,
    Term(CONSTANT, LINEAR): 64,
    Term(KERNEL, CONSTANT): 32,
    ARM_KERNEL: 32,
    Term(JOINT, CONSTANT): 32,
    Term(CONSTANT, JOINT): 32,
    Term(LINEAR, SLOPE): 64,
    Term(JOINT, SLOPE): 32,
    BILINEAR: 256,
    Term(LATENT, LATENT): 16,
    Term(LATENT, LINEAR): 128,  # these two correct the low-rank directions between refits
    Term(LINEAR, LATENT): 128,
    Term(KERNEL, KERNEL): 96,
    Term(JOINT, JOINT): 64,
    Term(LINES, LINES, is_match=True): 1,
}
_OWN_CURVES_SIZE = 128
_MAX_CATEGORY_COUNT = 8  # of each side, that get dense terms of their own
_PROPOSAL_AMPLITUDES = 3.0 ** np.arange(-6, 1)
# A weight or a term with a lower ratio of signal to noise costs more time than it saves regret.
_MIN_WEIGHT_SIGNAL = 0.3
_MIN_TERM_SIGNAL = 0.5
# Minimum amplitudes, times the rows' total precision. Higher ones fit more noise.
_ARM_SIGNAL = 40.0
_CONTEXT_SIGNAL = 100.0
_BILINEAR_SIGNAL = 2.0  # per root of the number of weights


def list_dense_terms(dictionaries: Dictionaries) -> Iterator[tuple[Term, int]]:
    """Each term with its maximum number of weights."""
    yield from MAX_SIZES.items()
    if len(dictionaries[1].get_levels(RESERVED_COLUMN, NODE_COUNT)) <= MAX_LEVEL_COUNT:
        # If it covered only some arms, their variance would draw all exploration to them.
        yield Term(KERNEL, RESERVED_LEVELS), _OWN_CURVES_SIZE
    contexts, arms = (
        [
            Factor(FactorKind.LEVELS, column)
            for column in np.flatnonzero(side.categorical)[1 : 1 + _MAX_CATEGORY_COUNT].tolist()
        ]
        for side in dictionaries
    )
    yield from ((Term(CONSTANT, arm), MAX_LEVEL_COUNT) for arm in arms)
    for context in contexts:
        yield Term(context, CONSTANT), MAX_LEVEL_COUNT
        yield from ((Term(context, arm, is_match=True), 1) for arm in arms)


def screen_dense_term(
    layout: TermLayout, scores: Float32Array, information: Float32Array
) -> tuple[float, TermPosterior]:
    """The log Bayes factor and the best amplitude, from the statistics of the term's products."""
    if len(scores) > layout.spectra.shape[1]:  # a match
        scores, information = scores.sum(keepdims=True), information.sum(keepdims=True)
    options = _PROPOSAL_AMPLITUDES[:, None] * layout.spectra[0]
    gains = compute_log_bayes_factors(scores, information, options).sum(axis=1)
    best = gains.argmax()
    return float(gains[best]), TermPosterior(options[best], 0.0, float(_PROPOSAL_AMPLITUDES[best]))


def apply_min_amplitudes(
    terms: dict[Term, TermPosterior],
    layouts: Mapping[Term, TermLayout],
    total_precision: float,
    total_weight: float,
) -> None:
    """Raise each default term in `terms` to an amplitude that the rows cannot yet rule out."""

    def raise_amplitude(term: Term, signal: float, max_amplitude: float) -> None:
        amplitude = min(signal / total_precision, max_amplitude)
        if term in layouts and (term not in terms or terms[term].amplitude < amplitude):
            terms[term] = TermPosterior(np.zeros(0), 0.0, amplitude)

    raise_amplitude(ARM_KERNEL, _ARM_SIGNAL, 0.3)
    raise_amplitude(POSITIONS, _ARM_SIGNAL, 0.3)
    if layout := layouts.get(BILINEAR):
        size, is_nearly_complete = len(layout.arm_features), layout.spectra[0].sum() > 0.9
        if is_nearly_complete and total_weight < size:
            raise_amplitude(BILINEAR, _BILINEAR_SIGNAL * math.sqrt(size), 0.5)
    # An interaction would otherwise take the context's main effect, if few arms are pulled.
    if any(CONSTANT not in term.factors for term in terms):
        raise_amplitude(CONTEXT_LINES, _CONTEXT_SIGNAL, 0.6)


def count_informative_weights(
    layout: TermLayout, posterior: TermPosterior, total_precision: float
) -> int:
    """How many leading weights the rows could move noticeably. The rest only cost time."""
    variances = compute_dense_variances(layout, posterior.amplitude, posterior.exponent)
    signals = variances * layout.spectra[1] * total_precision
    if signals @ signals < _MIN_TERM_SIGNAL:
        return 0
    # Many weak weights of one size add up, as in a product of two embeddings.
    return int(np.count_nonzero(signals > min(_MIN_WEIGHT_SIGNAL, 0.4 * signals.mean())))
