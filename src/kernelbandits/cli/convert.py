"""`kernelbandits convert`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kernelbandits.cli import options


def convert(
    path: Annotated[Path, typer.Argument(metavar="LOG", help="A Vowpal Wabbit log, also as .gz.")],
    source_format: Annotated[
        Literal["dsjson", "vw"],
        typer.Option("--from", help="DSJSON, or the text format of --cb and --cb_adf."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .parquet or .csv file; else CSV is printed."
        ),
    ] = None,
) -> None:
    """Convert a Vowpal Wabbit log to a table that train and evaluate read."""
    if output:
        options.validate_output_path(output, inputs=[path])

    from kernelbandits.tables.files.writer import write_frames
    from kernelbandits.tables.vowpal_wabbit.convert import convert_log

    write_frames(convert_log(path, source_format), output)
    if output:
        print(f"Wrote {output}; use it with --arm arm --reward reward --propensity propensity")
