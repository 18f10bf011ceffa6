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

    from topicbus.attach.terminal import AttachedTerminal
    from topicbus.client import Client
    from topicbus_leader import api

    workspace = api.read_workspace(home(), name)
    has_open_approval = api.has_open_approval(home(), workspace.id)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(AttachedTerminal(home(), Client(), workspace.id).run(has_open_approval=has_open_approval))
