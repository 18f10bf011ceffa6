"""Steps for tests of an in-process follower in a real repository."""

import asyncio
import subprocess

from msgspec.structs import replace

from tests.follower.fakes import until
from topicbus_follower.runners.base import TurnResult
from topicbus_protocol.items import Card, GitAction, GitProposal, Notice, Patch, TurnOutcome


async def act(follower, action):
    """Delivers a git action, and waits for its report."""
    seen = len(follower.leader.reports)
    await follower.leader.deliver(action)

    def results():
        return [
            r for r in follower.leader.reports[seen:] if isinstance(r, Notice | Patch | GitProposal | Card)
        ]

    return (await until(results, f"the result of /{action.what}"))[0]


async def confirm(follower, proposal):
    return await act(follower, replace(proposal.action, confirmed=True))


async def edit(follower, prompt_id, **files):
    """Runs a turn that writes these files."""

    async def write(prompt, host):
        for name, text in files.items():
            (follower.path / name).write_text(text)
        return TurnResult(TurnOutcome.ANSWERED, "done")

    follower.runner.script = write
    ended = await follower.ask(prompt_id, f"edit {prompt_id}")
    follower.runner.script = None
    return ended


async def shell(follower, prompt_id, script):
    """Runs a turn that runs this script."""

    async def run(prompt, host):
        command = [
            "sh",
            "-ec",
            f'git() {{ command git -c user.name=t -c user.email=t@example.com "$@"; }}; {script}',
        ]
        await asyncio.to_thread(subprocess.run, command, cwd=follower.path, check=True)
        return TurnResult(TurnOutcome.ANSWERED, "done")

    follower.runner.script = run
    ended = await follower.ask(prompt_id, f"turn {prompt_id}")
    assert ended.outcome is TurnOutcome.ANSWERED, ended.detail
    return ended


async def undo(follower, argument=""):
    proposal = await act(follower, GitAction("undo", argument))
    assert isinstance(proposal, GitProposal), proposal
    return await confirm(follower, proposal)
