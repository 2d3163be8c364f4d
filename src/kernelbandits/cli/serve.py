"""`kernelbandits serve`, and the commands that operate on its database."""

import json
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from kernelbandits._internal.extras import require_extra
from kernelbandits.cli.printing import print_table

if TYPE_CHECKING:
    from sqlalchemy import Row

    from kernelbandits.service.database.connection import Database

DatabaseOption = Annotated[
    str,
    typer.Option(
        "--db",
        metavar="FILE_OR_URL",
        envvar="KERNELBANDITS_DB",
        help="A SQLite file, or a PostgreSQL URL or keyword string.",
    ),
]
ExperimentOption = Annotated[
    str, typer.Option("--experiment", metavar="NAME", help="The experiment to address.")
]

_SERVER_OPTIONS = ("db", "config", "host", "port")


def _define_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description)


def serve(
    context: typer.Context,
    db: DatabaseOption,
    missing_reward: Annotated[
        str | None,
        _define_option(
            "NUMBER|ignore",
            "Required. The reward of a decision that gets none in time: 0 if you post only "
            "clicks, or 'ignore' to learn nothing from it.",
        ),
    ] = None,
    arms: Annotated[
        str | None, _define_option("A,B,C", "The arms to offer; by default, the model's.")
    ] = None,
    arm_features: Annotated[
        Path | None, _define_option("ITEMS", "A table of the arms to offer and their features.")
    ] = None,
    arm_range: Annotated[
        str | None, _define_option("LOW:HIGH[:STEP]", "The arm is a number in this range.")
    ] = None,
    policy: Annotated[Path | None, _define_option("FILE", "Start from this policy file.")] = None,
    replace_model: Annotated[
        bool,
        typer.Option(
            "--replace-model",
            help="Replace the database's model by --policy or, without it, by a new one that "
            "learns the whole log.",
        ),
    ] = False,
    reward_window: Annotated[
        float | None, _define_option("SECONDS", "From a decision to its deadline; 600 by default.")
    ] = None,
    reward_range: Annotated[
        str | None, _define_option("LOW:HIGH", "Reject a reward outside this range.")
    ] = None,
    reward_aggregation: Annotated[
        str | None,
        _define_option(
            "first|sum|max", "How a decision's reward events combine; first by default."
        ),
    ] = None,
    control: Annotated[
        str | None, _define_option("ARM", "Measure the lift over a holdout that gets this arm.")
    ] = None,
    holdout: Annotated[
        float | None, _define_option("SHARE", "The holdout's share of subjects; 0.1 by default.")
    ] = None,
    min_probability: Annotated[
        float | None,
        _define_option("P", "Each allowed arm's minimum, so that the log can evaluate any policy."),
    ] = None,
    half_life: Annotated[
        float | None, _define_option("N", "A reward counts half after this many later ones.")
    ] = None,
    retention_days: Annotated[
        float | None, _define_option("N", "Prune older decisions; the model keeps what it learnt.")
    ] = None,
    history_megabytes: Annotated[
        float | None, _define_option("N", "The size limit of the model history; 500 by default.")
    ] = None,
    config: Annotated[
        Path | None,
        _define_option("FILE", "A TOML file of [experiments.NAME] tables, with these options."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, KERNELBANDITS_TOKEN must hold a bearer token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free one.")] = 8000,
    seed: Annotated[
        int | None, _define_option("N", "Make each draw a function of the model and the id.")
    ] = None,
) -> None:
    """Answer decisions over HTTP, log them durably, and learn from the rewards."""
    require_extra("serve")
    from kernelbandits.service.http.server import run_server
    from kernelbandits.service.settings import load_settings

    options = {
        name: value
        for name, value in context.params.items()
        if name not in _SERVER_OPTIONS and value is not None and value is not False
    }
    # The token is not an option: a command line is visible to every user of the machine.
    run_server(
        db, load_settings(options, config), host, port, os.environ.get("KERNELBANDITS_TOKEN")
    )


def export(
    db: DatabaseOption,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or .parquet file for the log.")
    ] = None,
    raw: Annotated[
        bool,
        typer.Option("--raw", help="Every decision, with its reward events and context as JSON."),
    ] = False,
    save_policy: Annotated[
        Path | None, typer.Option(help="Write the service's current policy to this file.")
    ] = None,
    experiment: ExperimentOption = "default",
) -> None:
    """Write a service's log for `train` and `evaluate`, or its policy. The service may be running.

    With neither --output nor --save-policy, the log goes to standard output as CSV.
    """
    with _open_experiment(db, experiment, "read") as (database, row):
        from kernelbandits.service.export import LogExporter, load_current_model
        from kernelbandits.tables.files.writer import write_frames

        if save_policy:
            load_current_model(database, row.id).policy.save(save_policy)
        if output or not save_policy:
            exporter = LogExporter(database, row.id, time.time())
            frames = exporter.read_raw_frames() if raw else exporter.read_training_frames()
            write_frames(frames, output)


def list_models(
    db: DatabaseOption,
    experiment: ExperimentOption = "default",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """List the kept versions of a service's model, oldest first. The last is the current one."""
    with _open_experiment(db, experiment, "read") as (database, row):
        from kernelbandits.service.database.snapshots import list_versions

        versions = [
            {
                "version": version.version,
                "time": datetime.fromtimestamp(version.time, UTC).isoformat(
                    timespec="milliseconds"
                ),
                "reward_count": version.reward_count,
                "byte_count": version.byte_count,
                "source": version.source,
            }
            for version in list_versions(database, row.id)
        ]
    if as_json:
        print(json.dumps(versions, indent=2))
    else:
        header = ["version", "time", "rewards", "bytes", "source"]
        rows = [[*version.values()] for version in versions]
        print_table(header, rows, {"version", "rewards", "bytes"})


def rollback(
    db: DatabaseOption,
    model: Annotated[
        int, typer.Option(metavar="VERSION", min=1, max=2**62, help="As `list-models` shows it.")
    ],
    experiment: ExperimentOption = "default",
) -> None:
    """Make every replica serve an earlier model, which learns only from what follows."""
    with _open_experiment(db, experiment, "write") as (database, row):
        from kernelbandits.service.database.snapshots import roll_back

        print(f"Restored version {model} as version {roll_back(database, row.id, model)}.")


def delete_subject(
    db: DatabaseOption,
    subject: Annotated[str, _define_option("ID", "The `subject` of the decisions to delete.")],
    experiment: Annotated[
        str | None, _define_option("NAME", "Only this experiment; by default, all of them.")
    ] = None,
    rewrite: Annotated[
        bool,
        typer.Option("--rewrite", help="Rewrite the files at any size, which blocks writes."),
    ] = False,
) -> None:
    """Remove a person's events from the log, the database's files and every kept model."""
    require_extra("serve")
    from kernelbandits.service import deletion
    from kernelbandits.service.database.experiments import find_experiment, list_experiments
    from kernelbandits.service.database.schema import open_database

    with closing(open_database(db, "write")) as database:
        rows = [find_experiment(database, experiment)] if experiment else list_experiments(database)
        results = [deletion.delete_subject(database, row, subject) for row in rows]
        if not database.erase_deleted_rows(always_rewrite=rewrite):
            warnings.warn(
                "the database is too large to rewrite without blocking requests, so unused space "
                "in its files may hold fragments; run this again with --rewrite at a quiet time",
                stacklevel=1,
            )
    decision_count = sum(result.decision_count for result in results)
    model_count = sum(result.model_count for result in results)
    print(f"Deleted {decision_count:,} decisions, and rewrote {model_count:,} models.")


@contextmanager
def _open_experiment(
    target: str, name: str, access: Literal["read", "write"]
) -> Iterator[tuple[Database, Row]]:
    require_extra("serve")
    from kernelbandits.service.database.experiments import find_experiment
    from kernelbandits.service.database.schema import open_database

    with closing(open_database(target, access)) as database:
        yield database, find_experiment(database, name)
