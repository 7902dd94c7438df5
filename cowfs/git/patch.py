"""Patches and diffstats, written by git from a throwaway repository."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cowfs.git import program


class Version(NamedTuple):
    path: bytes
    mode: int
    size: int
    chunks: Iterator[bytes]


def render(old: Iterable[Version], new: Iterable[Version], algorithm: str, options: Sequence[str]) -> bytes:
    with program.throwaway_repository(algorithm) as git_dir, tempfile.TemporaryFile() as stream:
        for branch, versions in ((b"old", old), (b"new", new)):
            stream.write(b"commit refs/heads/%s\ncommitter cowfs <> 0 +0000\ndata 0\n" % branch)
            for version in versions:
                path = program.quote(version.path)
                stream.write(b"M %o inline %s\ndata %d\n" % (version.mode, path, version.size))
                stream.writelines(version.chunks)
        stream.seek(0)
        git = ["--git-dir", git_dir, "-c", "core.compression=0", "-c", "fastimport.unpackLimit=0"]
        git += ["-c", "core.protectNTFS=false", "-c", "core.fsync=none", "-c", "core.attributesFile="]
        importer = program.start([*git, "fast-import", "--quiet"], stdin=stream, env=program.NO_CONFIG)
        _, stderr = importer.communicate()
        if importer.returncode:
            raise program.GitFailed(stderr, importer.returncode)
        return program.run([*git, "diff-tree", "-r", *options, "old", "new"], env=program.NO_CONFIG)
