"""Optional dependencies, and the message for a missing one."""

import shlex
import sys
from importlib.util import find_spec

_MODULES = {
    "plot": ("matplotlib", "jinja2"),
    "serve": (
        "fastapi",
        "uvicorn",
        "sqlalchemy",
        "prometheus_client",
        "msgspec",
        "alembic",
        "jinja2",
    ),
    "optuna": ("optuna",),
    "dask": ("dask", "distributed"),
}


def require_extra(extra: str) -> None:
    """Raise an ImportError that says how to install the extra, unless it is there."""
    for module in _MODULES[extra]:
        if find_spec(module) is None:
            # This Python's pip finds the package installed, and fetches only what the extra adds.
            command = f'{shlex.quote(sys.executable)} -m pip install "kernelbandits[{extra}]"'
            raise ImportError(f"this needs {module}: run {command}", name=module)
