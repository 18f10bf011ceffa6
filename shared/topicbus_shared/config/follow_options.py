"""How one workspace is to be followed: the flags of `follow`, or a `[[workspaces]]` table of the config."""

from msgspec import Struct, structs

from topicbus_shared.base.errors import ConfigError

ONE_RUNNER = 'Give exactly one of --agent NAME, --acp "CMD", --exec "CMD" or --handler module:function.'


class FollowOptions(Struct, frozen=True):
    """One workspace's options. The field names are the keys of a `[[workspaces]]` table."""

    path: str
    name: str | None = None
    agent: str | None = None
    acp: str | None = None
    exec: str | None = None
    handler: str | None = None
    worktree: str | None = None
    allow_branch: bool = False
    on_exit: str = "keep"

    @property
    def has_runner(self) -> bool:
        return self._runner_count > 0

    @property
    def _runner_count(self) -> int:
        return sum(runner is not None for runner in (self.agent, self.acp, self.exec, self.handler))

    def with_agent(self, agent: str) -> "FollowOptions":
        return structs.replace(self, agent=agent)

    def check(self) -> None:
        """Raises `ConfigError` for more than one runner, or for an unknown `on_exit`."""
        if self._runner_count > 1:
            raise ConfigError(ONE_RUNNER)
        if self.on_exit not in ("keep", "close", "delete"):
            raise ConfigError("--on-exit takes keep, close or delete.")

    def arguments(self, *, promote: bool) -> list[str]:
        """Builds the `topicbus` arguments that follow this workspace. `path` must be absolute."""
        options = {key: value for key, value in structs.asdict(self).items() if isinstance(value, str)}
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items() if key != "path"]
        return [
            "follow",
            self.path,
            *flags,
            *["--allow-branch"] * self.allow_branch,
            *["--no-promote"] * (not promote),
        ]
