"""The `kernelbandits` command: its sub-commands, and errors as one line."""

import atexit
import gc
import io
import sys
import warnings
from importlib import import_module
from typing import Any

import typer

# Each command is the function of its name in the module named here.
COMMANDS = {
    "demo": "demo",
    "simulate": "simulate",
    "columns": "columns",
    "convert": "convert",
    "train": "train",
    "decide": "decide",
    "evaluate": "evaluate",
    "report": "report",
    "serve": "serve",
    "export": "serve",
    "list-models": "serve",
    "rollback": "serve",
    "delete-subject": "serve",
    "suggest": "suggest",
    "kernels": "kernels",
    "reproduce": "reproduce",
}

app = typer.Typer(
    help="Contextual bandits for wide, messy tables, and optimisation of noisy experiments.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, module in COMMANDS.items():
    app.command(name)(getattr(import_module(f"kernelbandits.cli.{module}"), name.replace("-", "_")))


def main(arguments: list[str] | None = None) -> None:
    # At exit, Python would spend a quarter of a short command collecting the libraries' objects.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # output is read back, whatever the locale
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        try:
            app(arguments, prog_name="kernelbandits")
        except (ValueError, OSError, ImportError) as error:
            message = str(error)
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            print("error:", *message.splitlines(), file=sys.stderr)
            sys.exit(1)


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("note:", message, file=sys.stderr)
