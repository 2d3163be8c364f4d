"""The targeting options that `decide`, `evaluate` and `report` share."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

Control = Annotated[
    str | None,
    typer.Option("--control", metavar="ARM", help="The arm that means no treatment."),
]
Costs = Annotated[
    list[str] | None,
    typer.Option(
        "--cost", metavar="ARM=NUMBER", help="An arm's cost per row, in reward units. Repeatable."
    ),
]
MaxShare = Annotated[
    float | None,
    typer.Option(
        "--max-share", metavar="SHARE", help="Treat at most this share of the rows, from 0 to 1."
    ),
]
Budget = Annotated[
    float | None,
    typer.Option("--budget", metavar="NUMBER", help="The maximum total cost of all rows."),
]


def parse_targeting(
    arms: Sequence[Any],
    control: str | None,
    costs: Sequence[str] | None,
    max_share: float | None,
    budget: float | None,
) -> dict[str, Any]:
    """Validated keyword arguments for `Policy.allocate_arms`; empty if no option is set."""
    from kernelbandits.evaluation.arm_spaces import index_arms
    from kernelbandits.policies.budget import Targeting
    from kernelbandits.tables.cells import format_level
    from kernelbandits.tables.names import get_level_key

    def find_arm(text: str) -> Any:
        """The arm that `text` names in any case or spacing, or else `text`, to be rejected."""
        matches = [arm for arm in arms if get_level_key(format_level(arm)) == get_level_key(text)]
        return matches[0] if len(matches) == 1 else text

    costs_by_arm = {}
    for item in costs or ():
        name, _, number = item.rpartition("=")
        if (arm := find_arm(name)) in costs_by_arm:
            raise ValueError(f"--cost names arm {arm!r} twice")
        try:
            costs_by_arm[arm] = float(number if name else "")
        except ValueError:
            raise ValueError(f"--cost takes ARM=NUMBER, not {item!r}") from None
    arguments: dict[str, Any] = {
        "control": None if control is None else find_arm(control),
        "costs": costs_by_arm or None,
        "max_share": max_share,
        "budget": budget,
    }
    if arguments := {name: value for name, value in arguments.items() if value is not None}:
        Targeting(index_arms(arms), **arguments)
    return arguments
