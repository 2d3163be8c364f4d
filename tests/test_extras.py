import sys

import pytest

from kernelbandits._internal import extras


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(
        ImportError, match=r'needs matplotlib: run .* pip install "kernelbandits\[plot\]"'
    ):
        extras.require_extra("plot")
