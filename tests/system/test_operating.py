"""Keeping it running: up, services, logs, metrics, backups, captures and completion."""

import json
import os
import plistlib
import shutil
import signal
import socket
import subprocess
import tarfile
import urllib.request
from pathlib import Path

import pytest

from tests.support.cluster import TOPICBUS, free_port, is_running, wait_for
from topicbus.service import launchd_plist, systemd_unit

DEPLOY = Path(__file__).parents[2] / "deploy"


def list_workspaces(cluster, *names):
    cluster.home.state.mkdir()
    tables = [f'[[workspaces]]\npath = "~/{name}"\nhandler = "handlers:obey"\n' for name in names]
    cluster.home.config_file.write_text("".join(tables))


@pytest.mark.long
def test_up_restarts_what_fails_tells_systemd_and_stops_in_order(cluster):
    list_workspaces(cluster, "api", "missing")
    cluster.configure(frozen_after=2)
    api = cluster.workspace("api")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(cluster.root / "notify"))
        systemd.settimeout(40)
        up = cluster.spawn("up", NOTIFY_SOCKET=address, WATCHDOG_USEC="3000000")
        heard = list(iter(lambda: systemd.recv(100), b"READY=1"))
        assert cluster.status()["leader"] and set(heard) <= {b"WATCHDOG=1"} == {systemd.recv(100)}
        environment = api.ask("env").text
        assert "LANG=" in environment and "NOTIFY_SOCKET" not in environment
        assert "already running" in cluster.refused("up")

        os.kill(api.status["pid"], signal.SIGKILL)
        os.kill(cluster.status()["leader"]["pid"], signal.SIGSTOP)
        assert api.ask("still there").text == "echo: still there"
        up.wait_for_log("missing ended with status 2; starting it again in 4 s")
        pids = api.status["pid"], cluster.status()["leader"]["pid"]
        assert up.stop() == 0 and not any(map(is_running, pids))
    assert up.log.rindex("api is offline") < up.log.rindex("Stopping")


def test_up_leaves_a_disconnected_workspace_stopped(cluster):
    list_workspaces(cluster, "api")
    api, up = cluster.workspace("api"), cluster.spawn("up")
    cluster.user.tap(api.ask("/disconnect"), "Disconnect")

    up.wait_for_log("is not started again")
    assert {each.pid for each in cluster.descendants()} == {up.pid, cluster.status()["leader"]["pid"]}


def test_under_up_a_relative_program_does_not_depend_on_where_up_was_started(cluster):
    cluster.home.state.mkdir()
    cluster.home.config_file.write_text('[[workspaces]]\npath = "~/api"\nexec = "./run"\n')
    api = cluster.workspace("api")
    for directory, who in ((api.path, "its own"), (cluster.root, "another")):
        (directory / "run").write_text(f"#!/bin/sh\necho {who}\n")
        (directory / "run").chmod(0o755)
    cluster.spawn("up", wrapper=("sh", "-c", 'cd && exec "$@"', "sh"))

    assert api.ask("whose?").text == "its own"


@pytest.mark.installed
def test_nothing_outlives_a_killed_up(cluster):
    list_workspaces(cluster, "api")
    api, up = cluster.workspace("api"), cluster.spawn("up")
    api.ask("hi")
    assert len(cluster.descendants()) == 3  # Itself, the leader and the follower.
    up.kill()

    wait_for(lambda: not cluster.descendants())


def test_service_install_writes_a_unit_that_systemd_accepts_and_starts_it(cluster):
    (tools := cluster.root / 'my "100%" bin').mkdir()
    (tools / "systemctl").write_text('#!/bin/sh\necho "$@" >> "$HOME/calls"\n')
    (tools / "systemctl").chmod(0o755)
    cluster.env["PATH"] = str(tools)
    assert "topicbus init" in cluster.refused("service", "install", "--manager", "systemd", status=2)
    cluster.ok("init")

    cluster.ok("service", "install", "--manager", "systemd")
    unit = cluster.root / ".config/systemd/user/topicbus.service"
    assert "Type=notify" in unit.read_text() and cluster.sim.token not in unit.read_text()
    assert "--user enable topicbus.service\n--user restart" in (cluster.root / "calls").read_text()
    if shutil.which("systemd-analyze"):
        env = {"XDG_RUNTIME_DIR": str(cluster.root), "PATH": os.environ["PATH"], "HOME": str(cluster.root)}
        verified = subprocess.run(
            ["systemd-analyze", "--user", "verify", unit], env=env, capture_output=True, text=True
        )
        assert verified.returncode == 0 and "topicbus.service" not in verified.stderr, verified.stderr
    cluster.ok("service", "uninstall", "--manager", "systemd")
    assert not unit.exists() and "disable --now" in (cluster.root / "calls").read_text()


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


def test_json_logs_carry_the_workspace_and_the_prompt(cluster):
    cluster.configure(log_format="json")
    leader, api = cluster.lead(), cluster.follow("api")
    api.ask("raise no\x1b[2J")
    [turn] = json.loads(cluster.ok("history", "api", "--json"))["turns"]

    for process, message in ((leader, "Recorded the turn as failed"), (api.process, "The handler failed")):
        [line] = [each for each in map(json.loads, process.log.splitlines()) if each["message"] == message]
        assert (line["workspace"], line["prompt_id"]) == ("api", turn["id"]) and "\x1b" not in process.log


def test_metrics_are_served_on_loopback_by_each_leader(cluster):
    cluster.configure(metrics_port=(port := free_port()))
    cluster.lead().kill()
    cluster.lead()
    api = cluster.follow("api")
    api.ask("one")
    api.hold()
    api.queue("two")

    def scrape(**headers):
        with urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{port}/metrics", headers=headers)
        ) as reply:
            return reply.read().decode().splitlines()

    wanted = {"topicbus_epoch 2.0", 'topicbus_turns_total{state="answered"} 1.0'}
    wanted |= {
        'topicbus_waiting_prompts{slot="A",workspace="api"} 1.0',
        'topicbus_workspaces{state="working"} 1.0',
    }
    wait_for(lambda: wanted <= set(scrape()))
    with pytest.raises(OSError, match="404"):
        scrape(Host="rebound.example")


def test_a_restored_backup_keeps_topics_and_history_and_runs_nothing_twice(cluster, leader, api):
    web = cluster.follow("web")
    api.ask("before")
    api.hold()
    api.queue("waiting")
    web.process.stop()
    web.say("while away")
    wait_for(lambda: web.status["waiting"])
    cluster.ok("backup", "copy.tgz")
    assert (cluster.root / "copy.tgz").stat().st_mode & 0o777 == 0o600 and cluster.status()["parked"] == []
    assert "in use or has stores" in cluster.refused("restore", "copy.tgz")
    api.release()
    web.start()
    wait_for(lambda: len(api.answers) == 3 and web.answers)
    for process in (api.process, web.process, leader):
        process.stop()
    for store in (*cluster.home.state.glob("leader.db*"), cluster.home.state / "workspaces"):
        store.rename(cluster.root / store.name)

    cluster.ok("restore", "copy.tgz")
    cluster.lead()
    assert api.start().ask("after").text == web.start().ask("after").text == "echo: after"
    assert (api.started, web.started) == (["before", "hold", "waiting", "after"], ["while away", "after"])
    assert len(cluster.status()["parked"]) == 3 and cluster.topic_names() == ["api", "web"]
    assert "echo: before" in cluster.ok("history", "api")


def test_restore_refuses_what_backup_did_not_make(cluster):
    (cluster.root / "junk").write_text("junk")
    with tarfile.open(cluster.root / "other.tar", "w") as tar:
        tar.add(cluster.root / "junk", "../junk2")

    assert "Cannot restore" in cluster.refused("restore", "junk")
    assert "not made by" in cluster.refused("restore", "other.tar")
    assert not cluster.home.store.exists() and not list(cluster.root.rglob("junk2"))


def test_a_capture_reads_back_as_it_was_shown(cluster, api):
    capture = cluster.root / "capture"
    tap = cluster.spawn("tap", "--payloads", "--save", str(capture))
    tap.wait_for_log("Listening")
    api.ask("secret words")
    tap.wait_for_log("echo: secret words")
    tap.stop(signal.SIGINT)

    assert cluster.ok("tap", "--read", "capture", "--payloads").startswith(tap.log.partition("\n")[2])
    [line] = cluster.ok("tap", "--read", "capture", "--workspace", "API", "--kind", "prompt").splitlines()
    assert "deliveries" in line and "secret" not in line and capture.stat().st_mode & 0o777 == 0o600
    capture.write_text("{")
    assert "Line 1" in cluster.refused("tap", "--read", "capture")


@pytest.mark.parametrize(
    ("words", "offered"), [("topicbus att", "attach"), ("topicbus workspace pin a", "api")]
)
def test_the_shell_completes_commands_and_names(cluster, api, words, offered):
    asked = {"_TOPICBUS_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}

    assert cluster.ok(**asked).split() == [offered]


def test_completion_is_installed_for_the_shell_that_asks(cluster):
    # With a command after it, bash stays as the parent.
    script = ["bash", "-c", '"$0" --install-completion && source ~/.bashrc && complete -p topicbus', TOPICBUS]
    done = subprocess.run(script, env=cluster.env, capture_output=True, text=True, timeout=60)

    assert done.returncode == 0 and "-F _topicbus_completion topicbus" in done.stdout, done.stderr
