"""Crash scenarios of /merge and /status."""

import signal

from tests.chaos.scenarios import UNCHECKED
from tests.support.cluster import HANDLER, git, make_repository, wait_for


def start_merge(rig):
    """Taps Merge in a worktree's topic. The merge changes `a`, deletes `gone` and adds `new`."""
    repository = rig.cluster.root / "api"
    make_repository(repository, gone="gone\n")
    for key, value in (("user.name", "Ada"), ("user.email", "ada@example.com")):
        git(repository, "config", key, value)
    git(repository, "worktree", "add", "-q", "-b", "idea", "../idea")
    for name, text in (("idea/a", "two\n"), ("idea/new", "new\n"), ("api/b", "b\n")):
        (rig.cluster.root / name).write_text(text)
    (rig.cluster.root / "idea/gone").unlink()
    for checkout in (repository, rig.cluster.root / "idea"):
        git(checkout, "add", "-A")
        git(checkout, "commit", "-qm", f"Work in {checkout.name}")
    (repository / "mine").write_text("mine\n")
    rig.lead()
    idea = rig.follow("idea", *HANDLER)
    idea.say("/merge")
    [card] = rig.until(lambda: idea.saying("Merge idea into main?"))
    return idea, lambda: rig.cluster.user.tap(card, "Merge")


def is_merged(repository):
    """Checks that the merge is whole or absent, with nothing left behind."""
    merges = git(repository, "rev-list", "--merges", "--count", "main").strip()
    files = sorted(file.name for file in repository.iterdir() if file.name not in (".git", "started.jsonl"))
    assert files == {"0": ["a", "b", "gone", "mine"], "1": ["a", "b", "mine", "new"]}[merges]
    assert git(repository, "status", "--porcelain") == "?? mine\n"
    litter = ("*.lock", "MERGE_HEAD", "topicbus-merge*", ".topicbus-*")
    assert [each for pattern in litter for each in repository.rglob(pattern)] == []
    return merges == "1"


def merging(rig):
    idea, tap = start_merge(rig)
    tap()
    rig.until(lambda: rig.crashed and (idea.saying("✅ Merged") or idea.saying("Nothing was merged")))
    told = (len(idea.saying("✅ Merged")), len(idea.saying("Nothing was merged")))
    assert told == ((1, 0) if is_merged(rig.cluster.root / "api") else (0, 1))
    return UNCHECKED


def merging_under_a_parent(rig):
    """The worktree's follower stays dead, and the parent's agent must still not see half a merge."""
    idea, tap = start_merge(rig)
    api = rig.follow("api", *HANDLER)
    tap()
    wait_for(lambda: rig.armed.popen.poll() == -signal.SIGKILL)
    api.ask("sh git status --porcelain > ../seen")
    assert (rig.cluster.root / "seen").read_text() == "?? mine\n"
    was_merged = is_merged(api.path)
    rig.until(lambda: idea.saying("✅ Merged" if was_merged else "Nothing was merged"))
    rig.until(lambda: bool(api.saying("idea merged idea into main")) == was_merged)
    return UNCHECKED


def status_in_a_topic(rig):
    rig.lead()
    api = rig.follow("api")
    api.say("/status")
    rig.until(lambda: rig.crashed and api.saying("🤖") and rig.cluster.has_sent_all())
    assert len(api.saying("🤖")) == 1
    return UNCHECKED
