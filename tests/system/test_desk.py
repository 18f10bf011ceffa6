"""`topicbus desk` lends the session to a terminal program, and the phone gets it back however that ends."""

import json
import signal

import psutil
import pytest

from tests.support.cluster import SCRIPTED, free_port, is_running, make_repository, wait_for
from tests.support.desk import DeskTerminal, install_scripted_claude
from tests.support.machine import opened, set_up, start_up

CLAUDE = ("--agent", "claude")
AT_THE_DESK = {"reason": "desk", "until": None}
REFUSED = "at the desk, so nothing was done"


@pytest.fixture
def cluster(cluster):
    install_scripted_claude(cluster)
    return cluster


@pytest.fixture
def api(cluster, leader):
    """A workspace whose agent has had the prompt `phone`."""
    api = cluster.follow("api", *CLAUDE)
    api.say_and_hear("phone", "echo: phone")
    return api


def sit_down(cluster, *arguments, so_far="phone;", **options):
    desk = DeskTerminal(cluster, *(arguments or ["api"]), **options)
    desk.shows(f"so far: [{so_far}]")
    desk.enter("desk", then="did desk")
    return desk


def agents_of(workspace):
    children = psutil.Process(workspace.process.pid).children(recursive=True)
    return [child for child in children if is_running(child.pid) and "scripted_agent" in str(child.cmdline())]


def announcement(workspace):
    return wait_for(lambda: [each for each in workspace.saying("🖥") if "Take back" in each.buttons])[-1]


def test_it_waits_for_the_turn_and_nothing_starts_the_agent_until_the_program_exits(cluster, api):
    api.hold()
    api.queue("remember")
    with DeskTerminal(cluster, "api") as desk:
        desk.shows("Waiting for a running turn in api")
        assert agents_of(api)
        api.release()
        desk.shows("so far: [phone;hold;]")
        api.has_status(paused=AT_THE_DESK, state="idle", waiting=1)
        for command in ("/model", "/sessions", "/new"):
            api.say_and_hear(command, REFUSED)
        with DeskTerminal(cluster, "api") as second:
            second.shows("Another `topicbus desk`")
            assert second.status() == 1
        api.process.kill()
        api.start().say_and_hear("/mode", REFUSED)
        assert not agents_of(api) and api.started == ["phone", "hold"]

        desk.enter("desk", then="did desk")
        desk.enter("!env > env.txt", then="did !env")
        desk.enter("fail")
        assert desk.status() == 3 and desk.is_as_it_was
    api.hears("earlier: phone;hold;desk;")
    api.hears("back from the desk. It goes on with 1 waiting prompt.")
    api.has_status(paused=None)
    assert "HOME=" in (env := (api.path / "env.txt").read_text()) and cluster.sim.token not in env


@pytest.mark.parametrize("victims", ["program", "command", "desk", "all", "machine"])
def test_the_phone_goes_on_after_a_kill_even_in_a_session_that_began_at_the_desk(cluster, api, victims):
    with sit_down(cluster) as desk:
        desk.enter("/clear", then="did /clear")
        desk.enter("anew", then="did anew")
        announcement(api)
        api.say("remember")
        command, worker, program = desk.processes
        everything = [command, worker, program]
        chosen = {"program": [program], "command": [command], "desk": [command, worker]}.get(
            victims, everything
        )
        if victims == "machine":
            api.process.kill()
        for number in (signal.SIGSTOP, signal.SIGKILL):  # So that none sees another die.
            for process in chosen:
                process.send_signal(number)
        if victims == "machine":
            api.start()

        api.hears("earlier: anew;")
        assert not is_running(program.pid)
        if victims in ("program", "command"):
            desk.shows("back with the phone")
            assert desk.is_as_it_was and "\x1b[?25h" in desk.written
    api.has_status(paused=None)


@pytest.mark.parametrize("how", ["button", "workspace resume", "attach"])
def test_taking_it_back_ends_the_program_and_its_daemon_but_not_a_server(cluster, api, how):
    (api.path / "claude").symlink_to("/bin/sleep")
    with sit_down(cluster) as desk:
        desk.enter(
            "!setsid ./claude 600 & echo $! > daemon; sleep 600 & echo $! > server", then="did !setsid"
        )
        daemon, server = (int((api.path / name).read_text()) for name in ("daemon", "server"))
        wait_for(lambda: psutil.Process(daemon).name() == "claude")
        message = announcement(api)
        if how == "button":
            assert "Taking the session back" in cluster.tap(message, "Take back")
        elif how == "attach":
            shown = cluster.ok("attach", "api", stdin="/desk\ntake back\n")
            assert shown.startswith("[paused while its session is at the desk]") and "Taking the" in shown
        else:
            assert "Taking the session back" in cluster.ok("workspace", "resume", "api")
        assert desk.status() == 0
        desk.shows("taken back from the chat")
        assert desk.is_as_it_was and "\x1b[?1047l" in desk.written
    assert not is_running(daemon) and is_running(server)
    api.say_and_hear("remember", "earlier: phone;desk;")


@pytest.mark.long
def test_a_suspended_desk_is_taken_back_too(cluster, api):
    with sit_down(cluster) as desk:
        *_, program = processes = desk.processes
        for process in processes:
            process.suspend()
        cluster.tap(announcement(api), "Take back")
        api.say_and_hear("remember", "earlier: phone;desk;")
        assert not is_running(program.pid)


def test_it_waits_for_a_background_job_while_prompts_go_on_unless_told_to_end_it(cluster, api):
    (api.path / "job.json").write_text(json.dumps([["spawn", "job", ["sleep", "600"]], ["say", "spawned"]]))
    api.say_and_hear("play job.json", "spawned")
    job = int((api.path / "job").read_text())
    with DeskTerminal(cluster, "api") as desk:
        desk.shows("Waiting for a background job (sleep) in api")
        api.say_and_hear("meanwhile", "echo: meanwhile")
        desk.processes[1].send_signal(signal.SIGINT)
        assert desk.status() == 130
    api.say_and_hear("after", "echo: after")
    assert is_running(job) and not api.saying("🖥")

    with sit_down(cluster, "api", "--end-jobs", so_far="phone;play job.json;meanwhile;after;"):
        assert not is_running(job)


def test_with_no_session_and_a_dead_follower_and_leader(cluster, leader):
    api = cluster.follow("api", *CLAUDE)
    api.say_and_hear("/model", "Which model?")  # This opens a session, which cannot be resumed yet.
    [agent] = agents_of(api)
    agent.suspend()  # So that it outlives its follower.
    leader.kill(), api.process.kill()
    with sit_down(cluster, so_far="") as desk:
        assert not is_running(agent.pid)
        desk.shows("The chat does not show this yet")
        cluster.lead()
        announcement(api)
        desk.enter("quit")
        assert desk.status() == 0
    api.hears("back from the desk")
    api.start().say_and_hear("remember", "earlier: desk;")


@pytest.mark.long
def test_a_sleeping_workspace_s_follower_stays_for_the_visit_and_the_program_has_its_variables(cluster):
    config = 'sleep_after = 0.2\n[agents.work]\ncommand = "claude-agent-acp"\nenv = { WHO = "work" }'
    env = set_up(cluster, "api", agents=(), config=config)
    (cluster.home.config_file.parent / "service.env").write_text("WHO=anyone\nCLAUDE_CONFIG_DIR=/saved\n")
    start_up(cluster, env)
    cluster.ok("workspace", "open", "code/api", "--agent", "work")
    api = opened(cluster, "api")
    api.say_and_hear("phone", "echo: phone")
    api.has_status(asleep=True, online=False)

    with sit_down(cluster) as desk:
        api.has_status(paused=AT_THE_DESK, online=True)
        wait_for(lambda: list(cluster.home.state.glob("workspaces/*/desk.reply")), expected="the grant")
        desk.enter("!echo $WHO $CLAUDE_CONFIG_DIR > a", then="did !echo")
        processes = desk.processes
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                process.send_signal(number)
    assert "1 file" in api.hears("back from the desk").text
    assert (api.path / "a").read_text() == "work /saved\n"
    api.has_status(paused=None, asleep=True, online=False)
    api.say_and_hear("remember", "earlier: phone;desk;")


def test_another_agent_waits_for_the_visit_too(cluster, api):
    with sit_down(cluster) as desk:
        api.process.stop()
        other = cluster.follow("api", "--acp", SCRIPTED)
        other.say("hello")
        other.say_and_hear("/model", REFUSED)
        assert not agents_of(other)
        desk.enter("quit")
        other.hears("echo: hello")


def test_a_visit_is_a_turn_to_diff_and_undo(cluster, leader):
    make_repository(cluster.root / "api")
    api = cluster.follow("api", *CLAUDE)
    with sit_down(cluster, so_far="") as desk:
        desk.enter("!echo two > a", then="did !echo")
        announcement(api)
        api.say_and_hear("/undo", REFUSED)
        desk.enter("quit")
        assert "1 file" in api.hears("back from the desk").text
    assert "(work at the desk)" in api.say_and_hear("/diff", "+two").text
    api.confirm(api.say_and_hear("/undo", "(work at the desk)"), "Undone")
    assert (api.path / "a").read_text() == "one\n"


def test_the_printed_command_works_on_a_joined_machine_with_a_profile(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    cluster.lead()
    code, far = cluster.invite("--name", "laptop"), cluster.far("lap top") | {"TOPICBUS_PROFILE": "work"}
    api = cluster.workspace("Bob's $app", *CLAUDE, "--join", code).start(**far)
    api.say_and_hear("phone", "echo: phone")
    reply = api.say_and_hear("/desk", "run this on laptop")
    assert "Run this there" in cluster.refused("desk", api.name)

    with sit_down(cluster, line=reply.text.splitlines()[1]) as desk:
        assert "at the desk on laptop" in announcement(api).text
        cluster.tap(announcement(api), "Take back")
        assert desk.status() == 0
    api.say_and_hear("remember", "earlier: phone;desk;")


def test_what_cannot_work_is_refused_before_anything_is_paused(cluster, api):
    web = cluster.follow("web")
    web.say_and_hear("/desk", "knows no terminal program")
    assert "knows no terminal program" in cluster.refused("desk", "web")
    assert "No workspace is named nope" in cluster.refused("desk", "nope")
    assert "needs a terminal" in cluster.refused("desk", "api", status=2)
    assert "claude was not found. To install it: npm" in cluster.refused("desk", "api", PATH="/nowhere")
    assert agents_of(api) and api.status["paused"] is None


@pytest.mark.installed
@pytest.mark.long
def test_in_a_shell_it_can_be_suspended_and_its_terminal_closed(cluster, api):
    with DeskTerminal(cluster, line="exec bash --norc -i") as shell:
        shell.enter("topicbus desk api", then="so far: [phone;]")
        shell.press("\x1a")
        shell.shows("Stopped")
        *_, program = shell.processes
        shell.enter("fg")
        wait_for(lambda: program.status() != psutil.STATUS_STOPPED)
        shell.enter("desk", then="did desk")
    api.say_and_hear("remember", "earlier: phone;desk;")
    assert not is_running(program.pid)
