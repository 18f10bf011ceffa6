"""The order in which a workspace's waiting prompts run.

Prompts that were moved ahead come first, in the order that they were moved. The others follow in the order
that they arrived. A prompt is moved ahead only once, since a second move would put it behind later ones.

A steering message, and a turn that goes on after a pause, are moved to the `FRONT`, before even those.
Several at the front tie, and run in the order that they arrived.

The journal and the leader's store each keep `rank` in an indexed column, and a handoff passes prompts on in
that order.
"""

FRONT = 0  # As `moved_at`. Counters start at 1.
MOVED_OFFSET = 2**62  # Above any counter, so a moved prompt's rank is always negative.


def rank(arrived_at: float, *, moved_at: int | None) -> float:
    """Ranks a prompt: the lowest runs first. Both arguments are values of counters that only rise."""
    return arrived_at if moved_at is None else moved_at - MOVED_OFFSET


def is_moved(prompt_rank: float) -> bool:
    return prompt_rank < 0


def would_move(prompt_rank: float, rank_before_it: float | None) -> bool:
    """Checks whether moving a prompt ahead would change its place. The first prompt has no rank before it."""
    return not is_moved(prompt_rank) and rank_before_it is not None and not is_moved(rank_before_it)
