"""`topicbus restart`"""

from typing import Annotated

from typer import Exit, Option

from topicbus.cli.common import home


def restart(
    no_wait: Annotated[
        bool, Option("--no-wait", help="Return once the supervisor and the leader are replaced.")
    ] = False,
) -> None:
    """Apply an upgrade or a new config without cutting a turn.

    `up` and its leader are replaced at once, and each of its followers when it has no turn or background
    job. If the config is bad or the code cannot start, nothing is stopped. After Ctrl-C, the restart goes on.
    """
    from topicbus.cli.output.terminal import print_line, print_note
    from topicbus.supervisor.progress import Restart

    run = Restart(home(), print_line)
    try:
        run.replace_supervisor_and_leader()
        if no_wait:
            print_line("Each follower is replaced when it has no turn or background job.")
        else:
            run.wait_for_followers()
    except KeyboardInterrupt:
        print_note("The restart goes on." if run.is_requested else "Nothing was restarted.")
        raise Exit(130) from None
