"""`kernelbandits report`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelbandits.cli import options, targeting


def report(
    policy_file: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PAGE", help="The HTML file to write.")
    ] = None,
    path: Annotated[
        Path | None,
        typer.Option(
            "--table",
            metavar="TABLE",
            help="Describe the decisions for these rows instead of the policy's retained rows.",
        ),
    ] = None,
    rules_path: Annotated[
        Path | None,
        typer.Option(
            "--rules", metavar="FILE.sql", help="Write the page's rules as a SQL CASE expression."
        ),
    ] = None,
    control: targeting.Control = None,
    costs: targeting.Costs = None,
    max_share: targeting.MaxShare = None,
    budget: targeting.Budget = None,
    types: options.Types = None,
) -> None:
    """Write one HTML page on which rows get which arm, and why."""
    if not (output or rules_path) or output == rules_path:
        raise ValueError("name a file for the page with --output, or another one with --rules")
    for output_path in filter(None, (output, rules_path)):
        options.validate_output_path(output_path, [policy_file, path])

    from kernelbandits._internal.files import open_atomically
    from kernelbandits.report.decision_sample import DecisionSample
    from kernelbandits.tables.reader import TableFile, concatenate_frames
    from kernelbandits.tables.roles import ContextColumns

    policy, contexts = options.load_policy(policy_file), None
    arguments = targeting.parse_targeting(policy.arms, control, costs, max_share, budget)
    if path:
        table = TableFile(path, options.parse_types(types))
        columns = ContextColumns(table, schema=policy.schema)
        contexts = columns.select_contexts(
            concatenate_frames([block.cells for block in table.read_blocks(columns.columns)])
        )
    sample = DecisionSample(policy, contexts, **arguments) if rules_path or arguments else None
    if output:
        from kernelbandits.report.page import write_page

        write_page(sample or policy, output, contexts, title=policy_file.name)
        print(f"Wrote {output}")
    if rules_path and sample:
        with open_atomically(rules_path, mode=0o666) as file:
            file.write(f"{sample.rules.to_sql()}\n".encode())
        print(f"Wrote {rules_path}")
