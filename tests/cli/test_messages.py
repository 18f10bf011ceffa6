"""`init`, `doctor` and `service` report a failure whole, whatever its wording."""

import subprocess

import pytest

from topicbus import service
from topicbus.doctor import local
from topicbus_leader.api import Status
from topicbus_shared.config.home import find_home


def test_init_names_the_flag_only_for_a_token_that_came_from_it(cluster):
    del cluster.env["TELEGRAM_BOT_TOKEN"]
    pasted = cluster.run("init", stdin="not a token\n")

    assert pasted.returncode == 2 and "That must be a token from @BotFather" in pasted.stderr
    assert "--token must be a token" in cluster.refused("init", "--token", "not a token", status=2)


def test_doctor_shows_each_problem_of_the_leader_uncut(tmp_path, monkeypatch):
    problems = ["Failed recovering St. Ives: disk I/O error", "One sentence."]
    monkeypatch.setattr(local, "read_status", lambda home: Status(None, [], [], [], [], problems))
    home = find_home({"TOPICBUS_HOME": str(tmp_path)})

    findings = [finding for finding in local.check_home(home, local.Settings()) if finding.check == "leader"]

    assert [finding.text for finding in findings] == problems
    assert all(finding.fix and not finding.ok for finding in findings)


def test_launchd_unloads_the_old_job_first_and_a_failed_stop_still_removes_the_file(tmp_path, monkeypatch):
    verbs = []

    def launchctl(command, **options):
        verbs.append(command[1])
        return subprocess.CompletedProcess(command, int(command[1] == "bootout"), "", "not loaded")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(service.shutil, "which", str)
    monkeypatch.setattr(service.subprocess, "run", launchctl)
    home = find_home({"TOPICBUS_HOME": str(tmp_path)})
    home.config_file.write_text('token = "123:abc"\napi_url = "http://127.0.0.1:1"\n')
    definition = service.define(home, "launchd")

    service.install(home, definition, start=True)
    service.install(home, definition, start=True)
    assert verbs == ["bootstrap", "bootout", "bootstrap"]

    with pytest.raises(service.ManagerError, match="not loaded"):
        service.uninstall(definition)
    assert not definition.path.exists()
