"""How one workspace is to be followed: the flags of `follow`, or a table of the config.

To add an option, give it a field here and a flag of the same name. It is then also a key of `[[workspaces]]`
and `[[projects]]`, is saved, and passes to a workspace's branches.
"""

from typing import Any

from msgspec import Struct, structs

from topicbus_shared.base.errors import ConfigError

ONE_RUNNER = 'Give exactly one of --agent NAME, --acp "CMD", --exec "CMD" or --handler module:function.'
RUNNER_KEYS = ("agent", "acp", "exec", "handler")
WORKSPACE_ONLY_KEYS = ("name", "worktree", "on_exit")  # Neither a project nor a branch passes these on.

_AGENT_KEYS = ("model", "mode")  # Their values mean something to only one agent.
_MAX_CHOICE_CHARS = 200


class FollowOptions(Struct, frozen=True):
    """The options of one workspace, or of a project's workspaces."""

    path: str
    name: str | None = None
    agent: str | None = None
    acp: str | None = None
    exec: str | None = None
    handler: str | None = None
    worktree: str | None = None
    allow_branch: bool = False
    on_exit: str = "keep"
    model: str | None = None  # For these four, an empty text overrides the project's value with none.
    mode: str | None = None
    setup: str | None = None
    check: str | None = None
    allow_run: bool = False
    auto_allow: bool = False  # It needs `sandbox`, which may come from the project.
    switched_off: frozenset[str] = frozenset()  # The switches that were set to false, and not just left out.
    sandbox: bool = False
    sandbox_read: tuple[str, ...] = ()  # Further paths that the sandbox shows.
    sandbox_write: tuple[str, ...] = ()

    @property
    def runner(self) -> dict[str, str]:
        """The runner's key and value. It is empty if there is no runner."""
        return {key: value for key in RUNNER_KEYS if (value := getattr(self, key)) is not None}

    @property
    def has_runner(self) -> bool:
        return bool(self.runner)

    def with_agent(self, agent: str) -> "FollowOptions":
        return structs.replace(self, agent=agent)

    def filled_from(self, other: "FollowOptions") -> "FollowOptions":
        """Takes from `other` each option that is not set here, except those that are one workspace's own.

        Its model and mode are not taken for another runner than the one that it names.
        """
        skipped = {"path", "switched_off", *WORKSPACE_ONLY_KEYS, *self.switched_off}
        if self.has_runner:
            skipped.update(RUNNER_KEYS)
            if not self._is_acp or (other.has_runner and not self._has_runner_of(other)):
                skipped.update(_AGENT_KEYS)
        taken: dict[str, Any] = {
            key: getattr(other, key)
            for key, value in structs.asdict(self).items()
            if key not in skipped and value in (None, False, ())
        }
        return structs.replace(
            self, **taken, switched_off=self.switched_off | (other.switched_off & {*taken})
        )

    def for_branch(self) -> "FollowOptions":
        """Makes the options for a further worktree of this repository, but for its `worktree`."""
        return FollowOptions(self.path).filled_from(self)

    def validate(self) -> None:
        """Raises `ConfigError` for options that cannot be used, or not together."""
        if len(self.runner) > 1:
            raise ConfigError(ONE_RUNNER)
        if self.on_exit not in ("keep", "close", "delete"):
            raise ConfigError("--on-exit takes keep, close or delete.")
        self.require_confinable()
        if any(not path.strip() or "\0" in path for path in (*self.sandbox_read, *self.sandbox_write)):
            raise ConfigError("A path for the sandbox is empty, or holds a NUL character. Remove it.")
        for key in _AGENT_KEYS:
            value = getattr(self, key) or ""
            if value and not self._is_acp:
                raise ConfigError(f"Only an ACP agent has a {key}. Leave it out with --exec or --handler.")
            if len(value) > _MAX_CHOICE_CHARS or len(value.splitlines()) > 1:
                raise ConfigError(f"A {key} is at most {_MAX_CHOICE_CHARS} characters on one line.")

    def require_confinable(self) -> None:
        if self.sandbox and self.handler is not None:
            raise ConfigError(
                "A handler runs inside the follower, so it cannot be sandboxed. "
                "Run it as a program with --exec, or give --no-sandbox."
            )

    def arguments(self, *, promote: bool) -> list[str]:
        """Builds the `topicbus` arguments that follow this workspace. `path` must be absolute."""
        flags = []
        for key, value in structs.asdict(self).items():
            flag = key.replace("_", "-")
            if isinstance(value, str) and key != "path":
                flags.append(f"--{flag}={value}")
            elif isinstance(value, tuple):
                flags += [f"--{flag}={each}" for each in value]
            elif value is True:
                flags.append(f"--{flag}")
            elif key in self.switched_off:
                flags.append(f"--no-{flag}")
        return ["follow", self.path, *flags, *["--no-promote"] * (not promote)]

    @property
    def _is_acp(self) -> bool:
        return self.exec is None and self.handler is None

    def _has_runner_of(self, other: "FollowOptions") -> bool:
        if self.agent and other.agent:
            return self.agent.lower() == other.agent.lower()
        return self.runner == other.runner
