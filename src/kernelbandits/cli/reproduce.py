"""`kernelbandits reproduce`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kernelbandits.cli.printing import show_progress


class Paper(StrEnum):
    SPARKLE = "sparkle"
    KERNELS = "kernels"


def reproduce(
    paper: Annotated[Paper, typer.Argument(help="The paper whose experiments to run.")],
    output_directory: Annotated[
        Path,
        typer.Option(
            "-o", "--out", metavar="DIRECTORY", help="Output directory for figures and tables."
        ),
    ] = Path("results"),
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="Repeats of each run.")] = 10,
    warfarin: Annotated[
        Path | None, typer.Option(metavar="FILE", help="sparkle: also run on the IWPC's table.")
    ] = None,
    kuairec: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="sparkle: also run on KuaiRec.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="sparkle: processes; one per core by default."),
    ] = None,
) -> None:
    """Run a paper's experiments, and write their figures and tables."""
    if paper is Paper.SPARKLE:
        print(_reproduce_sparkle(output_directory, seeds, warfarin, kuairec, jobs))
    elif warfarin or kuairec or jobs:
        raise ValueError("--warfarin, --kuairec and --jobs belong to `reproduce sparkle`")
    else:
        from kernelbandits.reproduce import kernels

        print(kernels.run(output_directory, seeds))
    typer.echo(f"Figures and tables are in {output_directory}", err=True)


def _reproduce_sparkle(
    output_directory: Path,
    seeds: int,
    warfarin: Path | None,
    kuairec: Path | None,
    jobs: int | None,
) -> str:
    from kernelbandits import datasets
    from kernelbandits.reproduce import sparkle, sparkle_runs

    real_problems = {"warfarin": datasets.warfarin(warfarin)} if warfarin else {}
    if kuairec:
        real_problems["kuairec"] = datasets.kuairec(kuairec)
    total = seeds * sum(map(len, sparkle.plan_runs(real_problems)))
    with (
        sparkle_runs.open_process_pool(jobs) as executor,
        show_progress("Simulating", total) as advance,
    ):
        return sparkle.run(output_directory, seeds, real_problems, executor, advance)
