"""The demo's sample repositories: three that it serves when it is given none, and two more for /open."""

import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path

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
            "    def test_discount(self):\n        self.assertEqual(total([1000], 0.25), 750)\n"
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
    },
    "mobile": {
        "README.md": "# mobile\n\nThe shop's app.\n",
        "strings.json": '{"cart": "Your cart", "pay": "Pay now"}\n',
    },
}
SERVED = ("api", "web", "docs")
UNOPENED = ("billing", "mobile")

_SETTINGS = (
    "user.name=demo",
    "user.email=demo@example.com",
    "commit.gpgsign=false",
    "core.hooksPath=/dev/null",
)


def make_samples(root: Path, names: Sequence[str]) -> list[Path]:
    for name in names:
        (root / name).mkdir(parents=True)
        for file, text in _FILES[name].items():
            (root / name / file).write_text(text)
        with contextlib.suppress(OSError):  # Without git, there is just no /diff or /undo to try.
            for command in (["init"], ["add", "--all"], ["commit", "--message=Start"]):
                git = ["git", *(word for setting in _SETTINGS for word in ("-c", setting))]
                subprocess.run([*git, *command], cwd=root / name, capture_output=True)
    return [root / name for name in names]
