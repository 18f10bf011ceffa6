"""A user at work while the power keeps going, and what must hold for that user afterwards.

A run is a first start and then a list of acts. The seed fixes the schedule, not the processes' timing.

Each act has one cut: after a seeded number of steps on the disk, or else as soon as the topic has reported
the act as done. Some restarts are cut too.
"""

import dataclasses
import itertools
import json
import os
import random
import re
import signal
import subprocess
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos import checker
from tests.power import power_agent
from tests.power.disk import Loss
from tests.support.cluster import SCRIPTED, Workspace, git, wait_for
from topicbus.testing import describe_messages

ACTS = ("prompts", "file", "edit", "undo", "branch", "unbranch")
# Where each act's cut may be aimed: which steps count, and a little over how many of those the act takes.
AIMS = {
    "start": [("", 150)],
    "restart": [("", 100), (" repo", 15)],
    "prompts": [("", 30)],
    "file": [("", 30), ("/inbox/", 10)],
    "edit": [("", 100), ("/checkpoints", 60)],
    "undo": [("", 130), (" repo", 35)],
    "branch": [("", 90), (r" \.?repo", 35)],
    "unbranch": [("", 35)],
}
HANDLER = ("--handler", "power_agent:obey")
CHANGES = re.compile(r"\n\n\d+ files? changed.*")  # It ends the answer of a turn with a checkpoint.
PROMPT = re.compile(r"(say|nap|file|edit) [\d ]+")
INTERIM = re.compile("is offline. Keeping|died during the undo")  # The outcome is still to come.
ALARMS = ("Traceback", "wiped or restored", "Parked", "is damaged")


class Violation(AssertionError):
    pass


class Cut(NamedTuple):
    act: str
    loss: Loss
    before: str  # The call that it came before, or "rest" if the act was over.


class LoggedWorkspace(Workspace):
    @property
    def started(self):
        log = self.cluster.root / f"{self.path.name}.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


class Story:
    """Owns the workspaces `plain`, `repo` (in git) and `acp`, and the schedule of cuts."""

    def __init__(self, machine, seed, losses=tuple(Loss)):
        self.machine, self.disk = machine, machine.disk
        # The cuts have their own generator, since the number of other draws depends on timing.
        self._schedule, self._rng = random.Random(seed), random.Random(f"other {seed}")
        self._losses = itertools.cycle(self._schedule.sample(losses, len(losses)))
        self.cuts = []
        self._cuts_before = 0  # How many there were when this act set its own.
        self.sent = defaultdict(list)
        self._act = "start"
        self._numbers = itertools.count()
        self._running = []
        machine.env["POWER_LOGS"] = str(machine.root)
        self.plain = self._workspace("plain", *HANDLER)
        self.repo = self._workspace("repo", *HANDLER, "--allow-branch")
        # The scripted agent keeps its log and its sessions in its directory, so that is off the disk.
        self.acp = machine.workspace("acp", "--acp", SCRIPTED)
        self.workspaces = [self.plain, self.repo, self.acp]
        self._committed = {name: f"{name}, committed\n" for name in power_agent.EDITED}
        _make_repository(self.repo.path, self._committed)

    def run(self, acts):
        """Raises `Violation` at the first thing that is wrong."""
        self._arm("start")
        self._boot()
        self._until(lambda: all(each.messages for each in self.workspaces), "the greetings")
        self._cut_if_still_on()
        for self._act in acts:
            getattr(self, self._act)()
            self._check_history()
        self._settle()  # The last restart works too.

    def describe_cuts(self):
        last = [f"in {cut.act}, before {cut.before}, losing {cut.loss.value}" for cut in self.cuts[-3:]]
        return f"Of {len(self.cuts)} cuts, the last were: {'; '.join(last)}."

    # The acts.

    def prompts(self):
        self._arm("prompts")
        for _ in range(2):
            for workspace in self.workspaces:
                self._prompt(workspace, "say" if workspace is self.acp else self._rng.choice(["say", "nap"]))
        self._until_all_ended()
        self._cut_if_still_on()

    def file(self):
        """The second file waits behind two turns, so a cut can come between its saving and its use."""
        workspace = self._rng.choice([self.plain, self.repo])
        self._arm("file")
        for verb in ("file", "nap", "file"):
            self._prompt(workspace, verb)
        self._until_all_ended()
        self._cut_if_still_on()
        if ".topicbus" in _user_git(self.repo.path, "status", "--porcelain"):
            raise Violation("git shows the received files as the user's changes")

    def edit(self):
        before = self._settle()
        self._arm("edit")
        self._edit()
        self._cut_if_still_on()
        self._check_diff_and_undo(before)
        self._check_checkpoints_work()

    def undo(self):
        before = self._settle()
        self._edit()
        question = self._command("/undo")
        if not question.keyboard:
            raise Violation(f"/undo was refused with no cut since the turn: {question.text}")
        after = _files(self.repo.path)
        self._arm("undo")
        reply = self._confirm(question)
        self._cut_if_still_on()
        if reply and "Undone" not in reply.text:
            raise Violation(f"an undo was not finished after the restart: {reply.text}")
        self._check_undo(reply, before, after)
        self._check_checkpoints_work()

    def branch(self):
        branch = f"idea{next(self._numbers)}"
        self._settle()
        self._arm("branch")
        reply = self._command(f"/branch {branch}")
        self._cut_if_still_on()
        if "now serves" not in reply.text:
            raise Violation(f"/branch was not finished: {reply.text}")
        worktree = self.disk.root / "repo.worktrees" / branch
        self._check_worktree(worktree, branch)
        # Nothing restarts a branch's follower, so the user asks again.
        if not re.search("now serves|already served", (reply := self._command(f"/branch {branch}")).text):
            raise Violation(f"/branch cannot serve its worktree again: {reply.text}")
        self._check_worktree(worktree, branch)
        self._check_repository()
        self._check_no_leftovers()

    def unbranch(self):
        """Nothing restarts the worktree's follower, so that of the main directory must clear up."""
        branch = f"idea{next(self._numbers)}"
        self._settle()
        self._command(f"/branch {branch}")
        worktree = Workspace(self.machine, f"repo-{branch}", self.disk.root / "repo.worktrees" / branch, ())
        self._until(lambda: worktree.messages, "the worktree's greeting")
        worktree.say("/unbranch")
        [question] = self._until(lambda: worktree.saying("Remove the worktree"), "the question")
        self._arm("unbranch")
        self.machine.user.tap(question, "Confirm")
        self._until(lambda: self._was_cut() or worktree.saying("is removed"), "the worktree's removal")
        self._cut_if_still_on()
        self._command("/branch")  # Any git action waits for the clearing up.
        self._settle()
        if worktree.path.exists():
            if worktree.saying("is removed"):
                raise Violation(f"the topic says that {branch} is removed, but it is back")
            self._check_worktree(worktree.path, branch)
        elif str(worktree.path) in _user_git(self.repo.path, "worktree", "list"):
            raise Violation(f"git still lists the removed worktree of {branch}")
        self._check_repository()
        self._check_no_leftovers()

    # What the user does.

    def _prompt(self, workspace, verb):
        text = f"{verb} {next(self._numbers)}"
        if verb == "file":
            place = {"chat_id": workspace.topic.chat_id, "thread_id": workspace.topic.thread_id}
            message = self.machine.user.send_document("data.bin", power_agent.document(text), text, **place)
        else:
            message = workspace.say(text)
        self.sent[workspace.name].append(message)
        return message

    def _edit(self):
        """Has the agent change files. Returns the message that ends its turn."""
        now = _files(self.repo.path)
        versions = [
            each for each in range(power_agent.VERSIONS) if power_agent.files_of(each)["a"] != now["a"]
        ]
        prompt = self._prompt(self.repo, f"edit {self._rng.choice(versions)}")
        self._until_all_ended()
        return [each for each in self.repo.messages if each.reply_to == prompt.message_id][-1]

    def _settle(self):
        """Waits until every follower is back and idle. Returns the repository's files."""
        for workspace in self.workspaces:
            self._prompt(workspace, "say")
        self._until_all_ended()
        return _files(self.repo.path)

    def _command(self, text):
        """Sends a git action until it is not refused as offline. Returns the reply."""
        while "offline" in (reply := self._reply_after(self.repo.say(text).message_id, text)).text:
            self._settle()
        return reply

    def _confirm(self, question):
        """Confirms an undo. Returns the reply, or None if the tap was refused as offline."""
        tap = self.machine.user.tap(question, "Confirm")

        def was_refused():
            now = next(each for each in self.repo.messages if each.message_id == question.message_id)
            return "offline" in f"{now.text} {tap.answer}"

        self._until(lambda: self._replies(question.message_id) or was_refused(), "the end of the undo")
        return next(iter(self._replies(question.message_id)), None)

    def _reply_after(self, message_id, request):
        return self._until(lambda: self._replies(message_id), f"a reply to {request}")[0]

    def _replies(self, message_id):
        """Lists the news in the repository's topic since a message. A preview or a repeat is none."""
        news, previous = [], None
        for message in self.repo.messages:
            if message.silent or INTERIM.search(message.text):
                continue
            if message.message_id > message_id and message.text != f"{previous}{checker.REPEAT}":
                news.append(message)
            previous = message.text.removesuffix(checker.REPEAT)
        return news

    # The power.

    def _arm(self, act):
        self._cuts_before = len(self.cuts)
        self._aim(act)

    def _aim(self, act):
        matching, steps = self._schedule.choice(AIMS[act])
        self.disk.cut_after(self._schedule.randrange(steps), matching)

    def _was_cut(self):
        return len(self.cuts) > self._cuts_before

    def _cut_if_still_on(self):
        if not self._was_cut():
            self._restart()
        self.disk.disarm()
        if self.disk.is_cut.is_set():
            self._restart(may_cut_again=False)

    def _restart(self, may_cut_again=True):
        self.machine.lose_power(loss := next(self._losses), self._rng)
        self.cuts.append(Cut(self._act, loss, self.disk.cut_at))
        # Only the follower can mend what a cut leaves of `git worktree add`, so that is checked later.
        if self._act not in ("branch", "unbranch"):
            self._check_repository()
        if may_cut_again and self._schedule.random() < 0.25:
            self._aim("restart")
        self._boot()

    def _boot(self):
        self.disk.switch_on()
        self._running = [self.machine.spawn("leader")]
        self._running += [workspace.start(wait=False).process for workspace in self.workspaces]

    def _until(self, condition, expected):
        """Waits, and restarts the machine whenever its power goes."""

        def ended():
            return [process for process in self._running if not process.running]

        while True:
            try:
                wait_for(lambda: self.disk.is_cut.is_set() or ended() or condition(), every_s=0.005)
            except AssertionError:
                found = describe_messages(self.repo.messages)
                raise Violation(
                    "\n".join([f"waited in vain for {expected}", *self._faults(), found])
                ) from None
            if self.disk.is_cut.is_set():
                self._restart()
            elif dead := ended():
                raise Violation(f"a process ended by itself. {dead[0].describe()}")
            elif result := condition():
                return result

    def _until_all_ended(self):
        def are_over():
            faults = self._faults()
            return not faults or not all(fault.startswith("lost: ") for fault in faults)

        self._until(are_over, "the prompts to end")
        self._check_history()

    # The checks.

    def history(self):
        kills = Counter({workspace.name: len(self.cuts) for workspace in self.workspaces})
        history = checker.observe(self.machine, self.workspaces, self.sent, kills)
        for posts in history.posts.values():
            posts[:] = [
                dataclasses.replace(post, text=CHANGES.sub("", post.text))
                for post in posts
                if PROMPT.fullmatch(post.reply_to or "") or post.text.startswith("echo: ")
            ]
        return history

    def _faults(self):
        found = checker.violations(self.history())
        found += [f"a turn failed: {each.text}" for w in self.workspaces for each in w.saying("or damaged")]
        names = Counter(self.machine.topic_names())
        return found + [f"{count} topics for {name}" for name, count in names.items() if count > 1]

    def _check_history(self):
        found = self._faults()
        for name, log in self.machine.logs().items():
            found += [f"{name} holds {word!r}" for word in ALARMS if word in log]
        for process in self.machine.processes:
            if process.popen.poll() not in (None, -signal.SIGKILL):
                found.append(process.describe())
        if found:
            raise Violation("\n".join(found))

    def _check_repository(self):
        """The user's own git must work, and find nothing broken."""
        _user_git(self.repo.path, "fsck", "--full", "--no-dangling", "--no-progress")
        _user_git(self.repo.path, "status", "--porcelain")

    def _check_no_leftovers(self):
        patterns = (".*", "repo.worktrees/.*", "repo/.git/**/*.lock", "repo/.git/worktrees/*/locked")
        if left := [str(path) for pattern in patterns for path in self.disk.root.glob(pattern)]:
            raise Violation(f"a worktree change left these behind: {left}")

    def _check_worktree(self, path, branch):
        if (found := _files(path)) != self._committed:
            raise Violation(f"the topic says that {branch} is served, but its worktree holds {found}")
        if (status := _user_git(path, "status", "--porcelain", "--branch")) != f"## {branch}\n":
            raise Violation(f"the worktree of {branch} is not clean: {status}")

    def _check_diff_and_undo(self, before):
        """After a cut around a turn, each works, or says why not and changes nothing."""
        after = self._settle()
        for command in ("/diff", "/undo"):
            reply = self._command(command)
            if re.search("fatal:|error:|failed", reply.text):
                raise Violation(f"{command} gave no reason that a user can act on: {reply.text}")
            if after != before and re.search("no changes|changed a file", reply.text, re.IGNORECASE):
                raise Violation(f"{command} denies what the turn changed: {reply.text}")
        if reply.keyboard and f"“{self._last_edit()}”" in reply.text:
            self._check_undo(self._confirm(reply), before, after)

    def _last_edit(self):
        return [message.text for message in self.sent["repo"] if message.text.startswith("edit")][-1]

    def _check_undo(self, reply, before, after):
        is_undone = reply is not None and "Undone" in reply.text
        if (found := _files(self.repo.path)) != (before if is_undone else after):
            said = reply.text if reply else "that the workspace is offline"
            raise Violation(f"the topic says {said!r}, but the files are {found}, and were {before}")

    def _check_checkpoints_work(self):
        """A turn with no cut has its checkpoint, whatever earlier cuts have left."""
        before = self._settle()
        if not CHANGES.search((answer := self._edit()).text):
            raise Violation(f"a turn after the restart has no checkpoint: {answer.text}")
        after = _files(self.repo.path)
        if f"+{after['a']}" not in (diff := self._command("/diff")).text:
            raise Violation(f"/diff does not show a turn after the restart: {diff.text}")
        question = self._command("/undo")
        reply = self._confirm(question) if question.keyboard else question
        if reply is None or "Undone" not in reply.text:
            raise Violation(f"a turn after the restart cannot be undone: {reply and reply.text}")
        self._check_undo(reply, before, after)

    def _workspace(self, name, *arguments):
        (path := self.disk.root / name).mkdir()
        return LoggedWorkspace(self.machine, name, path, (*arguments, "--no-promote"))


def _make_repository(path, files):
    git(path, "init", "-q", "-b", "main", "--template=")
    for name, text in files.items():
        (path / name).parent.mkdir(exist_ok=True, parents=True)
        (path / name).write_text(text)
    git(path, "add", "-A")
    git(path, "commit", "-qm", "first")
    (path / "notes").write_text("untracked\n")


def _files(directory):
    """Reads a working tree's files, without git's own and the received ones."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        str(path): (directory / path).read_text(errors="replace")
        for path in sorted(paths)
        if path.parts[0] not in (".git", ".topicbus")
    }


def _user_git(directory, *arguments):
    """Runs git off the shim, and with no write. Any complaint is a violation."""
    command, env = ["git", "--no-optional-locks", *arguments], {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise Violation(f"git {arguments[0]} in {directory.name}: {done.stderr}{done.stdout}")
    return done.stdout
