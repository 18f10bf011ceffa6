"""`attach` works with the other version's leader, and says what the released one cannot do."""

import subprocess


def attach(cluster, command, lines):
    return subprocess.run(
        [*command, "attach", "api"], env=cluster.env, input=lines, capture_output=True, text=True, timeout=60
    )


def test_today_s_attach_under_the_released_leader(cluster, commands):
    cluster.command = commands["released"]
    cluster.lead(), cluster.follow("api")

    done = attach(cluster, commands["current"], "/status\n/compact\n//diff\n/stop@other\n")

    assert done.returncode == 1 and "notices and files show only in the topic" in done.stderr
    assert "too old to take /status" in done.stdout
    assert "echo: /compact\n" in done.stdout and "echo: /diff\n" in done.stdout


def test_the_released_attach_under_today_s_leader(cluster, commands):
    cluster.command = commands["current"]
    cluster.lead(), cluster.follow("api")

    done = attach(cluster, commands["released"], "hello\n")

    assert done.returncode == 0 and done.stdout.endswith("echo: hello\n[answered]\n")
