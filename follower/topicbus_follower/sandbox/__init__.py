"""Confines an agent, and all that runs its files, with bubblewrap. See docs/how-to/sandbox.md."""

from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount, SandboxError
from topicbus_follower.sandbox.wrapper import Sandbox, Wrapped

__all__ = ["FOLDER", "Access", "Mount", "Sandbox", "SandboxError", "Wrapped"]
