"""Which messages a patch comes as, and the process that makes its page."""

import asyncio
import subprocess
import sys

import pytest

from tests.leader.rig import Rig
from topicbus_leader.turns import patches, rendering
from topicbus_protocol.items import Patch


def patch_of(lines, width=1, title="Changes:"):
    return Patch(title, f"diff --git a/a.py b/a.py\n@@ -0,0 +1,{lines} @@\n" + f"+{'x' * width}\n" * lines)


def messages(patch, page=b"<html>"):
    api = Rig().workspace("api")
    patches.show(api.rig.tx, api.id, patch, page if patches.is_long(patch) else b"")
    return [(each.upload and each.upload.name, each.text.text[:8]) for each in api.rig.send_all()]


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (patch_of(20), [(None, "Changes:")]),
        (patch_of(60), [(None, "Changes:"), ("changes.html", "")]),
        (patch_of(20, width=100), [(None, "Changes:"), ("changes.html", "")]),
        (patch_of(2000), [("changes.patch", ""), ("changes.html", "Changes:")]),
        (patch_of(2000, title="t" * 1000), [(None, "t" * 8), ("changes.patch", ""), ("changes.html", "")]),
    ],
    ids=["one screen", "many lines", "lines that wrap", "too long for a message", "too long for a caption"],
)
def test_a_patch_past_one_screen_also_comes_as_a_page(patch, expected):
    assert messages(patch) == expected


@pytest.mark.parametrize("command", [("/nonexistent/python",), ("/bin/sh", "-c", "exit 3"), ("sleep", "600")])
def test_the_patch_comes_without_its_page_if_the_process_fails(monkeypatch, caplog, command):
    monkeypatch.setattr(rendering, "_PAGE_COMMAND", command)
    monkeypatch.setattr(rendering, "PAGE_TIMEOUT_S", 0.1)

    page = asyncio.run(rendering.diff_page(patch_of(2000)))

    assert messages(patch_of(2000), page) == [(None, "Changes:"), ("changes.patch", "")]
    assert "A diff goes without its page" in caplog.text


def test_the_code_that_takes_reports_imports_nothing_of_the_page():
    code = "import sys, topicbus_leader.turns.reports; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout

    assert "turns.rendering" in modules and "pygments" not in modules and "diff_page" not in modules
