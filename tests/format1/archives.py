"""The contents of `files.zip` and `states.zip`."""

import json
import zipfile
from pathlib import Path

from tests.format1 import user_classes  # noqa: F401  (registers the classes that the files name)


def read_archive(name):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


FILES = read_archive("files.zip") | read_archive("states.zip")
ANSWERS = json.loads(FILES["answers.json"])
