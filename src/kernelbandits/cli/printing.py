"""Tables and progress bars. Users' text is printed as it is, never as markup."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numeric: Collection[str] = ()
) -> None:
    lines = [list(header), *([escape_control_codes(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(header, line, widths, strict=True)
        padded = (
            cell.rjust(width) if title in numeric else cell.ljust(width)
            for title, cell, width in cells
        )
        print("  ".join(padded).rstrip())


def escape_control_codes(value: object) -> str:
    """Text without line breaks or a terminal's control codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


@contextmanager
def show_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the completed count. The bar shows on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda completed: None
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda completed: bar.update(task, completed=completed)
