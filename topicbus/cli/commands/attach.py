"""`topicbus attach`"""

from topicbus.cli.common import WorkspaceArgument, home


def attach(name: WorkspaceArgument) -> None:
    """Talk to a workspace in the terminal. It shows every turn, and takes prompts and answers."""
    import asyncio
    import contextlib

    from topicbus.attach import AttachedTerminal
    from topicbus.client import Client
    from topicbus_leader import api

    space = api.read_workspace(home(), name)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(AttachedTerminal(Client(), space.id).run(is_asking=bool(space.requests)))
