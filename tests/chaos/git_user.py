"""A user of an agent in a git repository. Each round is an edit, then /diff, /undo and perhaps its reverse.

They wait for each result, so the files are at rest whenever they are read.
"""

import subprocess
import time

from tests.chaos.agent import TRACKED_FILES
from tests.chaos.phone import PREVIEW, first_text, is_marked
from tests.chaos.story import GitStep
from tests.chaos.timeline import POLL_S, until
from tests.support.cluster import git, make_repository

_EXTRA_ROUNDS = 10
_TAP_AGAIN_S = 2
_NO_RESULT = ("💤", "⚠️ The follower died during the undo")


def prepare(path):
    make_repository(path, **{f"file-{number}": "first\n" for number in range(TRACKED_FILES)})


class GitUser:
    def __init__(self, phone, rng, rest_s):
        self.phone = phone
        self._rng = rng
        self._rest_s = rest_s
        self._path = phone.workspace.path
        self._steps = []
        self._unread = []
        self._texts = set()  # Of this round's messages.
        self._head_and_index = self._read_head_and_index()

    def look(self):
        for message in self.phone.look():
            text = first_text(message)
            if not text.startswith(PREVIEW) and not (is_marked(message) and text in self._texts):
                self._unread.append(message)
            self._texts.add(text)

    def story(self, kills):
        story = self.phone.story(kills)
        story.git_steps = list(self._steps)
        return story

    def work(self, is_over):
        """Goes on a little longer if no undo has been done yet, so that a short run checks one too."""
        while not is_over():
            yield from self._round()
            rested_at = time.monotonic() + self._rng.uniform(0, self._rest_s)
            yield from until(lambda rested_at=rested_at: is_over() or time.monotonic() > rested_at)
        for _ in range(_EXTRA_ROUNDS):
            if not any("Undone" in step.result for step in self._steps):
                yield from self._round()

    def damage(self):
        """What is wrong with the repository itself."""
        fsck = subprocess.run(
            ["git", "fsck", "--no-dangling"], cwd=self._path, capture_output=True, text=True
        )
        if fsck.returncode:
            yield f"git fsck fails: {fsck.stdout}{fsck.stderr}"
        if self._read_head_and_index() != self._head_and_index:
            yield "HEAD or the index has changed"

    def _round(self):
        for _ in range(self._rng.choice([1, 2])):
            yield from self._edit()
        if self._rng.random() < 0.5 and not (yield from self._diff()):
            return
        self.phone.command("undo", self._rng.choice(["/undo", "/undo", "/undo 2"]))
        question = yield from self._result()
        if "Confirm" in question.buttons:
            result = yield from self._confirm("undo", question, "Confirm")
            if result.buttons and self._rng.random() < 0.3:
                yield from self._confirm("take back", result, "Take the undo back")

    def _edit(self):
        before, key = self._files(), self.phone.write("prompt", "edit")
        while self.phone.key_of(ending := (yield from self._result())) != key:
            pass
        self._texts = {first_text(ending)}
        self._steps.append(GitStep("edit", key, ending.text, before, self._files()))

    def _diff(self):
        """Returns whether a patch came."""
        self.phone.command("diff", "/diff")
        first = yield from self._result()
        if first.attachment:  # The patch of a long diff, whose page follows with the title.
            patch, title = self.phone.cluster.sim.file_data(first).decode(), (yield from self._result())
        elif " changed, " in first.text:
            patch, title = first.text, first
        else:
            return False
        self._steps.append(GitStep("diff", title.text, patch))
        return True

    def _confirm(self, what, question, label):
        """Taps until a result comes, since a tap is refused while the follower is offline."""
        before, tapped_at = self._files(), 0
        while not (result := self._pop_result()):
            if time.monotonic() > tapped_at + _TAP_AGAIN_S:
                tapped_at = time.monotonic()
                self.phone.tap(question, label, "confirm")
            yield POLL_S
        self._steps.append(GitStep(what, question.text, result.text, before, self._files()))
        return result

    def _result(self):
        return until(self._pop_result)

    def _pop_result(self):
        while self._unread:
            message = self._unread.pop(0)
            if message.reply_to or not message.text.startswith(_NO_RESULT):
                return message
        return None

    def _files(self):
        return {file.name: file.read_text() for file in self._path.iterdir() if file.is_file()}

    def _read_head_and_index(self):
        return git(self._path, "rev-parse", "HEAD"), git(self._path, "ls-files", "--stage")
