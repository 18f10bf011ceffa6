"""The checks of a story accept what the promises allow, and each of them can fail."""

from types import SimpleNamespace

import pytest

from tests.chaos import checks, git_user
from tests.chaos.story import Act, GitStep, Heard, Listed, Occurrence, Shown, Story
from tests.support.cluster import git

CUT = "⚡ This turn was interrupted."
LIMIT = "❌ This turn failed.\n\n⏸ Paused."
JOINED = "↪️ Sent to the running turn."


def story(*events, **facts):
    """Events happen one second apart, in the order given. An act is dealt with at once."""
    made = Story(**facts)
    flat = [event for group in events for event in (group if isinstance(group, list) else [group])]
    for at, event in enumerate(flat):
        match event:
            case Act():
                made.acts.append(Act(**vars(event) | {"at": at, "done_at": at + 0.5}))
            case Heard():
                made.heard.append(Heard(event.what, event.key, event.detail, at, event.pid))
            case Shown():
                made.shown.append(event)
            case _:
                made.git_steps.append(event)
    return made


def send(*keys):
    return [Act("prompt", key) for key in keys]


def start(key, text=""):
    return Heard("prompt", key, text or f"say {key}")


def answer(key):
    return [Heard("answered", key), Shown(f"echo: {key}", key)]


def run(key, text=""):
    return [start(key, text), *answer(key)]


def asking(*events, shown="✅ Allow", buttons=()):
    request = Shown(f"🔐 r1\n\n{shown}", "k1", buttons)
    return story(send("k1"), start("k1"), Heard("asked", "r1", "k1"), request, *events, answer("k1"))


def limit(resets_at):
    return [*send("k1", "k2"), start("k1"), Heard("limited", "k1", resets_at), Shown(LIMIT, "k1")]


ALLOW, REJECT = Act("choose", "r1", "Allow"), Act("choose", "r1", "Reject")
ALLOWED = Heard("verdict", "r1", "Allow")
STEER = [*send("k1"), start("k1"), Act("steer", "k2")]
JOIN = [Heard("steered", "k2", "note k2"), Heard("joined", "k2", "k1"), Shown(JOINED, "k2")]
RETRY = [Shown(CUT, "k1"), Act("retry", "k1", "first turn")]
ATTACH = [*send("k1"), Act("attach", "k1", ("k1.bin", "abc"))]
SENT = [Heard("sending", "a.out", "abc"), Heard("sent", "a.out")]
FILE = Shown("", file=("a.out", "abc"))
ARCHIVE = [Act("archive", way="terminal"), *send("k1")]
UNARCHIVE = Act("unarchive", way="button")
RENAMES = [Act("rename", detail="one", way="terminal"), Act("rename", detail="two", way="terminal")]
FIRST, EDITED = {"a": "old", "b": "old"}, {"a": "k1 0\n", "new": "k1\n"}
EDIT = GitStep("edit", "k1", "echo: k1", FIRST, EDITED)


def undo(result, files):
    return GitStep("undo", "Take back the turn “edit k1”?", result, EDITED, files)


def take_back(files):
    return GitStep("take back", "the undo", "↪️ The undo is taken back: a.", FIRST, files)


def diff(patch):
    return GitStep("diff", "The turn “edit k1”:\n3 files changed", patch)


@pytest.mark.parametrize(
    "sound",
    [
        story(send("k1", "k2"), run("k1"), Shown("echo: k1", "k1", is_repeat=True), run("k2")),
        story(send("k1"), start("k1"), RETRY, RETRY[1], run("k1"), kills=1),
        story(send("k1", "k2"), Act("move ahead", "k2", way="button"), run("k2"), run("k1")),
        story(send("k1", "k2"), Act("clear"), Shown("🧹 Dropped 2 waiting prompts.")),
        story(send("k1"), Act("stop"), run("k1"), Shown("⏹ Stopped.", "k1")),
        story(send("k1"), Act("skip", "k1"), Shown("⏭ Skipped.", "k1")),
        story(send("k1"), Act("edit", "k1", "new"), Shown("✏️", "k1"), run("k1", "say k1 new")),
        asking(ALLOW, REJECT, ALLOWED),
        asking(Act("reject in words", "r1", "Reject"), ALLOW, ALLOWED),
        asking(Act("stop"), Heard("verdict", "r1"), shown="⌛ No longer needed"),
        story(STEER, JOIN, RETRY, run("k1", "say k1, and note k2"), kills=1),
        story(STEER, answer("k1"), run("k2")),
        story(limit(4), run("k1"), run("k2")),
        story(limit(99), Act("resume", way="button"), run("k1"), run("k2")),
        story(Heard("woke", "w1"), Shown("woke w1")),
        story(Heard("woke", "w1", pid=1), send("k1"), run("k1"), kills=1),
        story(ATTACH, Heard("read", "k1.bin", "abc"), run("k1", "k1.bin"), inbox={"k1.bin": "abc"}),
        story(SENT, FILE),
        story(ARCHIVE, UNARCHIVE, run("k1")),
        story(RENAMES, title="two"),
        story(EDIT, diff("+k1 0\n-old\n+k1\n"), undo("↩️ Undone: a.", FIRST), take_back(EDITED)),
        story(EDIT, undo("Nothing was undone.", EDITED)),
    ],
)
def test_the_checks_accept_what_the_promises_allow(sound):
    assert checks.violations(sound) == []


BROKEN = {
    "never sent: k1": story(start("k1")),
    "lost: k1": story(send("k1"), start("k1")),
    "lost: k2": story(send("k1"), Act("clear"), Shown("🧹 Dropped 1 waiting prompt."), send("k2")),
    "ended twice: k1": story(send("k1"), run("k1"), answer("k1")),
    "started twice: k1": story(send("k1"), start("k1"), run("k1")),
    "started out of order: k1": story(send("k1", "k2"), run("k2"), run("k1")),
    "answered without running: k1": story(send("k1"), Shown("echo: k1", "k1")),
    "got another's answer: k1": story(send("k1"), Heard("answered", "k1"), Shown("echo: k2", "k1")),
    "failed for no cause: k1": story(send("k1"), Shown("❌ This turn failed.", "k1")),
    "more interruptions than kills": story(send("k1"), Shown(CUT, "k1")),
    "skipped, but it ran: k1": story(send("k1"), Act("skip", "k1"), start("k1"), Shown("⏭ Skipped.", "k1")),
    "said to have dropped more prompts than it did": story(
        Act("clear"), Shown("🧹 Dropped 1 waiting prompt.")
    ),
    "a verdict that the user did not give: r1": asking(REJECT, ALLOW, ALLOWED, shown="🚫 Reject"),
    "two verdicts: r1": asking(ALLOW, ALLOWED, ALLOWED),
    "cancelled unasked: r1": asking(Heard("verdict", "r1"), shown=""),
    "its verdict is not shown: r1": asking(ALLOW, ALLOWED, shown=""),
    "shows a verdict that the user did not give: r1": asking(REJECT),
    "still has its buttons: r1": asking(shown="", buttons=("Allow",)),
    "asked twice: r1": asking(Shown("🔐 r1", "k1"), shown=""),
    "never asked: r1": story(Shown("🔐 r1")),
    "started twice: k2": story(STEER, JOIN, JOIN[0], answer("k1")),
    "joined a turn unasked: k2": story(send("k1", "k2"), start("k1"), JOIN, answer("k1")),
    "said to have joined a turn, but was not heard: k2": story(STEER, JOIN[2], answer("k1")),
    "left out of its turn's rerun: k2": story(STEER, JOIN, RETRY, run("k1"), kills=1),
    "started during a pause: k1": story(limit(99), run("k1"), run("k2")),
    "started before a pause's rerun: k2": story(limit(4), run("k2"), run("k1")),
    "paused for no cause: k1": story(send("k1"), Shown(LIMIT, "k1"), run("k1")),
    "posted twice: w1": story(Heard("woke", "w1"), Shown("woke w1"), Shown("woke w1")),
    "never said: w1": story(Shown("woke w1")),
    "lost: w1": story(Heard("woke", "w1"), send("k1"), run("k1"), kills=1),
    "reached the agent damaged: k1.bin": story(ATTACH, Heard("read", "k1.bin", "ab"), run("k1", "k1.bin")),
    "left out of its prompt: k1.bin": story(ATTACH, run("k1")),
    "left in the inbox: k1.tmp": story(inbox={"k1.tmp": "ab"}),
    "reached the topic damaged: a.out": story(SENT, Shown("", file=("a.out", "ab"))),
    "posted twice: a.out": story(SENT, FILE, FILE),
    "lost: a.out": story(SENT),
    "stopped unasked: k2": story(
        send("k1", "k2"), Act("stop"), Shown("⏹ Stopped.", "k1"), Shown("⏹ Stopped.", "k2")
    ),
    "skipped unasked: k1": story(Act("stop"), send("k1"), Shown("⏭ Skipped.", "k1")),
    "no result of its skip: k1": story(send("k1"), Act("skip", "k1"), run("k1")),
    "0 replies to its pin: c1": story(Act("pin", "c1")),
    "2 replies to its pin: c1": story(Act("pin", "c1"), Shown("Pinned.", "c1"), Shown("Pinned.", "c1")),
    "the agent's text is not the one that the topic promised: k1": story(
        send("k1"), Act("edit", "k1", "new"), Shown("✏️", "k1"), run("k1")
    ),
    "started while archived: k1": story(ARCHIVE, run("k1"), UNARCHIVE),
    "its title is not the last one given: one": story(RENAMES, title="one"),
    "the patch is not the turn's: k1": story(EDIT, diff("+k1 0\n")),
    "the undo is not whole: k1": story(EDIT, undo("↩️ Undone: a.", FIRST | {"new": "k1\n"})),
    "the undo is not whole: the undo": story(EDIT, undo("↩️ Undone: a.", FIRST), take_back(FIRST)),
    "files changed, but the topic tells of no undo: k1": story(EDIT, undo("Nothing was undone.", FIRST)),
    "files changed by themselves before: k1": story(EDIT, EDIT),
}


@pytest.mark.parametrize("finding", BROKEN)
def test_the_checks_find_each_broken_promise(finding):
    assert checks.violations(BROKEN[finding]) == [finding]


@pytest.mark.parametrize(
    ("turns", "findings"),
    [([], ["lost: k1"]), ([*run("k1"), *run("k1")], ["ended twice: k1", "started twice: k1"])],
)
def test_a_pause_must_rerun_its_turn_exactly_once(turns, findings):
    assert checks.violations(story(limit(4), turns, run("k2"))) == findings


def scheduled(every_s, *times, listed=None, removed_at=None, also=(), heading="⏰ Scheduled (…):"):
    """A schedule that was made at 0. Each of `times` is a run's: when it was due, and perhaps when queued."""
    pairs = [each if isinstance(each, tuple) else (each, each) for each in times]
    runs = [event for _ in pairs for event in (Shown(f"{heading}\nsay k1"), *run("k1"))]
    made = story(Act("schedule", "k1", every_s), Shown("⏰ Scheduled for …\nsay k1"), runs, *also)
    made.occurrences = [Occurrence("k1", *pair) for pair in pairs]
    made.listed = {"k1": listed} if listed else {}
    if removed_at:
        made.acts.append(Act("unschedule", "k1", at=removed_at, done_at=removed_at + 1))
    return made


SKIP_NOTICE = [Shown("⏭ Skipped the scheduled “say k1”, since its last run still waits.")]
LOST, DOUBLED = "an occurrence was lost", "an occurrence was doubled"


@pytest.mark.parametrize(
    ("finding", "told"),
    [
        (None, scheduled(0, 10)),
        (None, scheduled(0, removed_at=5)),
        (None, scheduled(0, (10, 100), heading="⏰ Scheduled, late (…):")),
        (None, scheduled(10, 10, 20, 30, listed=Listed(30, 2), removed_at=29.5)),
        (None, scheduled(10, 10, 30, listed=Listed(40, 2, skipped=1), also=SKIP_NOTICE)),
        (None, scheduled(10, (10, 35), 40, listed=Listed(50, 2, missed=2))),
        (LOST, scheduled(0)),
        (LOST, scheduled(10, 10, 30, listed=Listed(40, 3))),
        (LOST, scheduled(10, 20, 30, listed=Listed(40, 2))),
        (LOST, scheduled(10, 10, 30, listed=Listed(40, 2, missed=1))),
        (LOST, scheduled(10, 10, listed=Listed(20, 1), removed_at=100)),
        (DOUBLED, scheduled(0, 10, 11)),
        (DOUBLED, scheduled(0, 10, also=[start("k1")])),
        (DOUBLED, scheduled(10, 10, 20, 20, listed=Listed(30, 2))),
        (DOUBLED, scheduled(10, 10, 20, 21, listed=Listed(30, 2))),
        (DOUBLED, scheduled(10, 10, 20, listed=Listed(30, 2, skipped=1), also=SKIP_NOTICE)),
        ("ran after its removal", scheduled(0, 10, removed_at=5)),
        ("ran after its removal", scheduled(10, 10, 20, listed=Listed(20, 1), removed_at=15)),
        ("an occurrence came early", scheduled(0, (10, 9))),
        ("late, and not marked", scheduled(0, (10, 100))),
        ("ran unannounced", scheduled(0, 10, heading="")),
        ("skipped in silence", scheduled(10, 10, listed=Listed(30, 1, skipped=1))),
        ("its listing miscounts", scheduled(10, 10, listed=Listed(20, 2))),
    ],
)
def test_each_occurrence_is_queued_once_or_accounted_for(finding, told):
    assert checks.violations(told) == [f"{finding}: k1"] * bool(finding)


def test_a_ref_to_a_missing_object_and_a_changed_index_are_damage(tmp_path):
    git_user.prepare(tmp_path)
    user = git_user.GitUser(SimpleNamespace(workspace=SimpleNamespace(path=tmp_path)), None, 0)
    assert list(user.damage()) == []

    (tmp_path / ".git/refs/lost").write_text("1" * 40 + "\n")
    git(tmp_path, "rm", "-q", "--cached", "a")
    assert [found.partition(":")[0] for found in user.damage()] == [
        "git fsck fails",
        "HEAD or the index has changed",
    ]
