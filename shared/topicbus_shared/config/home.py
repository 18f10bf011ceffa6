"""Where a home keeps its config, stores, locks and socket."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from topicbus_shared.base.directories import make_directory
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.ids import digest

WORKSPACE_VARIABLE = "TOPICBUS_WORKSPACE"  # A follower gives its agent its workspace's id in this.
DIRECTORY_VARIABLE = "TOPICBUS_WORKSPACE_DIR"  # And the workspace's directory in this.

_MAX_SOCKET_BYTES = 100  # sun_path holds 104 on macOS and 108 on Linux.


class Home(Struct, frozen=True):
    """The paths of one bot's files. docs/reference/configuration.md says what each holds."""

    config_file: Path
    state: Path

    @property
    def store(self) -> Path:
        return self.state / "leader.db"

    @property
    def moving_store(self) -> Path:
        """The store's name while `topicbus store copy` moves it, or after that was interrupted."""
        return self.state / "leader.db.moving"

    @property
    def bus_key(self) -> Path:
        return self.state / "bus.key"

    @property
    def curve_key(self) -> Path:
        """This home's secret key for TCP, whether it leads or has joined another machine."""
        return self.state / "curve.key"

    @property
    def remote(self) -> Path:
        """Where the leader is. This file exists only if the leader is on another machine."""
        return self.state / "remote.json"

    @property
    def host_file(self) -> Path:
        """It exists only if this home shares its store with other machines, or once did."""
        return self.state / "host.json"

    @property
    def service_env(self) -> Path:
        """Variables for `topicbus up` and its agents. Like the config, it may be a link to elsewhere."""
        return self.config_file.with_name("service.env")

    @property
    def pairing(self) -> Path:
        return self.state / "pairing.json"

    @property
    def leader_lock(self) -> Path:
        return self.state / "leader.lock"

    @property
    def leader_record(self) -> Path:
        return self.state / "leader.json"

    @property
    def leader_log(self) -> Path:
        return self.state / "leader.log"

    @property
    def promotion_lock(self) -> Path:
        return self.state / "promotion.lock"

    @property
    def socket(self) -> Path:
        preferred = self.state / "run" / "bus.sock"
        if len(os.fsencode(preferred)) <= _MAX_SOCKET_BYTES:
            return preferred
        # Not $TMPDIR: every process of a home must find the same path, whatever its environment.
        return Path("/tmp") / f"topicbus-{os.getuid()}-{digest(str(self.state))}" / "bus.sock"

    def workspace(self, workspace_id: str) -> Path:
        return self.state / "workspaces" / workspace_id


def find_home(env: Mapping[str, str]) -> Home:
    """Locates the home that `TOPICBUS_HOME` and `TOPICBUS_PROFILE` choose, or else the default."""
    if root := env.get("TOPICBUS_HOME"):
        config = state = Path(root).expanduser().resolve()
    else:
        import platformdirs

        config = platformdirs.user_config_path("topicbus")
        state = platformdirs.user_state_path("topicbus").resolve()
    if profile := env.get("TOPICBUS_PROFILE"):
        if not re.fullmatch(r"\w[\w.-]{0,63}", profile):
            raise ConfigError(f"The profile {profile!r} is not a plain name. Use letters, digits, - and _.")
        config, state = config / "profiles" / profile, state / "profiles" / profile
    return Home(config / "config.toml", state)


def own_home() -> Home:
    """Locates this process's home, and makes `TOPICBUS_HOME` absolute so that children find it too."""
    if root := os.environ.get("TOPICBUS_HOME"):
        os.environ["TOPICBUS_HOME"] = str(Path(root).expanduser().resolve())
    return find_home(os.environ)


def make_private(directory: Path) -> None:
    """Makes sure that `directory` exists and that only this user can enter it."""
    try:
        make_directory(directory, 0o700)
        status = directory.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
            raise ConfigError(f"{directory} is not a directory of your own. Move it away, then try again.")
        if status.st_mode & 0o077:
            directory.chmod(0o700)
    except OSError as error:
        raise ConfigError(
            f"Cannot use {directory}: {error.strerror}. Set TOPICBUS_HOME to a directory that you can write."
        ) from None
