"""Vowpal Wabbit's text format, for `--cb`, `--cb_adf`, `--ccb_explore_adf` and `--cats`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from kernelbandits._internal.validation import prefix_errors
from kernelbandits.tables.vowpal_wabbit.events import (
    Event,
    Features,
    Outcome,
    create_actions,
    create_feature,
    get_action_name,
    parse_finite,
)


class _Example(NamedTuple):
    """One line."""

    line_number: int
    label_tokens: list[str]
    tag: str | None
    features: Features


def parse_events(lines: Iterable[str], is_multiline: bool) -> Iterator[Event]:
    """If `is_multiline`, an event is a line per action, and blank lines separate events."""
    for is_blank, group in groupby(enumerate(lines, 1), key=lambda item: not item[1].strip()):
        if not is_blank:
            examples = (_parse_example(line_number, line) for line_number, line in group)
            if is_multiline:
                yield _build_multiline_event(list(examples))
            else:
                yield from map(_build_single_line_event, examples)


def detect_multiline(lines: Iterable[str]) -> bool:
    """Whether the first lines of a file are in a format with one line per action.

    Without a `shared` line, that shows as several lines between blank ones that have one label.
    """
    groups = groupby(lines, key=lambda line: not line.strip())
    events = [
        [line.partition("|")[0] for line in group] for is_blank, group in groups if not is_blank
    ]
    if any(label.split()[:1] in (["shared"], ["ccb"]) for event in events for label in event):
        return True
    label_counts = [sum(":" in label for label in event) for event in events]
    return max(map(len, events), default=0) > 1 and max(label_counts) <= 1


def _parse_example(line_number: int, line: str) -> _Example:
    with prefix_errors(f"line {line_number}"):
        label, *namespaces = line.rstrip("\n").split("|")
        if not namespaces:
            raise ValueError(f"expected 'LABEL | FEATURES', got {line.strip()!r:.60}")
        tokens, tag = label.split(), None
        # A tag starts with an apostrophe, or touches the bar.
        touches_bar = bool(tokens) and not label[-1].isspace()
        is_label = touches_bar and (
            tokens[-1].count(":") == 2 or tokens[-1] in ("shared", "action")
        )
        if tokens and (tokens[-1].startswith("'") or (touches_bar and not is_label)):
            tag = tokens.pop().removeprefix("'")
        features = [feature for text in namespaces for feature in _parse_namespace(text)]
        return _Example(line_number, tokens, tag, features)


def _parse_namespace(text: str) -> Iterator[tuple[str, str | float]]:
    tokens, prefix, scale = text.split(), "", 1.0
    if tokens and not text[0].isspace():
        name, _, weight = tokens.pop(0).partition(":")
        prefix, scale = f"{name}.", parse_finite(weight or 1, "weight of a namespace")
    anonymous_count = 0
    for token in tokens:
        name, _, value = token.partition(":")
        if not name:
            name, anonymous_count = str(anonymous_count), anonymous_count + 1
        try:
            number = float(value or 1)
        except ValueError:  # name:level, or a level with a colon such as time=13:30:00
            yield create_feature(prefix, token if "=" in name else f"{name}={value}", 1)
        else:
            number = parse_finite(number, f"value of {name!r}")
            column, weighted = create_feature(prefix, name, number)
            yield column, weighted if isinstance(weighted, str) else scale * weighted


def _parse_label(token: str) -> tuple[str, float, float]:
    if token.count(":") != 2:
        raise ValueError(f"expected a label ACTION:COST:PROBABILITY, got {token!r:.40}")
    action, cost, probability = token.split(":")
    return action, parse_finite(cost, "cost"), parse_finite(probability, "probability")


def _build_single_line_event(example: _Example) -> Event:
    tokens, outcomes = example.label_tokens, []
    with prefix_errors(f"line {example.line_number}"):
        labels = [_parse_label(token) for token in tokens if ":" in token]
        if len(labels) > 1:
            raise ValueError(f"an event has one label, not {len(labels)}")
        for action, cost, probability in labels:
            if tokens[0] == "ca":
                outcomes.append(Outcome(parse_finite(action, "action"), cost, probability))
            else:
                allowed = [token.partition(":")[0] for token in tokens] if tokens[1:] else None
                outcomes.append(Outcome(action, cost, probability, allowed=allowed))
    return Event(example.line_number, example.features, (), outcomes, example.tag)


def _build_multiline_event(examples: list[_Example]) -> Event:
    shared, action_examples, slots = [], [], []
    for example in examples:
        match example.label_tokens:
            case ["shared"] | ["ccb", "shared"]:
                shared.append(example)
            case ["ccb", "slot", *_]:
                slots.append(example)
            case _:
                action_examples.append(example)
    actions = create_actions(
        [example.tag or str(index) for index, example in enumerate(action_examples)],
        [example.features for example in action_examples],
    )
    outcomes = []
    with prefix_errors(f"the event at line {examples[0].line_number}"):
        for action, example in zip(actions, action_examples, strict=True):
            # The line identifies the action; Vowpal Wabbit ignores the label's own number.
            labels = (_parse_label(token) for token in example.label_tokens if ":" in token)
            outcomes += [Outcome(action.name, cost, probability) for _, cost, probability in labels]
        if len(outcomes) > 1 or len(shared) > 1:
            raise ValueError("an event has one label and one shared line; is a blank line missing?")
        for position, slot in enumerate(slots):
            if labels_text := next((token for token in slot.label_tokens if ":" in token), None):
                index, cost, probability = _parse_label(labels_text.partition(",")[0])
                included = [token for token in slot.label_tokens[2:] if ":" not in token]
                indices = included[0].split(",") if included else []
                allowed = [get_action_name(actions, int(i)) for i in indices] or None
                name = get_action_name(actions, int(index))
                outcomes.append(Outcome(name, cost, probability, position, allowed))
    context, tag = (shared[0].features, shared[0].tag) if shared else ([], None)
    return Event(examples[0].line_number, context, actions, outcomes, tag)
