"""A digest's text. It is always one message: what does not fit is counted."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from topicbus_leader.model.digest import KEPT_TURNS, ToldTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.usage import NO_COST, total
from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, styled
from topicbus_leader.views.digest import Digest, Need, WorkspaceNews
from topicbus_shared.base.text import clip, plural
from topicbus_shared.base.times import show_when
from topicbus_shared.base.zones import load_zone

T = TypeVar("T")

_NAME_CHARS, _PROMPT_CHARS = 32, 60
_MARKS_PER_LINE = 4


class _Room(NamedTuple):
    """How much a layout lists."""

    needs: int
    workspaces: int  # In each section.
    turns: int  # Of each workspace.


# The first that fits is taken. What needs the user is the last to give way.
_ROOMS = (
    *(_Room(12, 10, turns) for turns in range(KEPT_TURNS, 0, -1)),
    *(_Room(12, workspaces, 1) for workspaces in (8, 6, 4, 3, 2, 1)),
    *(_Room(needs, 1, 1) for needs in (8, 4, 1)),
    _Room(0, 0, 0),
)


def message(digest: Digest, links: Mapping[str, str], *, is_late: bool = False) -> Text:
    """Lays the digest out for the chat. `links` has the addresses of workspaces' topics, by their ids."""
    layouts = (_DigestLayout(digest, room, links).text(is_late=is_late) for room in _ROOMS)
    return next(text for text in layouts if len(split(text)) == 1)


def describe_digest(digest: Digest) -> str:
    """Lays the digest out for a terminal, with every workspace."""
    return _DigestLayout(digest, _Room(sys.maxsize, sys.maxsize, KEPT_TURNS), {}).text().text


class _DigestLayout:
    def __init__(self, digest: Digest, room: _Room, links: Mapping[str, str]) -> None:
        self._digest = digest
        self._room = room
        self._links = links

    def text(self, *, is_late: bool = False) -> Text:
        digest, news = self._digest, self._digest.workspaces
        zone = load_zone(digest.zone) if digest.zone else None
        # A clock that was set back would put the last digest in the future.
        since = show_when(digest.since, digest.at, zone) if digest.since <= digest.at else "the last digest"
        working = [f"{digest.working} working"] * bool(digest.working)
        if digest.is_empty:
            return Text(" · ".join([f"☕ Nothing new since {since}", *working]))
        totals = filter(None, [f"Since {since}", _changes(news), _cost(news), "sent late" * is_late])
        # A phone's notification shows the first line.
        text = styled("bold", "☕ " + " · ".join(_counts(digest) + working or ["Digest"]))
        text += Text("\n") + styled("italic", " · ".join(totals))
        text += _section("✋", "Needs you", digest.needs, self._room.needs, self._need, _more_needs)
        failed = sorted((each for each in news if each.failed), key=lambda each: -each.failed)
        text += self._by_workspace("❌", "Failed", failed, self._failed, _turns(lambda each: each.failed))
        finished = [each for each in news if each.finished]
        text += self._by_workspace(
            "✅", "Finished", finished, self._finished, _turns(lambda each: each.finished)
        )
        heading = "Schedules so far" if digest.first else "Schedules"
        text += self._totals("⏰", heading, [each for each in news if _runs([each])], _runs)
        spent = [each for each in news if _changes_and_cost([each])]
        spent.sort(key=_weight, reverse=True)
        return text + self._totals("📊", "Changes and cost", spent, _changes_and_cost)

    def _by_workspace(
        self,
        icon: str,
        heading: str,
        news: Sequence[WorkspaceNews],
        entry: Callable[[WorkspaceNews], Text],
        summed: Callable[[Sequence[WorkspaceNews]], str],
    ) -> Text:
        def rest(unlisted: Sequence[WorkspaceNews]) -> str:
            return f"{plural(len(unlisted), 'more workspace')}: {summed(unlisted)}"

        return _section(icon, heading, news, self._room.workspaces, entry, rest)

    def _totals(
        self,
        icon: str,
        heading: str,
        news: Sequence[WorkspaceNews],
        summed: Callable[[Sequence[WorkspaceNews]], str],
    ) -> Text:
        return self._by_workspace(icon, heading, news, lambda e: self._title(e) + f" · {summed([e])}", summed)

    def _need(self, need: Need) -> Text:
        name = self._name(need.workspace_id, need.workspace) + " · " if need.workspace else Text()
        return name + _quoted(need.text)

    def _failed(self, news: WorkspaceNews) -> Text:
        return self._turn_list(news, news.failed, news.last_failed)

    def _finished(self, news: WorkspaceNews) -> Text:
        return self._turn_list(news, news.finished, news.last_finished)

    def _turn_list(self, news: WorkspaceNews, count: int, kept: Sequence[ToldTurn]) -> Text:
        listed, text = kept[-self._room.turns :], self._title(news)
        if count > len(listed):
            text += f" · the last{f' {len(listed)}' * (len(listed) > 1)} of {count:,}"
        for turn in listed:
            remarks = [turn.state] * (turn.state not in (TurnState.ANSWERED, TurnState.FAILED))
            remarks += ["retried"] * (turn.id in news.retried)
            line = f"\n“{clip(turn.prompt, _PROMPT_CHARS)}”" + f" ({', '.join(remarks)})" * bool(remarks)
            text += _quoted(line + f" → {turn.gist}" * bool(turn.gist))
        return text

    def _title(self, news: WorkspaceNews) -> Text:
        return self._name(news.workspace_id, news.workspace) + " (deleted)" * news.deleted

    def _name(self, workspace_id: str | None, name: str) -> Text:
        link, name = self._links.get(workspace_id or ""), clip(name, _NAME_CHARS)
        return styled("text_link", name, link) if link else styled("bold", name)


def _section(
    icon: str,
    heading: str,
    members: Sequence[T],
    room: int,
    entry: Callable[[T], Text],
    rest: Callable[[Sequence[T]], str],
) -> Text:
    if not members:
        return Text()
    text = Text(f"\n\n{icon} ") + styled("bold", heading)
    for member in members[:room]:
        text += Text("\n") + entry(member)
    return text + f"\n… and {rest(members[room:])}" if members[room:] else text


def _quoted(words: str) -> Text:
    """A message can hold only so many marks, so one line must not use them up."""
    return Text(words, unlinked(words).marks[:_MARKS_PER_LINE])


def _counts(digest: Digest) -> list[str]:
    needing = len({need.workspace_id for need in digest.needs})
    counts = {
        "needs you" if needing == 1 else "need you": needing,
        "failed": sum(each.failed for each in digest.workspaces),
        "finished": sum(each.finished for each in digest.workspaces),
        "stopped": sum(each.stopped for each in digest.workspaces),
    }
    return [f"{count:,} {word}" for word, count in counts.items() if count]


def _more_needs(needs: Sequence[Need]) -> str:
    kinds = Counter(need.kind for need in needs)
    nouns = {"held": "group of held messages", "offline": "offline workspace", "check": "failed check"}
    return f"{len(needs):,} more: " + ", ".join(plural(n, nouns.get(kind, kind)) for kind, n in kinds.items())


def _turns(count: Callable[[WorkspaceNews], int]) -> Callable[[Sequence[WorkspaceNews]], str]:
    return lambda news: plural(sum(map(count, news)), "turn")


def _runs(news: Sequence[WorkspaceNews]) -> str:
    counts = {"late": sum(e.late_runs for e in news), "skipped": sum(e.skipped_runs for e in news)}
    return ", ".join(f"{plural(count, 'run')} {word}" for word, count in counts.items() if count)


def _changes(news: Sequence[WorkspaceNews]) -> str:
    files = sum(each.files for each in news)
    added, removed = sum(each.added for each in news), sum(each.removed for each in news)
    return f"{plural(files, 'file change')}, +{added:,} −{removed:,}" if files else ""


def _cost(news: Sequence[WorkspaceNews]) -> str:
    """Words the money, or else the tokens. A cost that is not known is never shown as zero."""
    usage = total(each.usage for each in news)
    if not usage.costs:
        return f"{usage.tokens:,} tokens, {usage.shown_cost}" * bool(usage.tokens)
    unknown = f" + {plural(usage.turns_without_cost, 'turn')} with {NO_COST}"
    return usage.shown_cost + unknown * bool(usage.turns_without_cost)


def _weight(news: WorkspaceNews) -> tuple[int, int, int]:
    return sum(cost.micros for cost in news.usage.costs), news.added + news.removed, news.usage.tokens


def _changes_and_cost(news: Sequence[WorkspaceNews]) -> str:
    return " · ".join(filter(None, [_changes(news), _cost(news)]))
