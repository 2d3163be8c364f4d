import numpy as np
import pytest

pytest.importorskip("matplotlib")

from kernelbandits.reproduce import kernels


@pytest.mark.parametrize("name", kernels.KERNELS)
def test_sampled_functions_have_unit_norm(name):
    kernel = kernels.KERNELS[name]
    values = kernels.sample_function(kernel, 1, np.random.default_rng(0))(kernels.GRID[::20])
    gram = kernel(kernels.GRID[::20]) + 1e-8 * np.eye(len(values))
    # The least norm of a function through these values is just under the function's own.
    assert 0.7 < values @ np.linalg.solve(gram, values) <= 1 + 1e-6


def test_run_writes_figures_and_table(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "DIMENSIONS", (1, 2))
    table = kernels.run(tmp_path / "new", seeds=1, budget=25)
    assert len(list((tmp_path / "new").glob("*.png"))) == 4
    shares = np.array([line.split("|")[2:-1] for line in table.splitlines()[4:10]], float)
    assert shares.shape == (6, 7)
    assert shares[:, 0].mean() < 0.6  # GP-UCB learns even this soon
    assert table.splitlines()[-1].count(" s |") == 7
