"""`topicbus desk`"""

from typing import Annotated

from typer import Exit, Option

from topicbus.cli.common import WorkspaceArgument, home


def desk(
    name: WorkspaceArgument,
    end_jobs: Annotated[
        bool, Option("--end-jobs", help="End the agent's background jobs, instead of waiting for them.")
    ] = False,
) -> None:
    """Go on with a session in the agent's own terminal program.

    Waits for the running turn, and pauses the workspace. When the program exits, the chat goes on with all
    that was said in it. Run it on the workspace's own machine.
    """
    from topicbus.desk.run import run_desk

    raise Exit(run_desk(home(), name, ends_jobs=end_jobs))
