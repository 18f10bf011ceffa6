"""When a host may take the lease from another, and to whom a leader hands it."""

from collections.abc import Mapping

OFFER_S = 3.0  # A standby's word that it reaches Telegram holds this long.


class LeaseWatch:
    """Owns the moment at which the lease that was last seen runs out. The caller supplies a steady clock.

    The database's clock counts only at the first look, so that a host that starts alone need not wait.
    Setting that clock later neither shortens a lease, nor makes one last for ever.
    """

    def __init__(self) -> None:
        self._seen: object = None
        self._runs_out_at = 0.0

    def has_run_out(self, version: object, left_s: float, lease_s: float, now: float) -> bool:
        """Records a look. `version` changes with each renewal, and `left_s` is the database's."""
        if version != self._seen:
            wait_s = min(left_s, lease_s) if self._seen is None else lease_s
            self._seen, self._runs_out_at = version, now + wait_s
        return now >= self._runs_out_at


def choose_successor(reached_telegram_at: Mapping[bytes, float], now: float) -> bytes | None:
    """Picks the first host that has just reached Telegram. A time after `now` is from a clock since reset."""
    return next((key for key, at in reached_telegram_at.items() if 0 <= now - at < OFFER_S), None)
