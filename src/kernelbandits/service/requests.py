"""The bodies of decision and reward requests, with their limits."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

MAX_BODY_BYTES = 256 * 1024
MAX_ID_LENGTH = 256
MAX_SLATE_SIZE = 100
IDENTIFIER_PATTERN = r"^[^\x00-\x1f]+$(?!\n)"

_Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH, pattern=IDENTIFIER_PATTERN)]
_Number = int | float


def _describe(description: str, example: Any = None) -> Meta:
    return Meta(description=description, examples=[example])


# Ignoring a misspelt "allowed" would offer arms that the sender meant to exclude.
class _Request(Struct, forbid_unknown_fields=True):
    id: Annotated[
        _Text | _Number,
        _describe("Chosen by the application, one for each decision. A repeat is safe.", "visit-1"),
    ]


class DecisionRequest(_Request):
    context: Annotated[Raw, _describe("An object, or a list.", {"age": 41, "city": "Leeds"})]
    allowed: Annotated[
        list[str | _Number] | None, _describe("The arms that may be chosen; by default, all.")
    ] = None
    subject: Annotated[
        _Text | _Number | None, _describe("The person: the key of the holdout and of deletion.")
    ] = None
    candidates: Annotated[
        Raw,
        _describe("The arms to choose among: an object of names and features, or a list of names."),
    ] = field(default_factory=Raw)
    count: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_SLATE_SIZE)] | None, _describe("The size of a slate.")
    ] = None


class RewardRequest(_Request):
    reward: float
    event_id: Annotated[
        _Text | _Number | None, _describe("Distinguishes the reward events of one decision.")
    ] = None
    position: Annotated[
        Annotated[int, Meta(ge=0)] | None, _describe("The position in a slate, from 0.")
    ] = None
