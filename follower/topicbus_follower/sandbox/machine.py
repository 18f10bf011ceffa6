"""What every sandbox sees of the machine: its programs, and none of its data, secrets or sockets."""

import functools
import os
import site
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from topicbus_follower.sandbox.layout import route_to
from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount

_SOCKET_VARIABLES = (
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "GPG_TTY", "GNOME_KEYRING_CONTROL",
    "DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS", "DBUS_STARTER_ADDRESS", "AT_SPI_BUS_ADDRESS",
    "XDG_RUNTIME_DIR", "NOTIFY_SOCKET", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST",
    "CONTAINERD_ADDRESS", "BUILDKIT_HOST", "TMUX", "TMUX_PANE", "TMUX_TMPDIR", "STY", "ZELLIJ", "DISPLAY",
    "XAUTHORITY", "ICEAUTHORITY", "SESSION_MANAGER", "WAYLAND_DISPLAY", "SWAYSOCK", "I3SOCK", "PULSE_SERVER",
    "NVIM", "HYPRLAND_INSTANCE_SIGNATURE", "KITTY_LISTEN_ON", "WEZTERM_UNIX_SOCKET", "ALACRITTY_SOCKET",
    "VSCODE_IPC_HOOK", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE", "CLAUDE_CODE_SSE_PORT", "WSL_INTEROP",
    "KRB5CCNAME",
)  # fmt: skip

# The last three may be links into /run.
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys", "/snap",
    "/nix/store", "/gnu/store", "/run/current-system", "/home/linuxbrew/.linuxbrew",
    "/var/lib/ca-certificates", "/var/cache/fontconfig", "/etc/resolv.conf", "/etc/hosts", "/etc/localtime",
)  # fmt: skip
# These and the next two are under HOME.
_TOOLCHAINS = (
    ".pyenv", ".nvm", ".volta", ".fnm", ".bun/bin", ".bun/install/global", ".deno/bin", ".rustup",
    ".cargo/bin", ".asdf", ".rbenv", ".rvm", ".sdkman", ".ghcup", ".opam", ".nix-profile", ".tool-versions",
    ".config/mise", ".local/share/mise", ".local/share/fnm", ".local/share/uv/python",
    ".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs", ".local/share/pnpm/global",
    ".config/git/config", ".config/git/ignore", ".config/git/attributes",
)  # fmt: skip
_CACHES = (
    ".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle",
    ".bun/install/cache", ".local/share/pnpm/store",
)  # fmt: skip
# HOME is empty anyway. These stay hidden where a listed path or the workspace holds them.
_CREDENTIALS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".npmrc", ".pypirc",
    ".pgpass", ".vault-token", ".password-store", ".terraform.d", ".Xauthority", ".mozilla",
    ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".config/gh", ".config/glab-cli",
    ".config/gcloud", ".config/git/credentials", ".config/containers", ".config/rclone", ".config/op",
    ".config/sops", ".config/google-chrome", ".config/chromium", ".local/share/keyrings", ".bash_history",
    ".zsh_history",
)  # fmt: skip
# Each names a toolchain that may be anywhere, or the certificates that a tool trusts.
_PATH_VARIABLES = (
    "NVM_DIR", "PYENV_ROOT", "RBENV_ROOT", "RUSTUP_HOME", "VOLTA_HOME", "ASDF_DATA_DIR", "MISE_DATA_DIR",
    "SDKMAN_DIR", "JAVA_HOME", "GOROOT", "DOTNET_ROOT", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT",
    "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "CODEX_CA_CERTIFICATE",
)  # fmt: skip
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_SDK_MARKS = ("pkg/tool", "lib/jrt-fs.jar")  # Go and Java need all of their folder.
_OWN_PACKAGES = ("topicbus", "topicbus_follower", "topicbus_shared", "topicbus_protocol")


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def system_mounts(env: Mapping[str, str], private: Path | None) -> Iterator[Mount]:
    """Lists the system, an empty HOME with its toolchains, and the folders that are kept in `private`."""
    home = user_home(env)
    yield from (Mount(Path(path), Access.READ) for path in _SYSTEM)
    yield from (Mount(path, Access.HIDE) for path in _private_system_files())
    yield from (Mount(path, Access.EMPTY) for path in (home, Path("/var/tmp")))
    shown = [*(home / name for name in _TOOLCHAINS), *home.glob(".gitconfig*"), *home.glob(".gitignore*")]
    yield from (Mount(path, Access.READ) for path in shown if path.is_absolute())
    if private is None:
        yield Mount(Path("/tmp"), Access.EMPTY)
        return
    yield Mount(Path("/tmp"), Access.WRITE, private / "tmp", FOLDER)
    for name in _CACHES:  # Never the user's own: programs outside run what is in those.
        yield Mount(home / name, Access.WRITE, private / "caches" / name.replace("/", "-"), FOLDER)


def environment_inside(env: Mapping[str, str], home: Path) -> dict[str, str]:
    """Drops the variables that name a socket, and points the others at the sandbox's own folders."""
    moved = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), "/tmp") | {"XDG_CACHE_HOME": str(home / ".cache")}
    return {name: moved.get(name, value) for name, value in env.items() if name not in _SOCKET_VARIABLES}


def credentials(env: Mapping[str, str]) -> list[Path]:
    named = ("GNUPGHOME", "KUBECONFIG", "DOCKER_CONFIG", "GH_CONFIG_DIR", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK")
    paths = [*(user_home(env) / name for name in _CREDENTIALS), *(Path(env.get(name, "")) for name in named)]
    return [path for path in paths if path.is_absolute()]


def own_code() -> list[Path]:
    """Lists the folders that this installation of topicbus runs from."""
    files = [getattr(sys.modules.get(name), "__file__", None) for name in _OWN_PACKAGES]
    folders = [sys.prefix, sys.base_prefix, *(os.path.dirname(os.path.dirname(f)) for f in files if f)]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return list(dict.fromkeys(map(Path, folders)))


class Programs:
    """Finds what installed programs need to run. It trusts nothing that the sandbox can write."""

    def __init__(self, home: Path, writable: Sequence[Path]) -> None:
        self._home = route_to(home).real
        self._writable = writable

    def on_path(self, search_path: str) -> Iterator[Path]:
        for folder in map(Path, search_path.split(os.pathsep)):
            if self.can_show(folder) and os.path.isdir(folder):
                yield from (folder, *self._beside(folder))
                if not any(map(folder.is_relative_to, _SYSTEM)) and os.access(folder, os.R_OK):
                    for link in filter(Path.is_symlink, folder.iterdir()):
                        yield from self.needed_by(link)

    def named_in(self, env: Mapping[str, str]) -> Iterator[Path]:
        return filter(self.can_show, (Path(env[name]) for name in _PATH_VARIABLES if name in env))

    def needed_by(self, program: Path) -> Iterator[Path]:
        if not (self.can_show(program) and os.path.isfile(program) and os.access(program, os.X_OK)):
            return
        route = route_to(program)
        yield program
        for step in (*route.links, route.real):  # A virtual environment's Python is a link out of it.
            packages = [folder for folder in step.parents if folder.name == "node_modules"]
            yield from packages[-1:] or self._beside(step.parent)

    def can_show(self, path: Path) -> bool:
        if not path.is_absolute():
            return False
        real, links = route_to(path)
        is_loose = any(step.is_relative_to(top) for step in (real, *links) for top in self._writable)
        return not (is_loose or self._home.is_relative_to(real) or real == Path("/tmp"))

    def _beside(self, folder: Path) -> Iterator[Path]:
        if folder.name == "node_modules" or folder.parent.name == "node_modules":
            yield folder if folder.name == "node_modules" else folder.parent
        elif folder.name == "bin" and (prefix := route_to(folder.parent).real) != self._home:
            if any(os.path.exists(prefix / mark) for mark in _SDK_MARKS):
                yield folder.parent
            names = _BESIDE_BIN if prefix.name == ".local" else (*_BESIDE_BIN, "bin", "share", "ssl")
            yield from filter(os.path.exists, (folder.parent / name for name in names))


@functools.cache
def _private_system_files() -> list[Path]:
    """Lists what not everyone may read in /etc, but this user may. For root, that includes /etc/shadow."""
    found = []
    for folder, folders, files in os.walk("/etc"):
        for name in (*folders, *files):
            path = os.path.join(folder, name)
            if os.access(path, os.R_OK) and not os.lstat(path).st_mode & stat.S_IROTH:
                found.append(Path(path))
                folders[:] = [other for other in folders if other != name]
    return found
