"""Reruns the SPARKLE paper's experiments, and updates the figures and tables of its docs page.

Usage: python -m benchmarks.sparkle_paper PATH/TO/warfarin.csv
"""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from kernelbandits import datasets
from kernelbandits.reproduce import sparkle, sparkle_runs

DOCS = Path(__file__).parents[1] / "docs"
MEASURED_TABLE = re.compile(r"(?<=<!-- measured -->\n)(\|.*\n)*")


def update_page(results):
    page = DOCS / "sparkle-paper.md"
    tables = iter((results / "sparkle.md").read_text("utf-8").strip().split("\n\n"))
    text = MEASURED_TABLE.sub(lambda _: next(tables) + "\n", page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    for figure in results.glob("*.png"):
        reduced = Image.open(figure).quantize(128, Image.Quantize.FASTOCTREE)
        reduced.save(DOCS / "images" / figure.name, optimize=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    real = {"warfarin": datasets.warfarin(sys.argv[1])}
    with TemporaryDirectory() as directory, sparkle_runs.open_process_pool() as executor:
        print(sparkle.run(Path(directory), 10, real, executor))
        update_page(Path(directory))
