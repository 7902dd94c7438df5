"""The library's parts put together without mountd or a mount."""

import os
from contextlib import contextmanager

from cowfs.home import Home
from cowfs.root.reader import Reader
from cowfs.root.scan import Surroundings
from cowfs.root.watcher import Watcher
from cowfs.store.store import Store, Table
from cowfs.tree.contents import Contents
from cowfs.tree.diff import Differ
from cowfs.tree.trees import Trees


class Library:
    def __init__(self, path):
        self.home = Home(str(path))
        os.makedirs(self.home.temporary)
        self.store = Store(self.home.store, writable=True)
        self.trees = Trees(self.store)
        self.contents = Contents(self.home, self.store)
        self.differ = Differ(self.trees, self.contents, "sha1")

    def close(self):
        self.contents.close()
        self.store.close()

    @contextmanager
    def reader(self, directory):
        id, path, watcher = os.urandom(6).hex(), os.fsencode(directory), Watcher()
        self.store.commit([(Table.ROOT_PATHS, id.encode(), path)])
        reader = Reader(Surroundings(id, path, "sha1", self.trees, self.contents, watcher, {}), None, ())
        try:
            yield reader
        finally:
            reader.close()

    def scan(self, directory):
        with self.reader(directory) as reader:
            return reader.scan()

    def files(self, tree, source_only=False):
        """The files of a tree, in the form that `files_of` returns."""
        found = {}
        for path, entry in self.trees.walk(tree):
            if not entry.is_dir and (entry.source_id or not source_only):
                data = self.contents.whole(entry) if entry.can_be_source else None
                found[os.fsdecode(path)] = (entry.mode, os.fsdecode(data) if entry.is_symlink else data)
        return found
