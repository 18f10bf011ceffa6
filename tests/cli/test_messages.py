"""`init` and `doctor` report a failure whole, whatever its wording."""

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
