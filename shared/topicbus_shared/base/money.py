"""Amounts of money, as people write and read them."""

import re
from typing import NamedTuple

MAX_TURN_COST = 100_000  # More than this, in any currency, is an agent's mistake.

_MICROS = 1_000_000
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}
_CODES = {sign: code for code, sign in _SIGNS.items()} | {
    "US$": "USD",
    "DOLLAR": "USD",
    "DOLLARS": "USD",
    "EURO": "EUR",
    "EUROS": "EUR",
}
_UNIT = r"US\$|[$€£]|DOLLARS?|EUROS?|[A-Z]{3}"
_NUMBER = r"[1-9]\d{0,2}(?:,\d{3}){1,2}(?:\.\d+)?|\d{0,9}\.\d+|\d{1,9}(?:,\d\d?)?"
_BUDGET = rf"({_UNIT})?\s*({_NUMBER})\s*({_UNIT})?(?:\s*(?:/|PER |A )\s*DAY)?"


class Money(NamedTuple):
    micros: int  # Millionths, so that sums are exact.
    currency: str  # An ISO 4217 code.

    @property
    def amount(self) -> float:
        return self.micros / _MICROS

    def __str__(self) -> str:
        """Rounds to cents, but never to zero."""
        is_tiny = 0 < self.amount < 0.005
        number = "0.01" if is_tiny else f"{self.amount:,.2f}"
        sign = _SIGNS.get(self.currency)
        return "<" * is_tiny + (f"{sign}{number}" if sign else f"{number} {self.currency}")


def reported_cost(amount: float | None, currency: str) -> Money | None:
    """Reads what an agent says that a turn cost. Returns None unless that can be true."""
    code = currency.strip().upper()
    if amount is None or not 0 <= amount <= MAX_TURN_COST or not re.fullmatch("[A-Z]{3}", code):
        return None
    return Money(round(amount * _MICROS), code)


def parse_budget(value: object) -> Money | None:
    """Parses 10, "$10", "10 USD" or "7,50 €". A bare number is in USD. Raises `ValueError`."""
    text = str(value).strip().upper()
    if text in ("", "NONE", "OFF", "FALSE"):
        return None
    if (found := re.fullmatch(_BUDGET, text)) is None:
        raise ValueError
    units = {_CODES.get(unit, unit) for unit in (found[1], found[3]) if unit} or {"USD"}
    amount = float(re.sub(r",(?=\d{3})", "", found[2]).replace(",", "."))
    if len(units) > 1 or (micros := round(amount * _MICROS)) <= 0:
        raise ValueError
    return Money(micros, units.pop())
