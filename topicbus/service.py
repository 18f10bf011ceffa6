"""`topicbus service`: installs `topicbus up` as a user service of systemd or launchd."""

import contextlib
import os
import plistlib
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus import service_env, service_gaps
from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.base.directories import make_directory
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.naming import topicbus_command
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import load_settings

_UNIT = """\
[Unit]
Description=topicbus: coding agents in Telegram topics
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={start}
ExecReload={reload}
{environment}
WatchdogSec=30
Restart=on-failure
RestartSec=5
# By default, one tool that runs out of memory would stop every workspace.
OOMPolicy=continue
# `up` stops its followers before their leader. Whatever is left after that is killed.
KillMode=mixed
TimeoutStopSec=30

[Install]
WantedBy=default.target
"""
# A service starts with almost no environment, so these are written into its file. Secrets never are.
_PASSED_VARIABLES = ("PATH", *service_env.HOME_VARIABLES)
_UNLOAD_TIMEOUT_S = 45.0  # launchd kills a job 30 seconds after it has asked it to stop.
_UNLOAD_POLL_S = 0.2


class ManagerError(TopicbusError):
    """`systemctl` or `launchctl` is missing, or it failed."""


class ServiceDefinition(NamedTuple):
    """A service's file, and the commands of its manager that start and stop it."""

    path: Path
    text: str
    start: Sequence[Sequence[str]]
    stop: Sequence[str]
    advice: str  # Printed after the installation.
    env: Mapping[str, str]  # The variables that are written into the file.
    install_command: str  # What the user types to install it again.
    is_loaded: Sequence[str] = ()  # For launchd: a command that succeeds while the job is loaded.
    show_environment: Sequence[str] = ()  # For systemd: a command that lists what every service gets.

    def describe_install(self, *, started: bool) -> str:
        return f"Wrote {self.path}{', and started it' * started}.\n{self.advice}"


def systemd_unit(command: Sequence[str], env: Mapping[str, str]) -> str:
    """Writes the unit for `command`, which ends with `up`."""
    environment = "\n".join(f"Environment={_systemd_quote(f'{name}={value}')}" for name, value in env.items())
    start, reload = (
        " ".join(_systemd_quote(word).replace("$", "$$") for word in words)
        for words in (command, [*command[:-1], "restart", "--no-wait"])
    )
    return _UNIT.format(start=start, reload=reload, environment=environment)


def launchd_plist(label: str, command: Sequence[str], env: Mapping[str, str], log: str) -> str:
    job = {
        "Label": label,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(env),
        "ExitTimeOut": 30,
    }
    job |= {
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    return plistlib.dumps(job).decode()


def define(home: Home, manager: str | None) -> ServiceDefinition:
    """Builds the service for `manager`, or by default for this system's. It writes nothing."""
    env = {name: os.environ[name] for name in _PASSED_VARIABLES if os.environ.get(name)}
    if "PATH" in env:
        env["PATH"] = _lasting_path(env["PATH"])
    install_command = f"{topicbus_command(os.environ)} service install"
    install_command += f" --manager {manager}" if manager else ""
    # A service's name must be ASCII, but a profile's name need not be.
    profile = env.get("TOPICBUS_PROFILE", "").encode("punycode").decode().rstrip("-")
    name = f"topicbus-{profile}" if profile else "topicbus"
    command = (*TOPICBUS_COMMAND, "up")
    match manager or ("launchd" if sys.platform == "darwin" else "systemd"):
        case "systemd":
            config_home = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
            unit, systemctl = f"{name}.service", ("systemctl", "--user")
            return ServiceDefinition(
                path=config_home / "systemd/user" / unit,
                text=systemd_unit(command, env),
                start=[
                    (*systemctl, "daemon-reload"),
                    (*systemctl, "enable", unit),
                    (*systemctl, "restart", "--no-block", unit),
                ],
                stop=(*systemctl, "disable", "--now", unit),
                advice=f"Its log: journalctl --user -u {name} -f\n"
                "To keep it running after you log out: loginctl enable-linger",
                env=env,
                install_command=install_command,
                show_environment=(*systemctl, "show-environment"),
            )
        case "launchd":
            path, log = Path.home() / "Library/LaunchAgents" / f"{name}.plist", home.state / "up.log"
            domain = f"gui/{os.getuid()}"
            return ServiceDefinition(
                path=path,
                text=launchd_plist(name, command, env, str(log)),
                start=[("launchctl", "bootstrap", domain, str(path))],
                stop=("launchctl", "bootout", f"{domain}/{name}"),
                advice=f"Its log: {log}",
                env=env,
                install_command=install_command,
                is_loaded=("launchctl", "print", f"{domain}/{name}"),
            )
        case _:  # The user typed something else.
            raise ConfigError("--manager takes systemd or launchd.")


def is_installed(home: Home) -> bool:
    return define(home, None).path.exists()


def install(home: Home, service: ServiceDefinition, *, start: bool, copy: Sequence[str] = ()) -> None:
    """Writes the service's file. The variables named in `copy` first go into `service.env`."""
    if not load_settings(home, {}).token and not home.remote.exists():
        raise ConfigError(f"A service reads the token from {home.config_file}. Run `topicbus init` first.")
    if copy:
        service_env.copy_from_shell(home, copy)
    try:
        make_directory(service.path.parent)
        write_atomically(service.path, service.text.encode())
    except OSError as error:
        raise TopicbusError(f"Cannot write {service.path}: {error.strerror}.") from None
    # launchd reads a job's file only when it loads the job.
    if start and service.is_loaded and _is_loaded(service):
        with contextlib.suppress(ManagerError):  # `bootout` also fails with "Operation now in progress".
            _run_manager(service.stop)
        _wait_until_unloaded(service)
    for command in service.start if start else ():
        try:
            _run_manager(command)
        except ManagerError as error:
            raise TopicbusError(
                f"Wrote {service.path}, but `{' '.join(command)}` failed: {error}\n"
                "Run it in a login session, or run `topicbus up` under another supervisor."
            ) from None


def describe_gaps(home: Home, service: ServiceDefinition) -> list[str]:
    """Says in paragraphs what this shell has and the service will lack, and what to do about each."""
    saved, problems = service_env.read(home)
    env = {**_manager_environment(service), **service.env, **saved}
    install, path = service.install_command, env.get("PATH", os.defpath)
    settings = load_settings(home, {})
    if not settings.workspaces and not settings.roots:
        problems.append(
            f"The service runs no workspace until {home.config_file} has `roots` or lists [[workspaces]]."
        )
    return [
        *problems,
        *service_gaps.describe_settings(home, os.environ, env),
        *service_gaps.describe_variables(os.environ, env, install, home.service_env),
        *service_gaps.describe_programs(settings, path, install),
    ]


def uninstall(service: ServiceDefinition) -> None:
    """Stops the service and removes its file. If the stop failed, it then raises `ManagerError`."""
    if not service.path.exists():
        raise TopicbusError(f"No service is installed at {service.path}.")
    try:
        _run_manager(service.stop)
    except ManagerError:
        service.path.unlink()
        raise
    service.path.unlink()


def _is_loaded(service: ServiceDefinition) -> bool:
    try:
        _run_manager(service.is_loaded)
    except ManagerError:
        return False
    return True


def _wait_until_unloaded(service: ServiceDefinition) -> None:
    """`bootout` returns while the job is still stopping, and until it is gone `bootstrap` fails."""
    deadline = time.monotonic() + _UNLOAD_TIMEOUT_S
    while _is_loaded(service):
        if time.monotonic() > deadline:
            raise TopicbusError(
                f"Wrote {service.path}, but the old job is still loaded after {_UNLOAD_TIMEOUT_S:.0f} s. "
                f"See `{' '.join(service.is_loaded)}`, and run this again once it has stopped."
            )
        time.sleep(_UNLOAD_POLL_S)


def _manager_environment(service: ServiceDefinition) -> dict[str, str]:
    """Reads what the manager gives to every service, such as a desktop's ssh agent."""
    try:
        lines = _run_manager(service.show_environment).splitlines() if service.show_environment else []
    except ManagerError:
        return {}
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _lasting_path(path: str) -> str:
    """fnm puts Node on PATH through a link that belongs to one shell. This follows such links."""
    entries = path.split(os.pathsep)
    return os.pathsep.join(
        os.path.realpath(entry) if "/fnm_multishells/" in entry else entry for entry in entries
    )


def _run_manager(command: Sequence[str]) -> str:
    if not shutil.which(command[0]):
        raise ManagerError(f"there is no {command[0]} here")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        raise ManagerError(done.stderr.strip() or f"status {done.returncode}")
    return done.stdout


def _systemd_quote(word: str) -> str:
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word).replace("\n", "\\n").replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/:=.+-]+", word) else f'"{escaped}"'
