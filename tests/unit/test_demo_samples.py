"""The demo's sample repositories, and its agent's edits of them."""

import asyncio
import os
import subprocess

import pytest

from topicbus.demo.coding import CHECK, Coder
from topicbus.demo.samples import isolate, make_samples


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a line in the sample `api`, for a user whose own git settings and `gh` would fail it."""
    home = tmp_path / "home"
    home.mkdir()
    for name in ("pre-commit", "gh", "glab"):
        (home / name).write_text("#!/bin/sh\nexit 9\n")
        (home / name).chmod(0o700)
    (home / ".gitconfig").write_text(
        f"[core]\nhooksPath = {home}\n[commit]\ngpgSign = true\n[user]\nuseConfigOnly = true\n"
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    scratch = tmp_path / "a 100% odd place"
    scratch.mkdir()
    env = os.environ | isolate(scratch)
    monkeypatch.chdir(*make_samples(scratch / "code", ["api"], env))
    return lambda line: subprocess.run(line, shell=True, env=env, capture_output=True, text=True)


def coder(*, is_hasty=False, is_allowed=True):
    async def may_write(before, after):
        return is_allowed

    return Coder(may_write, is_hasty=is_hasty)


def test_git_and_the_forge_use_nothing_of_the_user_s(shell):
    assert shell("git commit --allow-empty -m More && git push").returncode == 0
    assert "stand-in" in shell("glab mr list").stderr
    assert "'ssh' not allowed" in shell("git ls-remote ssh://127.0.0.1:1/x").stderr


def test_only_the_hasty_agent_s_coupons_fail_the_check_until_they_are_fixed(shell):
    asyncio.run(coder().add("coupons"))
    assert "Ran 10 tests" in (run := shell(CHECK)).stderr and run.returncode == 0
    shell("git stash --include-untracked")

    asyncio.run(coder(is_hasty=True).add("coupons"))
    assert "FAIL: test_minimum" in shell(CHECK).stderr
    asyncio.run(coder().fix())
    assert shell(CHECK).returncode == 0


def test_a_rejected_edit_and_a_fix_of_no_known_bug_change_nothing(shell):
    assert "leave the files" in asyncio.run(coder(is_allowed=False).break_rounding())
    assert "I see none" in asyncio.run(coder().fix())
    assert shell("git status --porcelain").stdout == ""
