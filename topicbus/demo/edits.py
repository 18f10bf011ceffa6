"""The edits that the demo's agent knows by heart. They fit the sample `api`. No I/O."""

import re
from collections.abc import Mapping
from typing import NamedTuple

NOTES_FILE = "NOTES.md"

Files = Mapping[str, str]  # The text of each, by its name.


class Bug(NamedTuple):
    """A mistake that the sample's tests catch."""

    file: str
    right: str
    wrong: str
    effect: str  # Follows the file's name.

    def put_in(self, files: Files) -> dict[str, str]:
        return _replace(files, self.file, self.right, self.wrong)

    def take_out(self, files: Files) -> dict[str, str]:
        return _replace(files, self.file, self.wrong, self.right)


_COUPONS = '''\
"""Codes that take money off a cart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Coupon:
    percent: int = 0
    cents: int = 0
    minimum: int = 0  # The smallest cart that it applies to.


COUPONS = {
    "WELCOME": Coupon(percent=10),
    "FIVER": Coupon(cents=500),
    "BIGCART": Coupon(percent=20, minimum=10_000),
}


def find(code: str) -> Coupon:
    """Case and spaces do not matter, since people type these."""
    try:
        return COUPONS[code.strip().upper()]
    except KeyError:
        raise ValueError(f"There is no coupon {code!r}.") from None


def saving(cart: int, code: str) -> int:
    """In cents, and never more than the cart is worth."""
    coupon = find(code)
    if cart < coupon.minimum:
        return 0
    return min(cart, coupon.cents + cart * coupon.percent // 100)


def describe(code: str) -> str:
    """Words a coupon for the cart's page."""
    coupon = find(code)
    amount = f"{coupon.percent}%" if coupon.percent else f"{coupon.cents / 100:.2f}"
    condition = f" from {coupon.minimum / 100:.2f}" if coupon.minimum else ""
    return f"{amount} off{condition}"


def best(cart: int, codes: list[str]) -> str:
    """Only one coupon counts for a cart, so this picks the one that saves most."""
    return max(codes, key=lambda code: saving(cart, code))
'''
_COUPON_TESTS = """\
import unittest

from coupons import best
from prices import total


class Coupons(unittest.TestCase):
    def test_percent(self):
        self.assertEqual(total([1000], code=" welcome "), 900)

    def test_no_code(self):
        self.assertEqual(total([1000], code=""), 1000)

    def test_discount_comes_after_the_coupon(self):
        self.assertEqual(total([1500], 0.1, code="FIVER"), 900)

    def test_odd_cents_are_not_given_away(self):
        self.assertEqual(total([999], code="WELCOME"), 900)

    def test_minimum(self):
        self.assertEqual(total([9999], code="BIGCART"), 9999)
        self.assertEqual(total([10_000], code="BIGCART"), 8000)

    def test_never_below_zero(self):
        self.assertEqual(total([300], code="FIVER"), 0)

    def test_best(self):
        self.assertEqual(best(2000, ["WELCOME", "FIVER"]), "FIVER")
        self.assertEqual(best(9000, ["WELCOME", "FIVER"]), "WELCOME")

    def test_unknown_code(self):
        with self.assertRaises(ValueError):
            total([1000], code="FREE")
"""

_COUPONS_IN_PRICES = (
    ("def total(", "from coupons import saving\n\n\ndef total("),
    ("discount: float = 0)", 'discount: float = 0, code: str = "")'),
    ("    return ", "    cart = sum(prices)\n    cart -= saving(cart, code) if code else 0\n    return "),
    ("(sum(prices) *", "(cart *"),
)

EDITED_FILES = ("README.md", "prices.py", "coupons.py", "test_coupons.py", NOTES_FILE)
ROUNDING_BUG = Bug("prices.py", "return round(", "return int(", "cut off the fraction instead of rounding")
HASTY_BUG = Bug(
    "coupons.py", "cart < coupon.minimum", "cart <= coupon.minimum", "refused a cart at the minimum"
)
BUGS = (ROUNDING_BUG, HASTY_BUG)


def add_coupons(files: Files, *, is_hasty: bool) -> dict[str, str]:
    """Gives the files that change. A hasty agent makes a mistake, and forgets the README."""
    changed = {"coupons.py": _COUPONS, "test_coupons.py": _COUPON_TESTS, "prices.py": files["prices.py"]}
    for old, new in _COUPONS_IN_PRICES:
        changed |= _replace(changed, "prices.py", old, new)
    if is_hasty:
        return changed | HASTY_BUG.put_in(changed)
    return changed | {"README.md": f"{files.get('README.md', '')}\n`total` takes a coupon's `code`.\n"}


def add_note(files: Files, words: str) -> dict[str, str]:
    """Appends a line, so that two branches which each add one conflict."""
    notes = files.get(NOTES_FILE, "# Notes\n\n")
    return {NOTES_FILE: f"{notes}- {' '.join(words.split())}\n"}


def keep_both_sides(conflicted: str) -> str:
    return re.sub(r"(?m)^(<{7} .*|={7}|>{7} .*)\n", "", conflicted)


def _replace(files: Files, name: str, old: str, new: str) -> dict[str, str]:
    return {name: files[name].replace(old, new, 1)} if old in files.get(name, "") else {}
