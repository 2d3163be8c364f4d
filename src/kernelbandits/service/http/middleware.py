"""The ASGI middleware that every request passes through."""

import base64
import binascii
import hmac
import re
import time
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelbandits.service.http.messages import create_error_response

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")

# Addresses and names that no web site can own. A site could resolve its own name to loopback, and
# its pages could then reach a service that has no token.
_LOCAL_HOST = re.compile(rb"([^.]*|[\d.]+|\[.*\]|(.*\.)?localhost\.?)(:\d+)?", re.IGNORECASE)
_DASHBOARD_PATH = re.compile(r"(/experiments/[^/]+)?/dashboard")


class MetricsMiddleware:
    """Calls `observe` with each response's route, status and duration in seconds."""

    def __init__(self, app: ASGIApp, observe: Callable[[str, int, float], None]) -> None:
        self._app = app
        self._observe = observe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status = time.perf_counter(), 500

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, record_status)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path_format", "other")
                self._observe(route, status, time.perf_counter() - start_time)


class AuthenticationMiddleware:
    """Requires the bearer token or, without one, a local `Host` header."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_public = scope["type"] != "http" or scope["path"] in PUBLIC_PATHS
        rejection = None if is_public else self._check_request(scope)
        await (rejection or self._app)(scope, receive, send)

    def _check_request(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        if not self._token:
            if _LOCAL_HOST.fullmatch(headers.get(b"host", b"")):
                return None
            return create_error_response(
                "unauthorised",
                "without KERNELBANDITS_TOKEN, the Host header must be localhost or an address",
            )
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(credentials, self._token):
            return None
        rejection = create_error_response(
            "unauthorised", "send the header 'Authorization: Bearer <token>'"
        )
        # A browser cannot send a bearer token, so the page also takes it as a password.
        if _DASHBOARD_PATH.fullmatch(scope["path"]):
            password = _decode_basic_password(credentials)
            if scheme.lower() == b"basic" and hmac.compare_digest(password, self._token):
                return None
            rejection.headers["WWW-Authenticate"] = 'Basic realm="kernelbandits", charset="UTF-8"'
        return rejection


def _decode_basic_password(credentials: bytes) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""


class FastPathMiddleware:
    """Calls the POST endpoints of `api` directly.

    They read their own request and return plain data, so FastAPI's routing, dependencies and
    response validation would add nothing but time: more than a decision takes.
    """

    def __init__(self, app: ASGIApp, api: FastAPI, experiment_names: list[str]) -> None:
        self._app = app
        self._handlers: dict[Any, Any] = api.exception_handlers
        self._routes = {
            route.path.format(experiment=name): (route, {"experiment": name})
            for route in api.routes
            if isinstance(route, APIRoute) and route.methods == {"POST"}
            for name in experiment_names
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None
        if match is None:
            await self._app(scope, receive, send)
            return
        route, parameters = match
        scope["route"], scope["path_params"] = route, parameters if route.param_convertors else {}
        request = Request(scope, receive)
        try:
            body = to_json(await route.endpoint(request))
            response = Response(body, media_type="application/json")
        except tuple(self._handlers) as error:
            error_type = next(base for base in type(error).__mro__ if base in self._handlers)
            response = await self._handlers[error_type](request, error)
        await response(scope, receive, send)
