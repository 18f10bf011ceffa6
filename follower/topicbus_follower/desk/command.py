"""What a follower records for `topicbus desk` and /desk as it starts. It must not import the slow ACP SDK."""

import os
from collections.abc import Sequence

from topicbus_follower.plan import FollowerPlan
from topicbus_follower.runners.presets import PRESETS, program_of
from topicbus_shared.base.naming import topicbus_command
from topicbus_shared.base.text import encodable
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import desk
from topicbus_shared.process.supervision import is_supervised


def desk_command(acp_command: Sequence[str]) -> str:
    """Makes the start of the command that /desk shows. It is empty if the agent has no terminal program."""
    has_program = any(spec.command[0] == program_of(acp_command) for spec in PRESETS.values())
    return encodable(f"{topicbus_command(os.environ)} desk") if has_program else ""


def record_served(tx: Tx, plan: FollowerPlan) -> None:
    workspace, runner = plan.workspace, plan.runner
    agent = (encodable(runner.label), encodable(runner.identity), tuple(map(encodable, runner.acp_command)))
    flags = (is_supervised(), plan.sandbox is not None)
    desk.record_served(tx, desk.ServedWorkspace(workspace.name, str(workspace.path), *agent, *flags))
