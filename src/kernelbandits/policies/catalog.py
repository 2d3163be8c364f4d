"""Arms as the catalogue model sees them: a key, then encoded features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b
from types import NoneType
from typing import Annotated, Any, Self

import numpy as np

from kernelbandits._internal.typing import BoolArray, FloatArray, IntArray
from kernelbandits._internal.validation import prefix_errors
from kernelbandits.models.catalog.arm_table import ArmTable
from kernelbandits.parameters import Real
from kernelbandits.policies.arm_features import densify, encode_features, list_keys, pair_with_names
from kernelbandits.policies.arms import Arm, Arms, as_list, validate_name
from kernelbandits.storage import Shape, check_state, storable
from kernelbandits.tables.names import format_names
from kernelbandits.tables.schema import Schema
from kernelbandits.tables.sources import is_instance_of

MAX_CATALOG_SIZE = 1_000_000
MAX_TRANSIENT_ARM_COUNT = 10_000  # of the arms that `learn` adds; the older half is then dropped
DECLARED = -1  # in place of the last round of an arm that is never dropped


@lru_cache(maxsize=2**14)
def hash_name(name: Arm) -> float:
    """A 48-bit key, which a float holds exactly. Equal numbers have equal keys."""
    text = repr(name if isinstance(name, str) or name % 1 else int(name))
    return float(int.from_bytes(blake2b(text.encode(), digest_size=6).digest()))


class EncodedArms(Arms):
    """Arms with one row of `table` each, such as the candidates of a request."""

    max_count = MAX_CATALOG_SIZE

    def __init__(self, names: Sequence[Arm], values: FloatArray) -> None:
        super().__init__(names)
        self.table = ArmTable(values)


@dataclass(frozen=True, kw_only=True)
class CatalogState:
    names: Annotated[list[Arm], Shape("arm_count")]
    schema: Schema
    features: Annotated[FloatArray, Shape("arm_count", None)]
    last_rounds: Annotated[IntArray, Shape("arm_count")]
    accepts_new_names: bool

    def validate_state(self) -> None:
        check_state(self.features.shape[1] == self.schema.width, "the number of arm columns")
        check_state(len(set(self.names)) == len(self.names), "an arm is listed twice")


@storable("catalog", version=1, state=CatalogState)
class Catalog(EncodedArms):
    """The declared arms, and the most recent of those that only `learn` has named.

    The model keeps what it learnt about an arm by key, whether or not the arm is listed here.
    """

    arm_range: Real | None = None
    schema: Schema

    def __init__(self, arms: Any, features: Any = None, schema: Schema | None = None) -> None:
        names = [] if arms is None else list(EncodedArms(arms, np.zeros(0)).names)
        self.schema, self.accepts_new_names = schema or Schema(), arms is None
        self._set_rows([], np.zeros((0, 1)), np.zeros(0, np.int64))
        rows = [{}] * len(names) if features is None else pair_with_names(features, names)
        with prefix_errors("arm_features"):
            self.schema, values = self.learn_features(names, rows)
        self._set_rows(names, values, np.full(len(names), DECLARED))

    def to_state(self) -> Any:
        return CatalogState(
            names=self._names,
            schema=self.schema,
            features=self.table.values[:, 1:].copy(),
            last_rounds=self._last_rounds[: len(self._names)],
            accepts_new_names=self.accepts_new_names,
        )

    def restore_state(self, state: Any) -> None:
        self.schema, self.accepts_new_names = state.schema, state.accepts_new_names
        values = np.column_stack([[*map(hash_name, state.names)], state.features])
        self._set_rows(state.names, np.ascontiguousarray(values), state.last_rounds)

    __getstate__, __setstate__ = to_state, restore_state

    def _set_rows(self, names: list[Arm], values: FloatArray, last_rounds: IntArray) -> None:
        self._names, self._values, self._last_rounds = names, values, last_rounds
        self.indices = {name: index for index, name in enumerate(names)}
        self._transient_count = int(np.count_nonzero(last_rounds != DECLARED))
        self._invalidate_views()

    def _invalidate_views(self) -> None:
        self.table = ArmTable(self._values[: len(self._names)])
        vars(self).pop("names", None)
        vars(self).pop("all_arms_mask", None)

    @cached_property
    def names(self) -> tuple[Arm, ...]:  # type: ignore[override]
        return tuple(self._names)

    @cached_property
    def all_arms_mask(self) -> BoolArray:  # type: ignore[override]
        if not self._names:
            raise ValueError("the policy has no arms yet; pass candidates=")
        return np.ones(len(self._names), bool)

    @property
    def declared_count(self) -> int:
        return len(self._names) - self._transient_count

    def copy_declared_arms(self) -> Self:
        result = object.__new__(type(self))
        result.schema, result.accepts_new_names = self.schema.copy(), self.accepts_new_names
        result._take_rows(self, self._last_rounds[: len(self._names)] == DECLARED)
        return result

    def _take_rows(self, source: Catalog, mask: BoolArray) -> None:
        rows = np.flatnonzero(mask)
        names = [source._names[row] for row in rows.tolist()]
        self._set_rows(names, source._values[rows], source._last_rounds[rows])

    # Encoding. These methods change nothing.

    def encode_candidates(self, candidates: Any) -> EncodedArms:
        """`candidates` maps names to features, lists names, or is a frame indexed by name."""
        if candidates is None:
            return self
        features: Any = None
        if isinstance(candidates, Mapping):
            features = list(candidates.values())
        elif is_instance_of(candidates, "pandas", "DataFrame"):
            candidates, features = candidates.index, candidates
        if not (names := as_list(candidates, "candidates")):
            raise ValueError("candidates is empty; a decision needs at least one")
        with prefix_errors("candidates"):
            arms = EncodedArms(self.normalize_names(names), np.zeros(0))
            arms.table = ArmTable(self.encode_arms(arms.names, features))
        return arms

    def normalize_names(self, names: list[Any]) -> list[Arm]:
        return names if {*map(type, names)} <= {str, int} else [*map(validate_name, names)]

    def encode_arms(self, names: Sequence[Arm], features: Any = None) -> FloatArray:
        """`features` is a table or a list of rows. A row of None means the arm's stored one."""
        if features is not None and not self.schema.fixed:
            return self.learn_features(names, features)[1][:, :1].copy()  # only validates
        return self._encode(names, features, self.schema, learn=False)

    def learn_features(self, names: Sequence[Arm], features: Any) -> tuple[Schema, FloatArray]:
        """A copy of the schema that has learnt `features`, with any new columns, and the values."""
        if features is None:
            return self.schema, self.encode_arms(names)
        schema = self.schema.copy()
        keys = list_keys(features) if schema.fixed and isinstance(features, list) else []
        if new_names := sorted({*keys} - {*schema.names}, key=keys.index):
            schema.add_columns(new_names)
        return schema, self._encode(names, features, schema, learn=True)

    def has_columns(self, features: Any) -> bool:
        """Whether learning this row of features would add no column."""
        return self.schema.fixed and not (
            isinstance(features, Mapping) and features.keys() - self.schema.names
        )

    def _encode(
        self, names: Sequence[Arm], features: Any, schema: Schema, learn: bool
    ) -> FloatArray:
        if features is None:
            return self._look_up(names)
        if isinstance(features, list) and NoneType in map(type, features):
            _require_row_count(len(features), len(names))
            given = [index for index, row in enumerate(features) if row is not None]
            given_names, given_rows = [names[i] for i in given], [features[i] for i in given]
            rows = self._encode(given_names, given_rows, schema, learn)
            values = np.full((len(names), rows.shape[1]), np.nan)
            values[given], others = rows, np.delete(np.arange(len(names)), given).tolist()
            values[others, : self._values.shape[1]] = self._look_up([names[i] for i in others])
            return values
        encoded = densify(encode_features(features, schema, learn), "arms")
        _require_row_count(len(encoded), len(names))
        values = np.empty((len(names), 1 + encoded.shape[1]))
        values[:, 0], values[:, 1:] = [*map(hash_name, names)], encoded
        return values

    def _look_up(self, names: Sequence[Arm]) -> FloatArray:
        if self.accepts_new_names and not self.schema.width:
            return np.array([*map(hash_name, names)]).reshape(-1, 1)
        try:
            return self._values[[self.indices[name] for name in names]]
        except KeyError as error:
            raise ValueError(
                f"unknown arm {error.args[0]!r} has no feature row; pass its features, or add it "
                "with add_arm"
            ) from None

    def get_values(self, name: Any) -> FloatArray:
        """`encode_arms` for one arm without features."""
        index = self.indices.get(name)
        return self.encode_arms([name])[0] if index is None else self._values[index]

    # Changing. No other thread may read meanwhile.

    def is_declared(self, name: Arm) -> bool:
        index = self.indices.get(name)
        return index is not None and self._last_rounds[index] == DECLARED

    def set_schema(self, schema: Schema) -> None:
        self.schema = schema
        if added_count := 1 + schema.width - self._values.shape[1]:
            self._values = np.pad(self._values, ((0, 0), (0, added_count)), constant_values=np.nan)
            self._invalidate_views()

    def replace_arms(self, arms: EncodedArms) -> None:
        self._set_rows(list(arms.names), arms.table.values, np.full(len(arms.names), DECLARED))

    def learn_levels(self, features: Any) -> None:
        """Let the schema learn a valid row that `has_columns`."""
        encode_features([features], self.schema, learn=True)

    def register_arms(self, names: Sequence[Arm], values: FloatArray, round_index: int) -> None:
        """Record the latest features of the arms that were not declared."""
        latest_rows = {name: row for row, name in enumerate(names)}
        for name, row in latest_rows.items():
            if not self.is_declared(name):
                self._write_row(name, values[row], round_index + row)
                if self._transient_count > MAX_TRANSIENT_ARM_COUNT:
                    rounds = self._last_rounds[: len(self._names)]
                    median = np.median(rounds[rounds != DECLARED])
                    self._take_rows(self, (rounds == DECLARED) | (rounds > median))

    def add_arm(self, name: Arm, features: Any) -> None:
        if self.is_declared(name := validate_name(name)):
            raise ValueError(f"arm {name!r} is listed twice")
        if len(self._names) >= MAX_CATALOG_SIZE:
            raise ValueError(f"a policy takes at most {MAX_CATALOG_SIZE:,} arms")
        if features is None and not self.schema.width:
            features = {}
        elif features is None and name not in self.indices:
            raise ValueError(
                f"arm {name!r} has no feature row; pass features= with the columns "
                f"{format_names(self.schema.names, max_count=5)}"
            )
        with prefix_errors("features"):
            schema, values = self.learn_features([name], [features])
        self.set_schema(schema)
        self._write_row(name, values[0], DECLARED)

    def remove_arm(self, name: Arm) -> None:
        index = self.get_index(name)
        if len(self._names) == 1 and not self.accepts_new_names:
            raise ValueError(f"arm {name!r} is the only one, and a policy needs at least 1 arm")
        self._take_rows(self, np.arange(len(self._names)) != index)

    def _write_row(self, name: Arm, values: FloatArray, last_round: int) -> None:
        index = self.indices.setdefault(name, len(self._names))
        if index < len(self._names):
            self._transient_count -= 1
        else:
            self._names.append(name)
            if index == len(self._values):
                padding = max(index // 4, 16)
                self._values = np.pad(self._values, ((0, padding), (0, 0)))
                self._last_rounds = np.pad(self._last_rounds, (0, padding))
        self._transient_count += last_round != DECLARED
        self._values[index], self._last_rounds[index] = values, last_round
        self._invalidate_views()


def _require_row_count(row_count: int, arm_count: int) -> None:
    if row_count != arm_count:
        raise ValueError(f"got {row_count} feature rows for {arm_count} arms; each arm needs one")
