"""Equation (7) as a scikit-learn regressor."""

from collections.abc import Sequence
from numbers import Real
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kernelbandits._internal.typing import FloatArray
from kernelbandits._internal.validation import require_positive
from kernelbandits.kernels import Kernel
from kernelbandits.models.penalized.basis import validate_kernel
from kernelbandits.models.penalized.curves import Curves
from kernelbandits.models.penalized.design import Grid, convert_sparse_to_csc
from kernelbandits.models.penalized.effects import Effect, Surface, compute_effect, compute_surface
from kernelbandits.models.penalized.fitting import DEFAULT_TOLERANCE, Fit, fit_doubly_penalized
from kernelbandits.models.penalized.given_grid import GivenGrid
from kernelbandits.models.penalized.inputs import (
    encode_features,
    resolve_groups,
    resolve_pairs,
    validate_response,
)
from kernelbandits.models.penalized.lengthscale import learn_kernel
from kernelbandits.models.penalized.unit_grid import UnitGrid
from kernelbandits.storage import check_state, storable
from kernelbandits.tables.alignment import align_rows
from kernelbandits.tables.schema import Schema

_DEFAULT_NU = 2.0  # Sobolev order 2.5, as in the paper's experiments


def _expose_fitted(path: str) -> Any:
    """A read-only attribute that exists only after `fit`."""
    return property(lambda self: attrgetter(path)(self._get_fit()))


@storable("sparse-additive-regressor", version=1)
class SparseAdditiveRegressor(RegressorMixin, BaseEstimator):
    """The doubly penalized estimator: a sum of smooth functions of a few of the columns.

    Minimizes |y - sum_j f_j|_n^2 + rho sum_j |f_j|_RKHS + lam sum_j |f_j|_n. Takes arrays, SciPy
    sparse matrices and data frames, with categories, dates and missing values.

    Args:
        kernel: Any of `kernelbandits.kernels`; None is Matern(nu=2) with a learned lengthscale.
        rho: The roughness penalty, in units of y; None selects it from the data.
        lam: The sparsity penalty, in units of y; None selects it from the data.
        fit_intercept: Center every function and add an unpenalized constant.
        scale: Map each column to the unit interval. Otherwise the kernel is applied to X as given,
            which must then hold only finite numbers.
        tol: The target error of the fitted values, in standard deviations of y.
        groups: Lists of columns, by name or index. Each list is selected or dropped as a whole,
            and lists may overlap.
        interactions: Pairs of columns that each get a joint term, or "auto" to search for them.

    Attributes:
        kernel_: The kernel used.
        rho_, lam_: The penalties used.
        intercept_: The constant.
        interactions_: The root mean square of each selected pair's term, the largest first.
        violation_: The largest change that one more step would make to any function.
        n_iter_: The number of sweeps.

    >>> X = np.random.default_rng(0).uniform(size=(300, 50))
    >>> model = SparseAdditiveRegressor().fit(X, np.sin(6 * X[:, 7]) + X[:, 3] ** 2)
    >>> model.selected_features()[:2], round(model.score(X, np.sin(6 * X[:, 7]) + X[:, 3] ** 2), 3)
    ([7, 3], 1.0)
    """

    # As in scikit-learn, the parameters are stored as given and validated by `fit`.
    kernel: Any
    rho: Any
    lam: Any
    fit_intercept: Any
    scale: Any
    tol: Any
    groups: Any
    interactions: Any
    _fit: Fit | None = None
    _schema: Schema | None = None

    kernel_ = _expose_fitted("model.kernel")
    rho_ = _expose_fitted("rho")
    lam_ = _expose_fitted("lam")
    intercept_ = _expose_fitted("model.intercept")
    violation_ = _expose_fitted("violation")
    n_iter_ = _expose_fitted("sweep_count")

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        rho: float | None = None,
        lam: float | None = None,
        fit_intercept: bool = True,
        scale: bool = True,
        tol: float = DEFAULT_TOLERANCE,
        groups: Sequence[Sequence[Any]] | None = None,
        interactions: Sequence[tuple[Any, Any]] | Literal["auto"] | None = None,
    ) -> None:
        self.kernel = kernel
        self.rho = rho
        self.lam = lam
        self.fit_intercept = fit_intercept
        self.scale = scale
        self.tol = tol
        self.groups = groups
        self.interactions = interactions

    def validate_state(self) -> None:
        if self._fit is not None:
            check_state(
                self._schema is not None and self._fit.model.min_column_count <= self._schema.width,
                "the model uses a column that the schema lacks",
            )

    def prepare_state(self) -> None:
        if self._schema is not None:
            self._schema.set_used_columns(self.selected_features())

    @property
    def n_features_in_(self) -> int:
        return self._get_schema().width

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._get_schema().names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ requires that all column names are strings")
        return np.array(names, dtype=object)

    @property
    def interactions_(self) -> dict[tuple[Any, ...], float]:
        terms, names = self._get_fit().model.interactions, self._get_schema().names
        return {tuple(names[column] for column in term.columns): term.norm for term in terms}

    def fit(self, X: Any, y: Any) -> Self:
        self._validate_settings()
        X, y = align_rows(X=X, y=y)
        y, schema = validate_response(y), Schema()
        values = convert_sparse_to_csc(encode_features(schema, X, learn=True, is_scaled=self.scale))
        if not values.shape[0] == len(y) > 0:
            raise ValueError(
                f"X has {values.shape[0]} rows and y has {len(y)}; they must be equal and positive"
            )
        groups = resolve_groups(self.groups, schema)
        pairs = resolve_pairs(self.interactions, schema)
        kernel = self.kernel or learn_kernel(
            values, y, schema.categorical, _DEFAULT_NU, is_scaled=self.scale
        )
        grid: Grid
        if self.scale:
            grid = UnitGrid(values, schema.categorical, kernel)
        else:
            grid = GivenGrid(values, kernel, self.tol)
        self._fit = fit_doubly_penalized(
            values,
            y,
            grid,
            self.rho,
            self.lam,
            intercept=self.fit_intercept,
            tol=self.tol,
            groups=groups,
            pairs=pairs,
        )
        self._schema = schema
        return self

    def predict(self, X: Any) -> FloatArray:
        model = self._get_fit().model
        is_scaled = isinstance(model.curves, Curves)  # `scale` may have been set since the fit
        values = encode_features(self._get_schema(), X, learn=False, is_scaled=is_scaled)
        return model.predict(values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, with pandas rows paired as in `fit`."""
        return super().score(*align_rows(X=X, y=y, sample_weight=sample_weight))

    def importance(self) -> dict[Any, float]:
        """The root mean square of each selected column's terms, the largest first.

        The mean square of an interaction is divided equally between its two columns.
        """
        names = self._get_schema().names
        norms = self._get_fit().model.compute_column_norms(len(names))
        order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
        return {names[column]: float(norms[column]) for column in order}

    def selected_features(self) -> list[Any]:
        """The selected columns, by name or else by index, the most important first."""
        return list(self.importance())

    def curve(self, column: Any) -> Effect:
        """The function of `column` over its observed range; empty if it has no function."""
        return compute_effect(self._get_fit().model, self._get_schema(), column)

    def compute_surface(self, first: Any, second: Any) -> Surface:
        """The interaction of two columns over their observed ranges; empty if not selected."""
        return compute_surface(self._get_fit().model, self._get_schema(), first, second)

    def _validate_settings(self) -> None:
        for name, penalty in ("rho", self.rho), ("lam", self.lam):
            if not (
                penalty is None or (isinstance(penalty, Real) and 0 <= float(penalty) < np.inf)
            ):
                raise ValueError(f"{name} must be None or a number of at least 0, not {penalty!r}")
        require_positive("tol", self.tol, at_most=1)
        validate_kernel(self.kernel)

    def _get_fit(self) -> Fit:
        check_is_fitted(self)
        assert self._fit is not None
        return self._fit

    def _get_schema(self) -> Schema:
        check_is_fitted(self)
        assert self._schema is not None
        return self._schema

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.scale
        return tags
