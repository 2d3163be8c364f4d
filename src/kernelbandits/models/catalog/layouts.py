"""Which products of features a term's weights multiply, and their prior variances."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.models.catalog.basis import MODE_COUNT
from kernelbandits.models.catalog.dictionary import Dictionary
from kernelbandits.models.catalog.terms import Factor, FactorKind, Term

type Dictionaries = tuple[Dictionary, Dictionary]

_MIN_MATCH_SIZE = 2

# A curve's variance by mode is 1 / (1 + (mode / corner) ** decay).
_LINE, _GENTLE, _WAVY, _ROUGH = (1.0, 60.0), (1.7, 5.0), (4.0, 7.0), (2.0, 2.2)
_SINGLE_SHAPES = [_LINE, _GENTLE, _WAVY, _ROUGH, (8.0, 8.0)]
_PAIR_SHAPES = [
    (_LINE, _LINE),
    (_GENTLE, _GENTLE),
    (_WAVY, _WAVY),
    (_ROUGH, _GENTLE),
    (_GENTLE, _ROUGH),
]
_MAX_SPARSE_SIZE = 24  # of a pair of curves, the smoothest products


class TermLayout(NamedTuple):
    """The products of a term, by the indices of their features within its two factors."""

    context_features: IntArray
    arm_features: IntArray
    # For a sparse term, each shape's share of the variance on each weight. For a dense term, two
    # rows: those shares, and the frequencies with which the products are not zero.
    spectra: FloatArray

    def take_weights(self, indices: IntArray) -> TermLayout:
        if len(self.arm_features) > self.spectra.shape[1]:  # a match
            return self
        return TermLayout._make(array[..., indices] for array in self)


@cache
def _compute_curve_spectrum(corner: float, decay: float) -> FloatArray:
    return 1 / (1 + (np.arange(1, MODE_COUNT + 1) / corner) ** decay)


@cache
def _lay_out_curves(context_rank: int, arm_rank: int) -> TermLayout:
    if min(context_rank, arm_rank) > 1:
        shapes = _PAIR_SHAPES
    else:
        shapes = [(shape, shape) for shape in _SINGLE_SHAPES]
    spectra = np.array(
        [
            np.outer(
                _compute_curve_spectrum(*first)[:context_rank],
                _compute_curve_spectrum(*second)[:arm_rank],
            ).ravel()
            for first, second in shapes
        ]
    )
    spectra /= spectra.sum(axis=1, keepdims=True)
    spectra[spectra < 1e-12] = 0.0
    order = np.argsort(-spectra.sum(axis=0), kind="stable")[:_MAX_SPARSE_SIZE]
    return TermLayout(*np.divmod(order, arm_rank), spectra[:, order])


def lay_out_term(term: Term, dictionaries: Dictionaries, max_size: int = 1) -> TermLayout | None:
    """None if the rows do not support the term. A dense one has `max_size` weights at most."""
    first, second = map(Dictionary.get_block, dictionaries, term.factors, strict=False)
    context_rank, arm_rank = len(first.variances), len(second.variances)
    if not context_rank or not arm_rank:
        return None
    if term.is_match:
        return _lay_out_match(term, dictionaries)
    if term.is_sparse:
        return _lay_out_curves(context_rank, arm_rank)
    shares = np.outer(first.variances, second.variances).ravel()
    frequencies = np.outer(first.frequencies, second.frequencies).ravel()
    priorities, size = -shares * frequencies, min(max_size, len(shares))
    order = np.argpartition(priorities, size - 1)[:size]
    order = order[np.argsort(priorities[order], kind="stable")]
    return TermLayout(*np.divmod(order, arm_rank), np.array([shares[order], frequencies[order]]))


def _lay_out_match(term: Term, dictionaries: Dictionaries) -> TermLayout | None:
    contexts, arms = dictionaries
    if term.context.kind == FactorKind.LEVELS:
        levels = contexts.get_levels(term.context.column), arms.get_levels(term.arm.column)
        context_features, arm_features = np.equal.outer(*levels).nonzero()
        share = 0.25
    else:
        ranks = [len(side.get_block(term.context).variances) for side in dictionaries]
        context_features = arm_features = np.arange(ranks[0] * (ranks[0] == ranks[1]))
        share = 1 / ranks[0]
    if len(arm_features) < _MIN_MATCH_SIZE:
        return None
    return TermLayout(context_features, arm_features, np.array([[share], [1.0]]))


class Products(NamedTuple):
    """Products of the features of two bases. A weight multiplies the sum of its products."""

    context_features: IntArray
    arm_features: IntArray
    weight_indices: IntArray


class FeatureIndex:
    """Where each factor's features start, in a basis of all the factors of `terms`."""

    def __init__(self, terms: Iterable[Term], dictionaries: Dictionaries) -> None:
        self.starts: tuple[dict[Factor, int], dict[Factor, int]] = {}, {}
        sizes = [0, 0]
        for term in terms:
            for side, factor in enumerate(term.factors):
                if factor not in self.starts[side]:
                    self.starts[side][factor] = sizes[side]
                    sizes[side] += len(dictionaries[side].get_block(factor).variances)

    def locate_features(self, term: Term, layout: TermLayout) -> tuple[IntArray, IntArray]:
        return (
            self.starts[0][term.context] + layout.context_features,
            self.starts[1][term.arm] + layout.arm_features,
        )

    def list_products(self, layouts: dict[Term, TermLayout]) -> Products:
        contexts, arms = zip(
            *map(self.locate_features, layouts, layouts.values(), strict=False), strict=True
        )
        is_new_weight = np.concatenate(
            [np.arange(len(each.arm_features)) < each.spectra.shape[1] for each in layouts.values()]
        )
        return Products(np.concatenate(contexts), np.concatenate(arms), is_new_weight.cumsum() - 1)
