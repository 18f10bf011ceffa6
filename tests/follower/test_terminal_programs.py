"""Which terminal program an agent has, and on which session that program ended."""

import json
import os
import uuid

import pytest

from topicbus_follower.desk.files import TerminalRun
from topicbus_follower.runners.dialects import terminal_program_of
from topicbus_follower.runners.presets import PRESETS


def run_with(tmp_path, notes, session="old"):
    (tmp_path / "notes").write_text("\n".join(map(str, notes)))
    return TerminalRun(("x",), str(tmp_path), session, "new", str(tmp_path / "notes"), 0)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((spec.command, name) for name, spec in PRESETS.items()),
        (["/opt/bin/codex-acp", "--verbose"], "codex"),
        (["npx", "-y", "@agentclientprotocol/claude-agent-acp@0.101.0"], "claude"),
        (["docker", "run", "claude-agent-acp"], None),
        (["npx"], None),
    ],
)
def test_an_agent_is_known_by_its_program(command, name):
    assert getattr(terminal_program_of(command), "name", None) == name


def test_claude_s_last_hook_counts_if_anything_was_said_in_that_session(tmp_path):
    (tmp_path / "said").touch()
    said, empty, old = (
        json.dumps({"session_id": name, "transcript_path": str(tmp_path / name)})
        for name in ("said", "empty", "old")
    )
    last_session = terminal_program_of(["claude-agent-acp"]).last_session

    assert last_session(run_with(tmp_path, [old, said, '{"session_id": "cut sh'])) == "said"
    assert last_session(run_with(tmp_path, [said, empty])) == ""
    assert last_session(run_with(tmp_path, [said, old])) == "old"
    assert last_session(run_with(tmp_path, [])) == "old"
    assert last_session(run_with(tmp_path, [], session="")) == "new"


def test_codex_ended_on_the_last_written_of_the_sessions_that_it_had_open(tmp_path):
    first, last, subagent, elsewhere, unused = (str(uuid.uuid4()) for _ in range(5))
    (day := tmp_path / "sessions/2026/01/02").mkdir(parents=True)
    for at, session in enumerate([first, last, subagent, elsewhere]):
        rollout = day / f"rollout-2026-01-02T03-04-05-{session}.jsonl"
        rollout.write_text(
            json.dumps({"payload": {"source": {"subagent": {}} if session == subagent else "cli"}})
        )
        os.utime(rollout, (at, at))
    locks = [tmp_path / f"thread-writer-locks/{session}.lock" for session in (last, first, subagent, unused)]
    last_session = terminal_program_of(["codex-acp"]).last_session

    assert last_session(run_with(tmp_path, locks)) == last
    assert last_session(run_with(tmp_path, locks[-1:])) == "old"
