"""What the buttons of /ship carry, and what its intents hold.

A button carries the terms that its card showed, so the follower stores nothing between a card and a tap.
"""

import contextlib

import msgspec
from msgspec import Struct

from topicbus_protocol.items import GitAction
from topicbus_shared.base.errors import Rejected

SHIP_ACTION = "ship"


class Head(Struct, frozen=True):
    branch: str  # Empty if HEAD is detached.
    commit: str  # Empty if the branch has no commit yet.


class Wording(Struct, frozen=True, tag="wording"):
    """The user's words for a commit. What is empty is proposed."""

    message: str = ""
    branch: str = ""


class CommitStep(Struct, frozen=True, tag="commit"):
    head: Head
    files_tree: str  # The tree that the files on disk made.
    tree: str  # The tree to commit. It differs from `files_tree` only if the pre-commit hook made it.
    message: str
    new_branch: str = ""
    is_from_hook: bool = False  # The pre-commit hook has passed, and has left `tree`.
    merged: tuple[str, ...] = ()  # The other parents, if this concludes a merge.
    named_branch: str = ""  # The name that the user has given a new branch, for the next card.

    @property
    def wording(self) -> Wording:
        return Wording(self.message, self.named_branch)

    @property
    def branch(self) -> str:
        return self.new_branch or self.head.branch


class DiffStep(Struct, frozen=True, tag="diff"):
    of: CommitStep


class SkipCommitStep(Struct, frozen=True, tag="skip"):
    """Asks for the card that would follow a commit."""


class PushStep(Struct, frozen=True, tag="push"):
    head: Head
    remote: str
    address_digest: str  # The address itself may hold a password.


class PullRequestStep(Struct, frozen=True, tag="request"):
    pushed: PushStep
    program: str


class CommitIntent(Struct, frozen=True, tag="committing"):
    step: CommitStep
    index_tree: str  # What the user's index held.
    commit: str = ""  # Set once the object is written, and before the branch moves to it.
    unstaged_tree: str = ""  # The commit's tree with the edits that it leaves out, if there are any.


ShipStep = CommitStep | DiffStep | SkipCommitStep | PushStep | PullRequestStep
ShipIntent = CommitIntent | PushStep | PullRequestStep


def as_action(step: ShipStep) -> GitAction:
    return GitAction(SHIP_ACTION, msgspec.json.encode(step).decode(), confirmed=True)


def as_reply_action(wording: Wording) -> GitAction:
    """Makes the action for a reply to a card, so that a reply can change one part and keep the other."""
    return GitAction(SHIP_ACTION, msgspec.json.encode(wording).decode())


def split_reply(argument: str) -> tuple[Wording, str]:
    """Parts a card's wording from the reply that the leader has added. A command has only what was typed."""
    first, _, reply = argument.partition("\n")
    if first.startswith('{"type":"wording"'):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(first, type=Wording), reply
    return Wording(), argument


def step_of(action: GitAction) -> ShipStep | None:
    """Reads a button's step. An action that the user typed has none: its argument is a commit message."""
    try:
        return msgspec.json.decode(action.argument, type=ShipStep) if action.confirmed else None
    except msgspec.DecodeError:
        raise Rejected("This button is from another version. Send /ship again.") from None
