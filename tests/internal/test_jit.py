"""The package's use of Numba's private interfaces, against plain `njit`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from numba import types
from numba.experimental import structref
from numpy.testing import assert_array_equal

import kernelbandits
from kernelbandits._internal.jit import StructProxy, borrow_arrays, jit_internal

CALLEE_SOURCE = """
from kernelbandits._internal.jit import jit_internal

@jit_internal
def get_version():
    return {version}
"""
# The callee is two imports away, so the caller's own file is the same in both versions.
MIDDLE_SOURCE = "from kernelbandits.callee import get_version\n"
CALLER_SOURCE = """
from kernelbandits._internal.jit import jit_entry_point
from kernelbandits.middle import get_version

@jit_entry_point
def run():
    return get_version()
"""


class State(NamedTuple):
    scale: float
    weights: np.ndarray
    nested: tuple


@structref.register
class StateRefType(types.StructRef):
    pass


class StateRef(StructProxy):
    pass


structref.define_proxy(StateRef, StateRefType, ["state"])


def create_state():
    rng = np.random.default_rng(0)
    return State(0.5, rng.normal(size=(3, 4)), (np.zeros(3), (np.arange(8)[::2],)))


def accumulate_products(state, row):
    totals, (offsets,) = state.nested
    for index in range(len(totals)):
        for column, weight in enumerate(state.weights[index]):
            totals[index] += state.scale * weight * (row[column] + offsets[column])
    return totals[-1]


def test_borrowed_struct_agrees_with_plain_njit():
    accumulate_internal = jit_internal(accumulate_products)
    create_ref = numba.njit(lambda state: StateRef(borrow_arrays(state)))
    accumulate_by_ref = numba.njit(lambda ref, row: accumulate_internal(ref.state, row))
    accumulate_plain = numba.njit(accumulate_products)

    state, reference = create_state(), create_state()
    ref = create_ref(state)
    assert numba.typeof(ref) == StateRefType([("state", numba.typeof(state))])
    for row in np.random.default_rng(1).normal(size=(5, 4)):
        assert accumulate_by_ref(ref, row) == accumulate_plain(reference, row)
    del ref  # must not free the arrays that it borrowed
    assert_array_equal(state.nested[0], reference.nested[0])
    assert state.nested[0].all()


def test_upgrade_of_inlined_function_invalidates_cache(tmp_path):
    package = tmp_path / "kernelbandits"
    (package / "_internal").mkdir(parents=True)
    shutil.copy(Path(kernelbandits.__file__).parent / "_internal/jit.py", package / "_internal")
    for name, source in {"__init__": "", "middle": MIDDLE_SOURCE, "caller": CALLER_SOURCE}.items():
        (package / f"{name}.py").write_text(source)

    def install_and_run(version):
        """The version that ran, and the number of cache hits."""
        (package / "callee.py").write_text(CALLEE_SOURCE.format(version=version))
        code = "from kernelbandits.caller import run; print(run(), run.stats.cache_hits.total())"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, env=environment, text=True, timeout=120).split()

    assert install_and_run(1) == ["1", "0"]
    assert install_and_run(1) == ["1", "1"]
    assert install_and_run(2) == ["2", "0"]
