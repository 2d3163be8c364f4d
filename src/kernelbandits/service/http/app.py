"""The HTTP application: its routes and its error responses."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from kernelbandits.service.background import BackgroundTasks
from kernelbandits.service.database.results import Results
from kernelbandits.service.errors import DatabaseError, RequestError
from kernelbandits.service.http import messages
from kernelbandits.service.http.dashboard import DASHBOARD_HEADERS, render_dashboard
from kernelbandits.service.http.events import (
    DECISION_BODIES,
    REWARD_BODIES,
    EventEndpoints,
    get_experiment,
)
from kernelbandits.service.http.health import HealthCheck
from kernelbandits.service.http.messages import create_error_response
from kernelbandits.service.http.metrics import Metrics
from kernelbandits.service.http.middleware import (
    AuthenticationMiddleware,
    FastPathMiddleware,
    MetricsMiddleware,
)
from kernelbandits.service.registry import ExperimentRegistry

_EXPERIMENT_PARAMETER = {
    "name": "experiment",
    "in": "path",
    "required": True,
    "schema": {"type": "string"},
}

logger = logging.getLogger(__name__)


def create_app(
    registry: ExperimentRegistry, tasks: BackgroundTasks, token: str | None = None
) -> FastAPI:
    """The application, which runs `tasks` while it is up and closes `registry` afterwards."""
    health, metrics = HealthCheck(registry, tasks), Metrics(registry, tasks)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        tasks.start()
        yield
        tasks.stop()
        health.close()
        registry.close()

    app = FastAPI(
        title="kernelbandits",
        summary="Chooses an arm for each event, and learns from the rewards that follow.",
        version=version("kernelbandits"),
        redoc_url=None,
        lifespan=lifespan,
        responses={
            "4XX": {"model": messages.ErrorResponse, "description": "Rejected; nothing changed."},
            503: {"model": messages.ErrorResponse, "description": "Send the same request again."},
        },
        exception_handlers={
            RequestError: _handle_request_error,
            HTTPException: _handle_http_error,
            DatabaseError: _handle_database_error,
        },
    )
    app.add_middleware(FastPathMiddleware, api=app, experiment_names=[*registry.experiments])
    app.add_middleware(AuthenticationMiddleware, token=token)
    app.add_middleware(MetricsMiddleware, observe=metrics.observe_request)
    _add_event_routes(app, EventEndpoints(registry))
    _add_monitoring_routes(app, registry, health, metrics)
    if token:
        openapi = app.openapi()
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"] = [{"token": []}]
    return app


def _add_route(
    app: FastAPI,
    route: str,
    endpoint: Callable[..., Any],
    body_openapi: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """Add "METHOD /path" for the default experiment, and again under /experiments/NAME."""
    method, path = route.split()
    for prefix, parameters in (("", []), ("/experiments/{experiment}", [_EXPERIMENT_PARAMETER])):
        extra = {"parameters": parameters, **(body_openapi or {})}
        app.add_api_route(prefix + path, endpoint, methods=[method], openapi_extra=extra, **options)


def _add_event_routes(app: FastAPI, endpoints: EventEndpoints) -> None:
    response: Any
    for path, bodies, response, post_item, post_batch in (
        (
            "/decisions",
            DECISION_BODIES,
            messages.DecisionResponse,
            endpoints.post_decision,
            endpoints.post_decision_batch,
        ),
        (
            "/rewards",
            REWARD_BODIES,
            messages.RewardResponse,
            endpoints.post_reward,
            endpoints.post_reward_batch,
        ),
    ):
        _add_route(app, f"POST {path}", post_item, bodies.item_openapi, response_model=response)
        batch: Any = list[response | messages.ItemErrorResponse]
        _add_route(
            app, f"POST {path}/batch", post_batch, bodies.batch_openapi, response_model=batch
        )
    _add_route(
        app,
        "GET /decisions/{id:path}",
        endpoints.get_decision,
        response_model=messages.StoredDecision,
        response_model_exclude_unset=True,
    )


def _add_monitoring_routes(
    app: FastAPI, registry: ExperimentRegistry, health: HealthCheck, metrics: Metrics
) -> None:
    async def get_health(request: Request) -> messages.HealthResponse:
        """200 while the database accepts writes. The bare route covers every experiment."""
        if request.path_params:
            return await health.check([get_experiment(registry, request)])
        return await health.check([*registry.experiments.values()])

    def get_results(request: Request) -> Results:
        """Each arm's share and mean reward, and the lift over the control arm."""
        return get_experiment(registry, request).read_results()

    def get_dashboard(request: Request) -> HTMLResponse:
        """A page of the results over time. A browser may send the token as a password."""
        # Without a default experiment, the bare route shows the first, which links to the others.
        names = [*registry.experiments]
        experiment = registry.get_experiment(request.path_params.get("experiment", names[0]))
        root = "../../" if request.path_params else ""
        page = render_dashboard(experiment, names, root, registry.clock())
        return HTMLResponse(page, headers=DASHBOARD_HEADERS)

    _add_route(app, "GET /health", get_health)
    _add_route(app, "GET /results", get_results)
    _add_route(app, "GET /dashboard", get_dashboard, response_class=HTMLResponse)

    @app.get("/metrics", response_class=Response)
    def get_metrics() -> Response:
        """Prometheus metrics of every experiment."""
        return Response(metrics.render_text(), media_type=CONTENT_TYPE_LATEST)


async def _handle_request_error(_request: Request, error: RequestError) -> Response:
    return create_error_response(error.code, str(error))


async def _handle_http_error(_request: Request, error: HTTPException) -> Response:
    response = create_error_response("invalid", error.detail, error.status_code)
    response.headers.update(error.headers or {})
    return response


async def _handle_database_error(_request: Request, error: DatabaseError) -> Response:
    logger.error("%s", error)
    return create_error_response(
        "unavailable", "the database is unavailable; send the same request again"
    )
