"""`topicbus up`"""

from topicbus.cli.common import home


def up() -> None:
    """Keep a leader and the config's workspaces running."""
    from topicbus.up import supervise

    supervise(home())
