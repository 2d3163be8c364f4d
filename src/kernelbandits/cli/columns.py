"""`kernelbandits columns`."""

from collections import Counter

from kernelbandits.cli import options
from kernelbandits.cli.printing import print_table

_EXAMPLE_COUNT = 3


def columns(path: options.Table, types: options.Types = None) -> None:
    """Show the type that each of a table's columns is read as."""
    from kernelbandits.tables.cells import format_level
    from kernelbandits.tables.files.inference import get_dtype_kind
    from kernelbandits.tables.reader import read_batches

    row_count = 0
    missing_counts: Counter[str] = Counter()
    kinds: dict[str, str] = {}
    examples: dict[str, str] = {}
    for batch in read_batches(path, options.parse_types(types)):
        row_count += batch.height
        for column in batch:
            missing_counts[column.name] += column.null_count()
            if column.name not in kinds and column.null_count() < len(column):
                cells = column.alias("").drop_nulls().unique(maintain_order=True)
                kinds[column.name] = get_dtype_kind(column.dtype)
                texts = (f"{format_level(cell):.24}" for cell in cells.head(_EXAMPLE_COUNT))
                examples[column.name] = " | ".join(texts)
    print(f"{row_count:,} rows, {len(missing_counts):,} columns")
    print_table(
        ["column", "type", "missing", "first values"],
        (
            [name, kinds.get(name, "empty"), f"{count:,}", examples.get(name, "")]
            for name, count in missing_counts.items()
        ),
        numeric=["missing"],
    )
