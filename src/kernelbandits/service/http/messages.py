"""Reading request bodies, and the response bodies with their OpenAPI documentation."""

import asyncio
from datetime import datetime
from types import GenericAlias
from typing import Annotated, Any

import msgspec
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse

from kernelbandits.service.errors import STATUS_BY_CODE, RequestError
from kernelbandits.service.fields import decode_json
from kernelbandits.service.requests import MAX_BODY_BYTES

MAX_BATCH_BODY_BYTES = 8 * 2**20
MAX_BATCH_SIZE = 1_000
BODY_TIMEOUT_SECONDS = 30

type Arm = str | int | float

_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class BodyReader[Item]:
    """Used in place of FastAPI's parsing, to limit the size first and then parse in one pass."""

    def __init__(self, item_type: type[Item]) -> None:
        self._item_decoder = msgspec.json.Decoder(item_type)
        self._batch_decoder: msgspec.json.Decoder[list[Item]] = msgspec.json.Decoder(
            Annotated[GenericAlias(list, item_type), msgspec.Meta(max_length=MAX_BATCH_SIZE)]
        )
        (schema,) = msgspec.json.schema(item_type)["$defs"].values()
        self.item_openapi = _describe_body(schema)
        self.batch_openapi = _describe_body(
            {"type": "array", "items": schema, "maxItems": MAX_BATCH_SIZE}
        )

    async def read_item(self, request: Request) -> Item:
        return _parse_body(self._item_decoder, await _read_body(request, MAX_BODY_BYTES))

    async def read_batch(self, request: Request) -> list[Item]:
        return _parse_body(self._batch_decoder, await _read_body(request, MAX_BATCH_BODY_BYTES))


def _describe_body(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def _read_body(request: Request, max_bytes: int) -> bytes:
    headers = dict(request.scope["headers"])
    chunks, byte_count, has_more = [], 0, True
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            while has_more:
                # A chunked body declares no length.
                if int(headers.get(b"content-length", 0)) > max_bytes or byte_count > max_bytes:
                    break
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise RequestError("invalid", "the connection closed before the body's end")
                chunks.append(message.get("body", b""))
                byte_count += len(chunks[-1])
                has_more = message.get("more_body", False)
    except TimeoutError:
        raise RequestError("timeout", f"the body took over {BODY_TIMEOUT_SECONDS} s") from None
    if has_more or byte_count > max_bytes:
        raise RequestError("too_large", f"the body is over {max_bytes:,} bytes")
    # Any web page can post plain text to a loopback port, but not this type.
    if not headers.get(b"content-type", b"").lower().startswith(b"application/json"):
        raise RequestError("invalid", "send the header 'Content-Type: application/json'")
    return b"".join(chunks)


def _parse_body[Value](decoder: msgspec.json.Decoder[Value], body: bytes) -> Value:
    try:
        return decode_json(decoder, body)
    except ValueError as error:
        raise RequestError("invalid", f"body: {error}") from None


def create_error_response(code: str, message: str, status: int | None = None) -> JSONResponse:
    status = status or STATUS_BY_CODE[code]
    return JSONResponse({"code": code, "message": message}, status, _HEADERS_BY_STATUS.get(status))


class ErrorResponse(BaseModel):
    code: str = Field(examples=["conflict"])
    message: str


class ItemErrorResponse(ErrorResponse):
    id: str


class DecisionResponse(BaseModel):
    id: str
    arm: Arm
    probability: float = Field(description="The probability with which this arm was chosen.")
    holdout: bool | None = Field(None, description="Present if the holdout applies.")
    arms: list[Arm] | None = Field(None, description="The slate, if the request had a count.")
    probabilities: list[float] | None = Field(
        None, description="Of each arm in the slate, conditional on the earlier positions."
    )


class RewardResponse(BaseModel):
    id: str
    reward: float
    late: bool = Field(description="It arrived after the deadline, and still counts.")


class RewardEvent(BaseModel):
    event_id: str | None
    position: int
    reward: float
    received: datetime


class StoredDecision(DecisionResponse):
    context: Any
    subject: str | None
    allowed: list[Arm] | None
    candidates: Any
    model: int = Field(description="The version of the model that chose.")
    time: datetime
    deadline: datetime
    reward: float | None = Field(description="The aggregated reward of `arm`.")
    defaulted: bool = Field(description="`reward` is the value given to a missing reward.")
    late: bool
    rewards: list[float | None] | None = Field(None, description="For each position of a slate.")
    events: list[RewardEvent]


class HealthResponse(BaseModel):
    status: str
    model: int = Field(description="The version of the model that this replica serves.")
    learner: bool = Field(description="This replica is the one that trains.")
    decisions: int
    rewards: int
    learnt: int
