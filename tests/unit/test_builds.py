"""A build names the installed code, and a running process keeps its own when that is upgraded."""

import importlib
import shutil
import sys

import pytest

from topicbus_shared.process import build
from topicbus_shared.process.pinned_code import pin_code


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package, of which only the top is imported."""
    (root := tmp_path / "site/sample").joinpath("inner").mkdir(parents=True)
    for file in ("__init__.py", "late.py", "inner/__init__.py", "inner/deep.py"):
        (root / file).write_text("BUILD = 'old'\n")
    monkeypatch.syspath_prepend(root.parent)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    importlib.import_module("sample")
    yield root
    for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
        del sys.modules[name]


def test_a_late_import_gets_the_code_that_the_process_started_with(package):
    pin_code("sample")
    (package / "late.py").write_text("BUILD = 'newer'\n")
    shutil.rmtree(package / "inner")

    assert importlib.import_module("sample.late").BUILD == "old"
    assert importlib.import_module("sample.inner.deep").BUILD == "old"


def test_a_build_depends_on_the_source_alone(package):
    first = build.read_build(["sample"])
    (package / "late.py").write_text("BUILD = 'old'\n")
    (package / "notes.txt").write_text("Not code.")
    importlib.import_module("sample.late")  # It may leave bytecode.
    assert build.read_build(["sample"]) == first

    (package / "inner/deep.py").write_text("BUILD = 'new'\n")
    assert build.read_build(["sample"]) != first
