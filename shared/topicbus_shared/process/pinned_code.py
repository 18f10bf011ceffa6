"""Keeps a long-running process on its own build, when the files are upgraded under it.

Some modules are imported on first use, which may be days after the start. Read from the disk, such a module
would be new code among old. So their source is kept in memory, and used if the file has changed or gone.
"""

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType

from topicbus_shared.process.build import read_source, source_files


def pin_code(*packages: str) -> None:
    """Pins the modules of these packages that are not imported yet. Call it as the process starts."""
    pinned = {
        module: (path, read_source(path))
        for module, path in source_files(packages)
        if module not in sys.modules
    }
    sys.meta_path.insert(0, _PinnedFinder(pinned))


class _PinnedFinder:
    def __init__(self, pinned: dict[str, tuple[str, bytes]]) -> None:
        self._pinned = pinned

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._pinned:
            return None
        file, source = self._pinned[name]
        if os.path.exists(file) and read_source(file) == source:
            return None  # The usual import is faster, since it has the bytecode.
        return spec_from_file_location(name, file, loader=_PinnedLoader(name, file, source))


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, file: str, source: bytes) -> None:
        super().__init__(name, file)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)
