import os
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelbandits._internal import randomness


@pytest.fixture(autouse=True)
def seeded_entropy(monkeypatch):
    """Unseeded objects still differ from one another, but each run of a test is the same."""
    monkeypatch.setattr(randomness, "_entropy_source", random.Random(0))


@pytest.fixture(scope="session")
def data_dir():
    """The directory of public data sets, which the repository does not hold."""
    if "KERNELBANDITS_DATA" not in os.environ:
        pytest.skip("set KERNELBANDITS_DATA to the directory of public data sets")
    return Path(os.environ["KERNELBANDITS_DATA"]).resolve()


@pytest.fixture(scope="session")
def shared(data_dir):
    """Loads a script kept with the data: `shared("scenarios.py")`, `shared("data/load.py")`."""
    return lambda name: SimpleNamespace(**runpy.run_path(str(data_dir.parent / name)))
