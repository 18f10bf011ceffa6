"""The demo's sample repositories: three that it serves when it is given none, and two more for /open."""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

_FILES = {
    "api": {
        "README.md": "# api\n\nPrices for the shop. `python3 -m unittest` runs the tests.\n",
        "prices.py": (
            "def total(prices: list[int], discount: float = 0) -> int:\n"
            '    """In cents, rounded once at the end."""\n'
            "    return round(sum(prices) * (1 - discount))\n"
        ),
        "test_prices.py": (
            "import unittest\n\nfrom prices import total\n\n\n"
            "class Total(unittest.TestCase):\n"
            "    def test_sum(self):\n        self.assertEqual(total([250, 100]), 350)\n\n"
            "    def test_discount(self):\n        self.assertEqual(total([1001], 0.25), 751)\n"
        ),
    },
    "web": {
        "README.md": "# web\n\nThe shop's front page.\n",
        "index.html": '<!doctype html>\n<h1>Shop</h1>\n<script src="cart.js"></script>\n',
        "cart.js": "export const count = (cart) => cart.reduce((sum, item) => sum + item.quantity, 0);\n",
    },
    "docs": {
        "README.md": "# docs\n\nThe shop's manual.\n",
        "returns.md": "# Returns\n\nAnything can be sent back within 30 days.\n",
    },
    "billing": {
        "README.md": "# billing\n\nThe shop's invoices.\n",
        "tax.py": "def with_tax(cents: int) -> int:\n    return round(cents * 1.2)\n",
        "test_tax.py": (
            "import unittest\n\nfrom tax import with_tax\n\n\nclass Tax(unittest.TestCase):\n"
            "    def test_rate(self):\n        self.assertEqual(with_tax(1000), 1200)\n"
        ),
    },
    "mobile": {
        "README.md": "# mobile\n\nThe shop's app.\n",
        "strings.json": '{"cart": "Your cart", "pay": "Pay now"}\n',
    },
}
SERVED = ("api", "web", "docs")
UNOPENED = ("billing", "mobile")
CHECKED = ("api", "billing")  # They have tests.

# The path is all that git reads of a file URL. The host makes /ship choose `gh`, and so the stand-in.
_REMOTE = "file://github.invalid{}"
_IDENTITY = {"NAME": "Demo", "EMAIL": "demo@example.com"}


def isolate(scratch: Path) -> dict[str, str]:
    """Installs the stand-ins for `gh` and `glab`. Returns the variables for a process that serves samples.

    With them, git has an identity, reads none of the user's settings and hooks, and reaches no other host.
    """
    programs = scratch / "bin"
    programs.mkdir()
    command = shlex.join([sys.executable, "-P", "-m", "topicbus.demo.forge", str(scratch / "pulls.json")])
    for name in ("gh", "glab"):
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o700)
    settings = scratch / "gitconfig"
    settings.write_text(f"[core]\nexcludesFile = {os.devnull}\nattributesFile = {os.devnull}\n")
    return {
        "PATH": os.pathsep.join([str(programs), *os.get_exec_path()]),
        "GIT_CONFIG_GLOBAL": str(settings),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": "0",
        "GIT_CONFIG_PARAMETERS": "",
        "GIT_TEMPLATE_DIR": "",
        "GIT_ALLOW_PROTOCOL": "file",
        **{
            f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _IDENTITY.items()
        },
    }


def make_samples(root: Path, names: Sequence[str], env: Mapping[str, str]) -> list[Path]:
    """Makes each repository in `root`, and its remote in a directory beside that."""
    for name in names:
        (root / name).mkdir(parents=True)
        for file, text in {".gitignore": "__pycache__/\n", **_FILES[name]}.items():
            (root / name / file).write_text(text)
        remote = str(root.with_name("remotes") / f"{name}.git")
        with contextlib.suppress(OSError):  # Without git, there is just no /diff or /ship to try.
            for command in (
                ["init", "--initial-branch=main"],
                ["add", "--all"],
                ["commit", "--message=Start"],
                ["init", "--bare", "--initial-branch=main", remote],
                ["remote", "add", "origin", _REMOTE.format(quote(os.fsencode(remote)))],
                ["push", "--set-upstream", "origin", "main"],
            ):
                subprocess.run(["git", *command], cwd=root / name, env=env, capture_output=True)
    return [root / name for name in names]
