"""The terminal program's environment."""

import os

from topicbus import service_env
from topicbus.follow import hide_credentials
from topicbus_follower.runners.presets import find_agent
from topicbus_shared.base.crash import CRASH_VARIABLE
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.home import DIRECTORY_VARIABLE, WORKSPACE_VARIABLE, Home
from topicbus_shared.config.saved_options import saved_options
from topicbus_shared.config.settings import load_settings
from topicbus_shared.journal.desk import ServedWorkspace


def enter_agent_environment(home: Home, workspace_id: str, served: ServedWorkspace) -> None:
    """Removes the bot's token from this process's variables, and adds those that the agent has.

    A preset's own variables are left out: they are for ACP, and opencode's would log over its screen.
    """
    if served.is_supervised:  # The file may say where the agent keeps its sessions.
        service_env.apply(home)
    settings = load_settings(home, os.environ)
    hide_credentials(home, settings)
    os.environ.pop(CRASH_VARIABLE, None)
    os.environ |= {WORKSPACE_VARIABLE: workspace_id, DIRECTORY_VARIABLE: served.path}
    if (options := saved_options(home, workspace_id)) and options.agent:
        if options.agent.strip().lower() not in settings.agent_names:
            raise Rejected(
                f"{served.name} runs {options.agent}, which is no longer in {home.config_file}. "
                f"Put [agents.{options.agent}] back, or give the workspace another agent."
            )
        os.environ |= find_agent(settings, options.agent).configured_env
