"""Telling when a client has other code than mountd started with."""

import os
from pathlib import Path

from cowfs.diagnostics.installation import code_digest, modules
from cowfs.home import INSTALLED


class Upgrades:
    def __init__(self) -> None:
        self._digests: dict[object, str] = {}
        self.code = self._digest(Path(INSTALLED))

    def differs(self, top: Path) -> bool:
        try:
            return self._digest(top) != self.code if os.path.isdir(top / "mountd") else False
        except OSError:
            # The code cannot be read while it is being installed, so report no difference yet.
            return False

    def _digest(self, top: Path) -> str:
        key = tuple((path, os.stat(path).st_ctime_ns) for path in modules(top))
        if key not in self._digests:
            self._digests[key] = code_digest(top)
        return self._digests[key]
