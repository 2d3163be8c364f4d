"""The committed listings describe the storable classes as they are."""

import runpy
from pathlib import Path

import pytest

from kernelbandits import storage
from kernelbandits.storage import container
from tests.format1.archives import ANSWERS, FILES

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/update_formats.py"))


def test_listings_are_current():
    """A changed field of a released class needs a new version and a converter."""
    for path, text in SCRIPT["render_listings"]().items():
        assert path.read_text() == text, "run scripts/update_formats.py, and review the difference"


def test_every_library_class_declares_its_state():
    assert [each.name for each in SCRIPT["list_registrations"]() if each.version is None] == []


def find_undeclared_fields(node):
    if isinstance(node, list) and node[:1] == ["state"] and len(node) == 6:
        yield from (f"{node[2]}.{name}" for name in node[5])
    if isinstance(node, list | dict):
        for child in node.values() if isinstance(node, dict) else node:
            yield from find_undeclared_fields(child)


@pytest.mark.parametrize("name", ANSWERS)
def test_converted_files_hold_only_declared_fields(name):
    _, root, _ = container.unpack(storage.dumps(storage.loads(FILES[name])))
    assert list(find_undeclared_fields(root)) == []
