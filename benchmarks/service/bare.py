"""The baseline: FastAPI endpoints that only store the request, with the service's own commit."""

import gc
import sys
from typing import Any, NamedTuple

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from pydantic_core import to_json

from kernelbandits.service.database.connection import ROWS_PER_STATEMENT
from kernelbandits.service.database.group_commit import GroupCommit
from kernelbandits.service.database.schema import open_database
from kernelbandits.service.http.server import bind_socket


class RequestRow(NamedTuple):
    id: str
    body: str


class Decision(BaseModel):
    id: str
    context: dict[str, Any]


class Reward(BaseModel):
    id: str
    reward: float


def create_app(database):
    def store_rows(rows):
        database.append(
            lambda driver: database.insert_rows(driver, "requests", rows),
            needs_transaction=len(rows) > ROWS_PER_STATEMENT,
        )
        return rows

    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE requests (id TEXT PRIMARY KEY, body TEXT)")
    app, commits = FastAPI(), GroupCommit(store_rows)

    @app.post("/decisions")
    async def post_decision(request: Decision) -> dict[str, Any]:
        await commits.submit([RequestRow(request.id, to_json(request.context).decode())])
        return {"id": request.id, "arm": "a", "probability": 1.0}

    @app.post("/rewards")
    async def post_reward(request: Reward) -> Reward:
        await commits.submit([RequestRow(f"reward {request.id}", str(request.reward))])
        return request

    return app


if __name__ == "__main__":
    app = create_app(open_database(sys.argv[1], "serve"))
    listener = bind_socket("127.0.0.1", 0)
    listener.listen()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    gc.freeze()
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
