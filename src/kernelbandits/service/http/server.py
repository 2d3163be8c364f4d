"""The listening socket and the server's main loop."""

import gc
import ipaddress
import socket
import sys
from collections.abc import Mapping

import uvicorn

from kernelbandits.service.background import BackgroundTasks
from kernelbandits.service.http.app import create_app
from kernelbandits.service.registry import ExperimentRegistry
from kernelbandits.service.settings import Settings
from kernelbandits.service.training.worker import TrainingWorker

SHUTDOWN_TIMEOUT_SECONDS = 3  # for requests in progress; a retry of a cancelled one is safe


def run_server(
    database_target: str,
    settings_by_name: Mapping[str, Settings],
    host: str,
    port: int,
    token: str | None,
) -> None:
    """Respond to requests until a signal ends the process. Port 0 selects a free one."""
    if not token and not _is_loopback(host):
        raise ValueError(
            f"listening on {host!r} needs a bearer token: set KERNELBANDITS_TOKEN to a long secret"
        )
    with bind_socket(host, port) as listener:  # first, so a port in use leaves no database behind
        registry = ExperimentRegistry(database_target, settings_by_name)
        tasks = BackgroundTasks(registry, TrainingWorker(registry.database.target))
        config = uvicorn.Config(
            create_app(registry, tasks, token or None),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        listener.listen()
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {registry.database.name} at {url} (see /docs)", file=sys.stderr, flush=True)
        gc.freeze()  # or each full collection would traverse every module, and stall requests
        uvicorn.Server(config).run([listener])


def bind_socket(host: str, port: int) -> socket.socket:
    # asyncio sets TCP_NODELAY on a connection only if its listener names the protocol.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    # SO_REUSEADDR allows an immediate restart, but on Windows it allows a second server too.
    option = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
    listener.setsockopt(socket.SOL_SOCKET, option, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    return listener


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
