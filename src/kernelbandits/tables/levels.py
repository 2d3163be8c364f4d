"""The levels of one category column: their values, their counts and their spellings."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Annotated

import numpy as np

from kernelbandits._internal.typing import FloatArray, IntArray
from kernelbandits.storage import Range, Shape, storable
from kernelbandits.tables.cells import normalize_level

# These bound what is recorded for display. Any number of levels, of any length, is encoded.
MAX_STORED_LEVELS = 1_000
MAX_STORED_LEVEL_LENGTH = 200
_MAX_CACHE_SIZE = 2 * MAX_STORED_LEVELS

MIN_FREQUENT_COUNT = 5  # a higher count keeps more rare text out of files, and more labels too
SALT_SIZE = blake2b.SALT_SIZE


def hash_level(text: str, salt: bytes) -> float:
    """A 48-bit hash, which is exact as a float. Format 1 has the empty salt."""
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=6, salt=salt).digest()
    return float(int.from_bytes(digest))


@dataclass(frozen=True, kw_only=True)
class LevelTableState:
    """A change to `hash_level` needs a new version."""

    salt: bytes
    values: Annotated[FloatArray, Shape("level_count")]
    counts: Annotated[IntArray, Shape("level_count"), Range()]
    spellings: list[str]
    format1_values: dict[str, float]

    def validate_state(self) -> None:
        hash_level("", self.salt)


@storable("level-table", version=1, state=LevelTableState)
class LevelTable:
    """A level's value is a salted hash, so only its equality with other values has a meaning."""

    def __init__(self, salt: bytes) -> None:
        self._salt = salt
        self._format1_values: dict[str, float] = {}
        self.counts: dict[float, int] = {}  # of learnt rows, up to MIN_FREQUENT_COUNT
        self.spellings: dict[float, str] = {}
        self.complete_values: set[float] = set()  # for which `add_level` would change nothing
        self.cache: dict[str, float] = {}  # never iterated, so any thread may add to it

    def encode_level(self, text: str) -> float:
        if (value := self.cache.get(text, self._format1_values.get(text))) is None:
            normalized = normalize_level(text)
            value = self._format1_values.get(normalized) or hash_level(normalized, self._salt)
            if len(self.cache) < _MAX_CACHE_SIZE and len(text) <= MAX_STORED_LEVEL_LENGTH:
                self.cache[text] = value
        return value

    def can_add_level(self, value: float) -> bool:
        return value in self.counts or len(self.counts) < MAX_STORED_LEVELS

    def add_level(self, value: float, spelling: str | None, row_count: int) -> None:
        """Record that `row_count` more learnt rows have this level."""
        if self.can_add_level(value):
            count = min(self.counts.get(value, 0) + row_count, MIN_FREQUENT_COUNT)
            self.counts[value] = count
            if spelling is not None and len(spelling) <= MAX_STORED_LEVEL_LENGTH:
                self.spellings.setdefault(value, spelling)
                if count == MIN_FREQUENT_COUNT:
                    self.complete_values.add(value)

    def get_frequent_values(self) -> list[float]:
        return [value for value, count in self.counts.items() if count >= MIN_FREQUENT_COUNT]

    def copy(self, spellings: Mapping[float, str] | None = None) -> LevelTable:
        """An independent table, with only `spellings` if they are given."""
        table = LevelTable(self._salt)
        table._format1_values, table.cache = self._format1_values, self.cache
        table.counts = dict(self.counts)
        if spellings is None:
            table.spellings, table.complete_values = dict(self.spellings), set(self.complete_values)
        else:
            table.spellings = dict(spellings)
        return table

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cache": {}}

    def to_state(self) -> LevelTableState:
        return LevelTableState(
            salt=self._salt,
            values=np.fromiter(self.counts, float),
            counts=np.fromiter(self.counts.values(), np.int64),
            spellings=list(self.spellings.values()),
            format1_values=self._format1_values,
        )

    def restore_state(self, state: LevelTableState) -> None:
        LevelTable.__init__(self, state.salt)
        # Format 1 hashed "True" and "2.0" without normalizing them. Those levels keep their
        # values, and the normalized spellings become aliases.
        for text, value in state.format1_values.items():
            if (normalized := normalize_level(text)) != text:
                self._format1_values[text] = value
                alias_value = state.format1_values.get(normalized, value)
                self._format1_values.setdefault(normalized, alias_value)
        self.counts = dict(zip(state.values.tolist(), state.counts.tolist(), strict=True))
        for spelling in state.spellings:
            self.add_level(self.encode_level(spelling), spelling, 0)
