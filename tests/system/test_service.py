"""`topicbus service` writes a systemd unit or a launchd job."""

import os
import plistlib
import re
import shutil
import subprocess
from pathlib import Path

from topicbus.service import launchd_plist, systemd_unit
from topicbus.testing import wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_service_install_writes_a_unit_that_systemd_accepts_and_starts_it(cluster):
    (tools := cluster.root / 'my "100%" bin').mkdir()
    (tools / "systemctl").write_text('#!/bin/sh\necho "$@" >> "$HOME/calls"\n')
    (tools / "systemctl").chmod(0o755)
    cluster.env["PATH"] = str(tools)
    assert "topicbus init" in cluster.refused("service", "install", "--manager", "systemd", status=2)
    cluster.ok("init")

    cluster.ok("service", "install", "--manager", "systemd")
    unit = cluster.root / ".config/systemd/user/topicbus.service"
    assert {"Type=notify", "OOMPolicy=continue"} <= set(unit.read_text().splitlines())
    assert re.search("^ExecReload=.* topicbus restart --no-wait$", unit.read_text(), re.MULTILINE)
    assert cluster.sim.token not in unit.read_text()
    assert "--user enable topicbus.service\n--user restart" in (cluster.root / "calls").read_text()
    if shutil.which("systemd-analyze"):
        env = {"XDG_RUNTIME_DIR": str(cluster.root), "PATH": os.environ["PATH"], "HOME": str(cluster.root)}
        verified = subprocess.run(
            ["systemd-analyze", "--user", "verify", unit], env=env, capture_output=True, text=True
        )
        assert verified.returncode == 0 and "topicbus.service" not in verified.stderr, verified.stderr
    cluster.ok("service", "uninstall", "--manager", "systemd")
    assert not unit.exists() and "disable --now" in (cluster.root / "calls").read_text()


def test_the_command_that_a_warning_prints_brings_the_variables_to_the_agents(cluster):
    (tools := cluster.root / "bin").mkdir()
    (tools / "systemctl").write_text("#!/bin/sh\necho GEMINI_API_KEY=from-the-manager\n")
    (tools / "systemctl").chmod(0o755)
    shell = {"ANTHROPIC_API_KEY": "secret 'one' $HOME", "CODEX_HOME": "/secret", "GEMINI_API_KEY": "secret"}
    shell["PATH"] = str(tools)
    cluster.ok("init")
    (cluster.root / "api").mkdir()
    with cluster.home.config_file.open("a") as config:
        config.write(f'[[workspaces]]\npath = "{cluster.root}/api"\nexec = "printenv ANTHROPIC_API_KEY"\n')

    warned = cluster.ok("service", "install", "--manager", "systemd", **shell)
    assert "keys: ANTHROPIC_API_KEY\n" in warned and "config directories: CODEX_HOME\n" in warned
    suggested = re.search("^  (.* service install .*)", warned, re.MULTILINE)[1]
    again = subprocess.check_output(suggested, shell=True, env=cluster.env | shell, text=True)
    assert "ANTHROPIC_API_KEY" not in again and "CODEX_HOME" not in again
    assert (
        "secret" not in warned + again + (cluster.root / ".config/systemd/user/topicbus.service").read_text()
    )
    assert cluster.home.config_file.with_name("service.env").stat().st_mode & 0o777 == 0o600

    up = cluster.spawn("up")
    wait_for(lambda: any(workspace["online"] for workspace in cluster.status()["workspaces"]))
    assert cluster.ok("send", "api", "hello", "--wait").strip() == shell["ANTHROPIC_API_KEY"]
    assert up.stop() == 0


def test_a_profile_gets_a_launchd_job_of_its_own(cluster):
    job = plistlib.loads(
        cluster.ok("--profile", "work", "service", "install", "--print", "--manager", "launchd").encode()
    )

    assert (job["Label"], job["ProgramArguments"][-1]) == ("topicbus-work", "up")
    assert job["EnvironmentVariables"]["TOPICBUS_PROFILE"] == "work"


def test_the_units_in_deploy_are_what_install_writes():
    command, env = ["/usr/local/bin/topicbus", "up"], {"PATH": "/usr/local/bin:/usr/bin:/bin"}

    assert (DEPLOY / "topicbus.service").read_text() == systemd_unit(command, env)
    assert (DEPLOY / "topicbus.plist").read_text() == launchd_plist(
        "topicbus", command, env, "/Users/you/Library/Logs/topicbus.log"
    )
