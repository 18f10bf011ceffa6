"""`topicbus usage`"""

from topicbus.cli.common import JsonFlag, home, print_text


def usage(as_json: JsonFlag = False) -> None:
    """Show tokens and cost by day, workspace and agent.

    It covers today and the last 7 and 30 days, and works without a leader.
    """
    import os

    from topicbus.bot_settings import as_leader_has
    from topicbus.cli.output import terminal
    from topicbus_leader import api
    from topicbus_shared.config.settings import load_settings

    report = api.read_usage(home(), as_leader_has(home(), load_settings(home(), os.environ)).budget)
    terminal.print_json(report.as_json()) if as_json else print_text(api.describe_usage(report).text)
