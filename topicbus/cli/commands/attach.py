"""`topicbus attach`"""

from topicbus.cli.common import WorkspaceArgument, home


def attach(name: WorkspaceArgument) -> None:
    """Chat with a workspace's agent in this terminal.

    Shows every turn, including those started from Telegram, and the topic's notices and files. Type a
    prompt, an answer to the agent's question, or any of the chat's commands: /help lists them. Ctrl-D leaves,
    and the agent keeps working.
    """
    import asyncio
    import contextlib
    import time

    from topicbus.attach.terminal import AttachedTerminal
    from topicbus.client import Client
    from topicbus_leader import api
    from topicbus_protocol.messages import Event

    workspace = api.read_workspace(home(), name)
    has_open_approval = api.has_open_approval(home(), workspace.id)
    pause = None
    if workspace.pause:
        pause = Event("workspace.paused", workspace.name, "", workspace.pause.describe(time.time()))
    terminal = AttachedTerminal(home(), Client(), workspace.id)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(terminal.run(has_open_approval=has_open_approval, pause=pause))
