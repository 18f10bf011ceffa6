"""`topicbus up`"""

from topicbus.cli.common import home


def up() -> None:
    """Keep a leader and the config's workspaces running.

    Starts a follower for each [[workspaces]] table of the config, and restarts any process that fails.
    """
    from topicbus import service_env
    from topicbus.supervisor.main import supervise

    service_env.apply(home())
    supervise(home())
