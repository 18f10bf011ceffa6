"""Confines an agent, and all else that runs the workspace's files, with bubblewrap. See docs/sandbox.md."""

from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount, SandboxError
from topicbus_follower.sandbox.wrapper import Sandbox, Wrapped

__all__ = ["FOLDER", "Access", "Mount", "Sandbox", "SandboxError", "Wrapped"]
