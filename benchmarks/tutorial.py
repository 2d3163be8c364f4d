"""Run the tutorial's commands, and rewrite their output and its picture.

    python -m benchmarks.tutorial

KERNELBANDITS_DATA names the directory that holds hillstrom.csv.gz. It needs curl and chromium.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.service.traffic import run_server

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
TIMEOUT_SECONDS = 600
# A command with its continuation lines, then its output up to the next command or the block's end.
TRANSCRIPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)


def run_command(command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.run(
        command, shell=True, env=os.environ | {"PATH": path}, timeout=TIMEOUT_SECONDS, **streams
    )
    if process.returncode:
        raise RuntimeError(f"{command}\n{process.stdout}")
    return process.stdout and process.stdout.rstrip("\n") + "\n"


def update_transcripts(page):
    """The page with fresh output. Its server gets a free port instead of 8000."""
    with ExitStack() as servers:
        port = None

        def run_transcript(match):
            nonlocal port
            command = match[1]
            if command.startswith("kernelbandits serve"):
                words = [*shlex.split(command.replace("\\\n", "")), "--port", "0", "--seed", "0"]
                _, port = servers.enter_context(run_server(*words))
                return match[0]
            return f"$ {command}\n" + run_command(command.replace(":8000", f":{port}"))

        return TRANSCRIPT.sub(run_transcript, page)


def save_screenshot():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 720, "height": 3000})
        page.goto(Path("report.html").resolve().as_uri())
        top = {"x": 0, "y": 0, "width": 720, "height": page.locator("#columns").bounding_box()["y"]}
        page.screenshot(path=DOCS_DIRECTORY / "images/tutorial-report.png", clip=top)


def main():
    log_path = Path(os.environ["KERNELBANDITS_DATA"], "hillstrom.csv.gz").resolve(strict=True)
    page_path = DOCS_DIRECTORY / "tutorial.md"
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        shutil.copy(log_path, directory)
        page_path.write_text(update_transcripts(page_path.read_text("utf-8")), "utf-8")
        save_screenshot()


if __name__ == "__main__":
    main()
