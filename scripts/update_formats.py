"""Rewrite the two listings of storable classes after adding, moving or changing one.

    python scripts/update_formats.py

`storage/modules.py` says which module to import for each name. `tests/storage/formats.txt` lists
every declared field: a changed line of a released class needs a new version and a converter.
"""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

import kernelbandits
from kernelbandits.storage.fields import get_fields
from kernelbandits.storage.registry import REGISTRATIONS_BY_CLASS

ROOT = Path(__file__).parents[1]


def list_registrations():
    for module in pkgutil.walk_packages(kernelbandits.__path__, "kernelbandits."):
        if "storable(" in Path(module.module_finder.find_spec(module.name).origin).read_text():
            import_module(module.name)
    return sorted(
        registration
        for cls, registration in REGISTRATIONS_BY_CLASS.items()
        if cls.__module__.startswith("kernelbandits.") and "example" not in registration.name
    )


def format_modules(registrations):
    lines = [
        f'    "{name}": "{cls.__module__.removeprefix("kernelbandits.")}",\n'
        for name, cls, *_ in registrations
    ]
    title = "The module of each storable class. `scripts/update_formats.py` writes this file."
    return f'"""{title}"""\n\nMODULES_BY_NAME = {{\n{"".join(lines)}}}\n'


def format_fields(registrations):
    lines = []
    for name, cls, version, state_class in registrations:
        lines.append(f"{name} version {version}")
        lines += [f"    {member}" for member in getattr(cls, "__members__", ())]
        for field, hint in get_fields(state_class).items() if version else ():
            text = re.sub(r"<(?:class|enum) '(.*?)'>", r"\1", str(hint))
            lines.append(f"    {field}: {re.sub(r'\b[a-z_][\w.]*\.', '', text)}")
    return "\n".join(lines) + "\n"


def render_listings():
    registrations = list_registrations()
    return {
        ROOT / "src/kernelbandits/storage/modules.py": format_modules(registrations),
        ROOT / "tests/storage/formats.txt": format_fields(registrations),
    }


if __name__ == "__main__":
    for path, text in render_listings().items():
        path.write_text(text)
