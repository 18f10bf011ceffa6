"""/status and /merge as a user meets them, with real processes."""

from tests.support.cluster import HANDLER, SCRIPTED, free_port, git, make_repository, wait_for


def test_status_reads_the_files_now_and_leaves_the_agent_alone(cluster, leader):
    make_repository(cluster.root / "api")
    api = cluster.follow("api", "--acp", SCRIPTED)
    (api.path / "notes").write_text("from the desk")

    assert "🌿 main\n📝 1 uncommitted file: notes\n🤖" in api.ask("/status").text
    assert not list(api.path.glob("*.session")) and api.status["session"] is None
    api.ask("hello")
    git(api.path, "add", "-A")
    git(api.path, "commit", "-qm", "At the desk")
    running = api.ask("/status").text
    assert "Nothing uncommitted" in running and "model" in running and "ago" not in running

    api.process.stop()
    assert "(under a minute ago)" in api.ask("/status").text.splitlines()[-1]


def test_on_a_joined_machine_a_worktree_is_merged_and_removed(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    cluster.lead().wait_for_log("Listening for other machines")
    make_repository(cluster.root / "api")
    code = cluster.invite("--name", "laptop")
    api = cluster.workspace("api", *HANDLER, "--allow-branch", "--join", code).start(**cluster.far("laptop"))
    api.say_and_hear("/branch idea", "now serves")
    wait_for(lambda: "api-idea" in cluster.topic_names())
    tree = cluster.workspace("api-idea", directory="api.worktrees/idea")
    (tree.path / "a").write_text("two\n")
    git(tree.path, "commit", "-qam", "Two")
    assert "🌿 idea, 1 ahead of main" in tree.ask("/status").text
    api.hold()
    assert api.ask("/status").text.startswith("A · api: working\n🌿 main\n")

    cluster.user.tap(tree.say_and_hear("/merge", "Merge idea into main?"), "Merge")
    refusal = tree.hears("The agent of api is at work")
    api.say_and_hear("/stop", "Stopped")
    cluster.user.tap(refusal, "Try again")

    api.hears("api-idea merged idea into main")
    assert (api.path / "a").read_text() == "two\n"
    assert "The user merged the branch idea into main" in api.ask("and now?").text
    cluster.user.tap(tree.hears("✅ Merged"), "Remove the worktree…")
    tree.confirm(tree.hears("Its commits stay"), "is removed")
