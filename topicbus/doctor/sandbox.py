"""Checks that a sandbox can be set up. That is a fault only where a workspace asks for one."""

import tempfile
from pathlib import Path

from topicbus.doctor.findings import Finding, failed, passed
from topicbus_follower.sandbox import Sandbox, SandboxError, scope
from topicbus_follower.sandbox.workspace_rules import try_out
from topicbus_shared.config.home import Home
from topicbus_shared.config.saved_options import saved_files, saved_options
from topicbus_shared.config.settings import Settings


def check_sandbox(home: Home, settings: Settings) -> Finding:
    saved = (saved_options(home, file.parent.name) for file in saved_files(home))
    is_wanted = any(each and each.sandbox for each in (*settings.workspaces, *settings.projects, *saved))
    try:
        with tempfile.TemporaryDirectory() as directory:
            try_out(Sandbox(Path(directory).resolve()))
    except SandboxError as error:
        if is_wanted:
            return failed("sandbox", "a workspace asks for one, and cannot start", str(error))
        return passed("sandbox", f"not in use, and not available. {error}")
    if scope.is_supported():
        return passed("sandbox", "bubblewrap works")
    return passed("sandbox", "bubblewrap works; hiding abstract sockets needs Landlock and Linux 6.12")
