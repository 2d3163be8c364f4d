"""The candidates of a request: arms that come with their features."""

import json
import re
from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from kernelbandits.policies.arms import Arm
from kernelbandits.service.fields import Context, RowReader, decode_json, flatten_context
from kernelbandits.service.requests import IDENTIFIER_PATTERN, MAX_BODY_BYTES, MAX_ID_LENGTH

type Candidates = dict[str, Context | None]  # None for an arm whose features the model has

_DECODER = msgspec.json.Decoder(dict[str, dict | list | None] | list[str | int | float])
_is_identifier = re.compile(IDENTIFIER_PATTERN).search


def parse_candidates(text: str) -> Candidates:
    """From a JSON object of names and features, or a list of names."""
    parsed = decode_json(_DECODER, text)
    return parsed if isinstance(parsed, dict) else dict.fromkeys(map(str, parsed))


def validate_candidates(text: str) -> Candidates:
    """`parse_candidates` for a request, which also checks the names."""
    if len(text) > MAX_BODY_BYTES:
        raise ValueError(f"they are over {MAX_BODY_BYTES:,} bytes")
    if not (candidates := parse_candidates(text)):
        raise ValueError("a decision needs at least one")
    items = json.loads(text, object_pairs_hook=list)  # a dict would hide a repeated name
    if len(items) > len(candidates):
        names = Counter(item[0] if isinstance(item, tuple) else str(item) for item in items)
        raise ValueError(f"{names.most_common(1)[0][0]!r:.80} is listed twice")
    for name in candidates:
        if len(name) > MAX_ID_LENGTH or not _is_identifier(name):
            raise ValueError(
                f"the name {name!r:.80} is not 1 to {MAX_ID_LENGTH} printable characters"
            )
    return candidates


def format_flat_candidates(text: str) -> str:
    """The form of an exported log: a JSON object whose features have dotted names."""
    candidates = parse_candidates(text).items()
    flat = {name: None if each is None else flatten_context(each) for name, each in candidates}
    return msgspec.json.encode(flat).decode()


class FeatureReader:
    """Converts any features to a row of `columns`, as `RowReader` does for contexts.

    Args:
        known_arms: An arm outside these needs no features. None requires them of every such arm.
    """

    def __init__(
        self, columns: Mapping[Any, str | None], known_arms: Container[Arm] | None
    ) -> None:
        self._names = list(columns)
        self._read_row = RowReader({str(name): kind for name, kind in columns.items()})
        self._known_arms = known_arms

    def __call__(self, arm: Arm, features: Context | None) -> dict[Any, Any] | None:
        if features is None and (self._known_arms is None or arm in self._known_arms):
            return None
        return dict(zip(self._names, self._read_row(flatten_context(features or {})), strict=True))
