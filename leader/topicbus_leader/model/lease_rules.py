"""When a host may take the lease from another."""

_FRESH_S = 1.0  # A renewal that shows within this time of the last look has happened just now.


class LeaseWatch:
    """Owns the moment at which the lease that was last seen runs out. The caller supplies a steady clock.

    The database's clock counts only at a first look. So setting it neither shortens a lease that is being
    renewed, nor makes one last for ever.
    """

    def __init__(self) -> None:
        self._seen: object = None
        self._looked_at: float | None = None
        self._runs_out_at = 0.0

    def has_run_out(self, version: object, left_s: float, lease_s: float, now: float) -> bool:
        """Records a look. `version` changes with each renewal, and `left_s` is the database's."""
        if version != self._seen:
            is_fresh = self._looked_at is not None and now - self._looked_at < _FRESH_S
            self._seen, self._runs_out_at = version, now + (lease_s if is_fresh else min(left_s, lease_s))
        self._looked_at = now
        return now >= self._runs_out_at
