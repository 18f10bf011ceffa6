"""What a digest holds: what needs the user now, and what has happened since the last digest."""

import time
from collections.abc import Iterator
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from topicbus_leader.model.digest import Tally, ToldTurn
from topicbus_leader.model.events import ApprovalOpened
from topicbus_leader.model.state import ApprovalRecord, WorkspaceRecord, id_after_retry
from topicbus_leader.store import (
    approval_records,
    bindings,
    digests,
    event_log,
    followers,
    last_checks,
    lookup,
    races,
    records,
    schedules,
    unrouted,
)
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.turns.races import race_standings
from topicbus_leader.views import leadership
from topicbus_shared.base.text import excerpt, plural
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader


class NeedKind(StrEnum):
    """Why the user is needed. A digest lists them in this order."""

    REQUEST = "request"
    HELD = "held"
    OFFLINE = "offline"
    PAUSE = "pause"
    CHECK = "check"
    RACE = "race"


class Need(Struct, frozen=True):
    kind: NeedKind
    workspace_id: str | None  # Held messages have no workspace yet.
    workspace: str | None
    text: str


class WorkspaceNews(Tally, frozen=True, omit_defaults=False, kw_only=True):
    workspace_id: str
    workspace: str
    deleted: bool
    retried: list[str]  # The ids of those in `last_failed` that have been queued again.


class Digest(Struct, frozen=True):
    at: float
    since: float
    first: bool
    working: int  # Workspaces with a turn running.
    needs: list[Need]
    workspaces: list[WorkspaceNews]  # Pinned ones first, and then the busiest.
    zone: str | None = None  # The user's, if they have set one.

    @property
    def is_empty(self) -> bool:
        return not (self.needs or self.workspaces)


def read_digest(home: Home) -> Digest:
    """Reads what the next digest would say. It needs no leader, and moves no mark."""
    require_local(home)
    with read_snapshot(home) as db:
        now = time.time()
        if db is None:
            return Digest(now, now - digests.FIRST_SPAN_S, True, 0, [], [])
        return compose(db, now, has_leader=leadership.has_leader(db, home))


def digest_as_json(digest: Digest) -> object:
    """Gives costs as amounts by currency, and not as they are stored."""
    fields = msgspec.to_builtins(digest)
    for shown, news in zip(fields["workspaces"], digest.workspaces, strict=True):
        del shown["usage"]
        shown["tokens"], shown["turns_without_cost"] = news.usage.tokens, news.usage.turns_without_cost
        shown["costs"] = {cost.currency: cost.amount for cost in news.usage.costs}
    return fields


def compose(db: Reader, now: float, *, has_leader: bool = True) -> Digest:
    mark, needs, working = digests.mark(db, now), [], 0
    known = {workspace.id: workspace for workspace in records.workspaces(db)}
    for binding in bindings.live(db):
        workspace = known[binding.workspace_id]
        # Straight after a failover, when a late digest is due, no follower has registered yet.
        is_away = not has_leader or followers.get(db, workspace.id).is_away
        working += bool(workspace.running) and not is_away
        needs += [
            Need(kind, workspace.id, lookup.shown_name(db, binding), text)
            for kind, text in _needs_of(db, workspace, now, is_away=is_away)
        ]
    needs += _undecided_races(db, now)
    if held := unrouted.count(db):
        needs.append(
            Need(NeedKind.HELD, None, None, f"{plural(held, 'message')} held for want of a workspace")
        )
    needs.sort(key=lambda need: list(NeedKind).index(need.kind))
    news = [_news(db, known[key], tally) for key, tally in digests.tallies(db, mark).items()]
    news.sort(key=lambda each: (not known[each.workspace_id].pinned, -each.finished, each.workspace))
    return Digest(now, mark.since, mark.is_first, working, needs, news, schedules.chosen_zone(db))


def _needs_of(
    db: Reader, workspace: WorkspaceRecord, now: float, *, is_away: bool
) -> Iterator[tuple[NeedKind, str]]:
    if approvals := approval_records.open_in(db, workspace.id):
        others = f" (+{len(approvals) - 1} more)" * (len(approvals) > 1)
        yield NeedKind.REQUEST, _question(db, approvals[0]) + others
    if workspace.archived or workspace.settled_at is not None or workspace.is_snoozed(now):
        return  # The user has put it aside.
    waiting = f", {workspace.waiting:,} waiting" * bool(workspace.waiting)
    if is_away and workspace.is_busy:
        yield NeedKind.OFFLINE, f"offline{' during a turn' * bool(workspace.running)}{waiting}"
    # The user knows of a visit to the desk and of the budget, which matter only if they hold work up.
    if workspace.pause and (workspace.waiting or workspace.pause.turn_id):
        yield NeedKind.PAUSE, workspace.pause.describe(now) + waiting
    if last_checks.is_failing(db, workspace.id) and (check := last_checks.get(db, workspace.id)):
        yield NeedKind.CHECK, f"check {excerpt(check.summary)}"


def _question(db: Reader, approval: ApprovalRecord) -> str:
    for entry in list(event_log.of_turn(db, approval.turn_id)):
        if isinstance(opened := entry.event, ApprovalOpened) and opened.approval_id == approval.id:
            return f"asks: {excerpt(opened.asked.title)}"
    return "waits for your answer"


def _undecided_races(db: Reader, now: float) -> Iterator[Need]:
    for race in races.every(db):
        if race.kept or race.keeping or race.is_ending:
            continue
        if not any(each.holds_up_race for each in race_standings.standings(db, race, now)):
            name = lookup.shown_name_of(db, race.workspace_id)
            yield Need(NeedKind.RACE, race.workspace_id, name, f"race undecided: “{race.summary}”")


def _news(db: Reader, workspace: WorkspaceRecord, tally: Tally) -> WorkspaceNews:
    return WorkspaceNews(
        **asdict(tally),
        workspace_id=workspace.id,
        workspace=lookup.shown_name_of(db, workspace.id),
        deleted=workspace.deleted,
        retried=[turn.id for turn in tally.last_failed if _was_retried(db, turn)],
    )


def _was_retried(db: Reader, turn: ToldTurn) -> bool:
    return records.turn(db, id_after_retry(turn.id)) is not None
