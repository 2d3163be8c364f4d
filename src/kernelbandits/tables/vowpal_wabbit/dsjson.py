"""Vowpal Wabbit's DSJSON format: one decision, slate or continuous action on each line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.tables.vowpal_wabbit.events import (
    Action,
    Event,
    Features,
    Outcome,
    create_actions,
    create_feature,
    get_action_name,
    parse_finite,
)


def parse_events(lines: Iterable[str]) -> Iterator[Event]:
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            with prefix_errors(f"line {line_number}"):
                try:
                    event = _build_event(line_number, json.loads(line))
                except KeyError as error:
                    raise ValueError(f"the event lacks the key {error}") from None
                except json.JSONDecodeError, AttributeError, IndexError, TypeError, RecursionError:
                    raise ValueError(f"not a DSJSON event: {line.strip()!r:.60}") from None
            yield event


def _build_event(line_number: int, record: dict[str, Any]) -> Event:
    context = record.get("c", {})
    raw_actions = context.get("_multi", [])
    actions = create_actions(
        [str(action.get("_tag") or action_id) for action_id, action in enumerate(raw_actions, 1)],
        [_extract_features(action) for action in raw_actions],
    )
    outcomes = [] if record.get("_skipLearn") else list(_extract_outcomes(record, actions))
    identifier, timestamp = record.get("EventId"), record.get("Timestamp")
    return Event(
        line_number,
        _extract_features(context),
        actions,
        outcomes,
        None if identifier is None else str(identifier),
        timestamp if isinstance(timestamp, str) else None,
    )


def _extract_outcomes(record: dict[str, Any], actions: Sequence[Action]) -> Iterator[Outcome]:
    if label := record.get("_label_ca"):
        arm, cost, density = (parse_finite(label[k], k) for k in ("action", "cost", "pdf_value"))
        yield Outcome(arm, cost, density)
    elif "_outcomes" in record:
        yield from _extract_slot_outcomes(record, actions)
    elif record.get("_label_cost") is not None:
        action_id = record.get("_label_Action") or record["a"][0]
        index = record.get("_labelIndex", action_id - 1)
        probability = record.get("_label_probability") or record["p"][0]
        yield Outcome(
            get_action_name(actions, index) if actions else str(action_id),
            parse_finite(record["_label_cost"], "cost"),
            parse_finite(probability, "probability"),
        )


def _extract_slot_outcomes(record: dict[str, Any], actions: Sequence[Action]) -> Iterator[Outcome]:
    """With `--slates`, each action belongs to one slot, and the slots share the event's cost."""
    slot_ids = [action.get("_slot_id") for action in record["c"]["_multi"]]
    slots = record["c"].get("_slots", [])
    for position, outcome in enumerate(record["_outcomes"]):
        cost = outcome.get("_label_cost", record.get("_label_cost"))
        if cost is None:
            continue
        eligible = [
            a for a, slot in zip(actions, slot_ids, strict=True) if slot in (None, position)
        ]
        included = slots[position].get("_inc") if position < len(slots) else None
        allowed = None
        if included or len(eligible) < len(actions):
            allowed = [get_action_name(eligible, i) for i in included or range(len(eligible))]
        index, probability = (_get_first(outcome[key]) for key in ("_a", "_p"))
        yield Outcome(
            get_action_name(eligible, index),
            parse_finite(cost, "cost"),
            parse_finite(probability, "probability"),
            position,
            allowed,
        )


def _get_first(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


def _extract_features(record: dict[str, Any], prefix: str = "") -> Features:
    """An object is a namespace, and a key with a leading underscore is not a feature."""
    features: Features = []
    for key, value in record.items():
        if key == "_text" and isinstance(value, str):
            features += [(prefix + word, 1.0) for word in value.split()]
        elif not key.startswith("_"):
            is_list = isinstance(value, list)
            for index, item in enumerate(value if is_list else [value]):
                if isinstance(item, dict):
                    features += _extract_features(item, f"{prefix}{key}.")
                elif isinstance(item, str):
                    features.append((prefix + key, item))
                elif isinstance(item, list):
                    features += _extract_features({str(index): item}, f"{prefix}{key}.")
                elif item is not None:
                    name = f"{key}.{index}" if is_list else key
                    features.append(create_feature(prefix, name, parse_finite(item, repr(key))))
    return features
