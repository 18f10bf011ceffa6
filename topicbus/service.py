"""`topicbus service`: installs `topicbus up` as a user service of systemd or launchd."""

import contextlib
import os
import plistlib
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.base.directories import make_directory
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import load_settings

_UNIT = """\
[Unit]
Description=topicbus: coding agents in Telegram topics
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
{environment}
WatchdogSec=30
Restart=on-failure
RestartSec=5
# `up` stops its followers before their leader. Whatever is left after that is killed.
KillMode=mixed
TimeoutStopSec=30

[Install]
WantedBy=default.target
"""
# A service starts with almost no environment, so these are written into its file. Secrets never are.
_PASSED_VARIABLES = ("PATH", "TOPICBUS_HOME", "TOPICBUS_PROFILE", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


class ManagerError(TopicbusError):
    """`systemctl` or `launchctl` is missing, or it failed."""


class ServiceDefinition(NamedTuple):
    """A service's file, and the commands of its manager that start and stop it."""

    path: Path
    text: str
    start: Sequence[Sequence[str]]
    stop: Sequence[str]
    advice: str  # Printed after the installation.
    stop_before_replacing: bool  # launchd reads a job's file only when it loads the job.


def systemd_unit(command: Sequence[str], env: Mapping[str, str]) -> str:
    environment = "\n".join(f"Environment={_systemd_quote(f'{name}={value}')}" for name, value in env.items())
    return _UNIT.format(
        command=" ".join(_systemd_quote(word).replace("$", "$$") for word in command), environment=environment
    )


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
                stop_before_replacing=False,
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
                stop_before_replacing=True,
            )
        case _:  # The user typed something else.
            raise ConfigError("--manager takes systemd or launchd.")


def install(home: Home, service: ServiceDefinition, *, start: bool) -> None:
    if not load_settings(home, {}).token and not home.remote.exists():
        raise ConfigError(f"A service reads the token from {home.config_file}. Run `topicbus init` first.")
    if start and service.stop_before_replacing and service.path.exists():
        with contextlib.suppress(ManagerError):  # The old job may not be loaded.
            _run_manager(service.stop)
    try:
        make_directory(service.path.parent)
        write_atomically(service.path, service.text.encode())
    except OSError as error:
        raise TopicbusError(f"Cannot write {service.path}: {error.strerror}.") from None
    for command in service.start if start else ():
        try:
            _run_manager(command)
        except ManagerError as error:
            raise TopicbusError(
                f"Wrote {service.path}, but `{' '.join(command)}` failed: {error}\n"
                "Run it in a login session, or run `topicbus up` under another supervisor."
            ) from None


def dropped_variables() -> list[str]:
    """Lists the settings, proxies and API keys that this shell has, and the service will lack."""
    dropped = (name for name, value in os.environ.items() if value and name not in _PASSED_VARIABLES)
    return sorted(
        name for name in dropped if re.fullmatch(r"TOPICBUS_\w+|(?i:(https|all)_proxy)|\w+_API_KEY", name)
    )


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


def _run_manager(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise ManagerError(f"there is no {command[0]} here")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        raise ManagerError(done.stderr.strip() or f"status {done.returncode}")


def _systemd_quote(word: str) -> str:
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word).replace("\n", "\\n").replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/:=.+-]+", word) else f'"{escaped}"'
