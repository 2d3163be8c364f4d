import pytest

from kernelbandits.cli.app import main


def test_tables_match_paper_rates(capsys):
    with pytest.raises(SystemExit) as ending:
        main(["kernels", "--dim", "3"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert ending.value.code == 0
    assert "Matern nu=1.5 6 1.5 3 n^0.5 log(n)^0.5" in lines
    assert "Matern nu=1.5 0.75 1 0.75 0.75 0.833" in lines
    assert "Squared exponential inf inf - log(n)^4" in lines
    assert "Dirichlet - 0.5 0.5 0.667 0.5" in lines  # (3 + d) / (6 + d) at Hölder order 3
