"""Runs `bounds_checked.py` with Numba's bounds checks, which must be on before it compiles."""

import os
import subprocess
import sys
from pathlib import Path


def test_compiled_code_stays_within_bounds(request):
    cache_directory = request.config.cache.mkdir("numba-boundscheck")
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache_directory)}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("bounds_checked.py")],
        env=environment,
        capture_output=True,
        text=True,
        timeout=540,
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert "skipped" not in result.stdout
