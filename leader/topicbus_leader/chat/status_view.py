"""The part of /status that is about one workspace. A fact that may have changed since is given its age."""

from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.store.last_checks import LastCheck
from topicbus_leader.store.workspace_facts import KnownFacts
from topicbus_leader.views.activity import WorkspaceSummary
from topicbus_protocol import capabilities
from topicbus_protocol.items import GitFacts, SettingsInForce, WorkspaceFacts
from topicbus_shared.base.text import clip, plural
from topicbus_shared.base.times import show_age

_MAX_NAME_CHARS = 60


def describe(
    summary: WorkspaceSummary,
    follower: FollowerRecord,
    known: KnownFacts,
    fresh: WorkspaceFacts | None,
    check: LastCheck | None,
    now: float,
) -> Text:
    """`fresh` is what the follower has just reported, if it did so in time."""
    state = ", ".join(filter(None, [summary.activity, summary.remark]))
    if fresh:
        lines = _git_lines(fresh.git)
    else:
        lines = [f"{line} ({show_age(known.git_at, now)})" for line in _git_lines(known.git)]
    if check:
        lines.append(_check_line(check, now))
    if follower.is_reachable and follower.process and follower.process.running_command:
        lines.append(f"⏳ Running {follower.process.running_command}. /stop ends it.")
    lines += _agent_lines(follower, known, fresh, now)
    heading = styled("bold", f"{summary.binding.slot_label} · {summary.name}") + f": {state}"
    text = heading + unlinked("".join(f"\n{line}" for line in lines))
    if fresh is None and follower.is_reachable:
        is_old = follower.lacks(capabilities.FACTS)
        cause = (
            "Upgrade its follower to see its branch and model."
            if is_old
            else "Its follower has not answered yet."
        )
        text += Text("\n") + styled("italic", cause)
    return text


def _git_lines(git: GitFacts | None) -> list[str]:
    if git is None:
        return []
    if git.failure:
        return [f"⚠️ {git.failure}"]
    files = "Nothing uncommitted"
    if git.uncommitted:
        conflicts = f", {git.conflicts:,} in conflict" if git.conflicts else ""
        files = f"{plural(git.uncommitted, 'uncommitted file')}{conflicts}: {git.files}"
    return [f"🌿 {_position(git)}", f"📝 {files}"]


def _position(git: GitFacts) -> str:
    branch, other = clip(git.branch, _MAX_NAME_CHARS), clip(git.compared_to, _MAX_NAME_CHARS)
    if not branch:
        return f"No branch, at {git.commit}"
    if not git.commit:
        return f"{branch}, with no commit yet"
    if git.ahead and git.behind:
        return f"{branch}, {git.ahead:,} ahead of {other} and {git.behind:,} behind"
    if git.ahead:
        return f"{branch}, {git.ahead:,} ahead of {other}"
    if git.behind:
        return f"{branch}, {git.behind:,} behind {other}"
    return f"{branch}, level with {other}" if other else branch


def _check_line(check: LastCheck, now: float) -> str:
    line = f"Check {check.summary} ({show_age(check.at, now)})"
    if not check.is_current:
        return f"⚪ {line}, but files have changed since"
    return f"{'✅' if check.passed else '❌'} {line}"


def _agent_lines(
    follower: FollowerRecord, known: KnownFacts, fresh: WorkspaceFacts | None, now: float
) -> list[str]:
    if follower.process is None:
        return []
    agent = clip(follower.process.agent, _MAX_NAME_CHARS) or "Agent"
    if fresh and fresh.settings:
        agent = " · ".join([agent, *_settings(fresh.settings)])
    else:
        if follower.is_reachable and follower.process.asleep:
            agent += ", asleep"
        if known.settings and (settings := _settings(known.settings)):
            agent = f"{' · '.join([agent, *settings])} ({show_age(known.settings_at, now)})"
    lines = [f"🤖 {agent}"]
    if fresh and fresh.sandboxed:
        lines.append("🔒 In a sandbox" + ", with edits and commands allowed unasked" * fresh.auto_allows)
    if fresh and fresh.context_percent:
        lines.append(f"🧠 Context {fresh.context_percent}% full")
    elif known.context_percent:
        lines.append(f"🧠 Context {known.context_percent}% full ({show_age(known.context_at, now)})")
    return lines


def _settings(settings: SettingsInForce) -> list[str]:
    named = (("model", settings.model), ("effort", settings.effort), ("mode", settings.mode))
    return [f"{kind} {clip(name, _MAX_NAME_CHARS)}" for kind, name in named if name]
