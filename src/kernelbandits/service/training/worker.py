"""Trains in a child process: a thread would compete with requests for the GIL."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import closing, suppress

from kernelbandits.service.database.connection import TIMEOUT_SECONDS
from kernelbandits.service.database.schema import open_database
from kernelbandits.service.database.snapshots import Snapshot
from kernelbandits.service.training.trainer import train_next_snapshot

TRAINING_TIMEOUT_SECONDS = 3600  # a process that takes longer for one version is restarted
_NICENESS = 5  # higher leaves more CPU to requests, and lets the backlog grow sooner


class TrainingWorker:
    """Runs `train_next_snapshot` in a child process, which is restarted if it dies."""

    def __init__(self, database_target: str) -> None:
        self._database_target = database_target
        self._process: subprocess.Popen[bytes] | None = None

    def train_next_snapshot(self, experiment_id: int) -> tuple[int, Snapshot]:
        is_new = self._process is None
        process = self._process = self._process or _start_process()
        assert process.stdin and process.stdout
        watchdog = threading.Timer(TRAINING_TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            if is_new:  # through the pipe, as a command line would expose the password
                pickle.dump(self._database_target, process.stdin)
            pickle.dump(experiment_id, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            self._process = None
            process.kill()
            process.communicate(timeout=TIMEOUT_SECONDS)
            raise ChildProcessError("the training process stopped") from error
        finally:
            watchdog.cancel()

    def kill(self) -> None:
        """End the process, and with it any call in progress on another thread."""
        if process := self._process:
            process.kill()
            process.wait(TIMEOUT_SECONDS)


def _start_process() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,  # Ctrl-C goes to the server, which then ends this process
    )


def _serve_requests() -> None:
    """Respond until the server's end of the pipe closes, as it does when the server dies."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    with (
        suppress(EOFError, BrokenPipeError),
        closing(open_database(pickle.load(requests), "read")) as database,
    ):
        while True:
            pickle.dump(train_next_snapshot(database, pickle.load(requests)), responses)
            responses.flush()


if __name__ == "__main__":
    _serve_requests()
