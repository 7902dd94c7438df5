"""Python environments outside a checkout whose editable installs run that checkout's code."""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from cowfs.paths import moved

# The mapping from module names to paths, in the finder that setuptools installs.
_MAPPING = re.compile(r"""['"]([\w.]+)['"]: ['"](/[^'"]*)['"]""")


def editable_paths(env: Mapping[str, str], covers: Mapping[str, str]) -> list[str]:
    """The directories that `env`'s Pythons import from in an ancestor, each as it is in the mount."""
    folders = (folder for folder in env.get("PATH", "").split(":") if os.path.exists(f"{folder}/python3"))
    prefixes = {env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX"), os.path.dirname(next(folders, ""))}
    prefixes.add(env.get("HOME", "") + "/.local")
    found = []
    # An environment inside the checkout is relocated with it.
    for prefix in (each for each in prefixes if each and not moved(each, covers)):
        for folder in glob.glob(f"{glob.escape(prefix)}/lib/python3*/*-packages"):
            with suppress(OSError):
                for name in os.listdir(folder):
                    found += _paths_in(f"{folder}/{name}")
    return sorted({new for path in found if (new := moved(path, covers))})


def _paths_in(file: str) -> list[str]:
    if not file.endswith((".pth", "_finder.py")):
        return []
    with open(file, errors="surrogateescape") as opened:
        text = opened.read()
    if file.endswith(".pth"):
        return text.splitlines()
    return [os.path.dirname(path) for name, path in _MAPPING.findall(text) if "." not in name]
