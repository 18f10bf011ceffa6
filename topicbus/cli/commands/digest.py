"""`topicbus digest`"""

from topicbus.cli.common import JsonFlag, home, print_text


def digest(as_json: JsonFlag = False) -> None:
    """Show what needs you, and what happened since the last digest.

    That is what failed, finished and changed, and what it cost. It only looks, so the chat's next digest
    tells the same again. This works without a leader.
    """
    from topicbus.cli.output import terminal
    from topicbus_leader import api

    found = api.read_digest(home())
    if as_json:
        terminal.print_json(api.digest_as_json(found))
    else:
        print_text(api.describe_digest(found))
