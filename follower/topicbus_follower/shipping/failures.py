"""Why a step of /ship failed, and what the user can do next. No I/O."""

import re

from topicbus_follower.git.command import UserRun
from topicbus_shared.base.errors import Rejected

TASK_PREFIX = "When I tried to ship, "  # Begins each prompt that a button hands to the agent.

_NO_PROMPT = "Nobody can answer a prompt from here"
# The first that matches counts: the pattern in git's output, the cause and next step, and the agent's task.
_PUSH_CAUSES = (
    (
        r"\[rejected\].*\((fetch first|non-fast-forward)\)",
        "the remote's branch has commits that this one lacks. Bring them in first: /ship never forces.",
        "the push was rejected, since the remote's branch has commits that this one lacks. Fetch them and "
        "bring them in, resolving any conflicts. Do not push.",
    ),
    (
        r"\[remote rejected\]",
        "the remote refused it.",
        "the remote refused the push. Find out why, and mend it if you can. Do not push.",
    ),
    (
        r"Host key verification failed",
        f"ssh does not trust that host's key. {_NO_PROMPT}, so connect once at the machine.",
        "",
    ),
    (
        r"Permission denied \(",
        f"ssh has no key that the remote accepts. {_NO_PROMPT}, so run ssh-add at the machine.",
        "",
    ),
    (
        r"could not read (Username|Password)|unable to get password|Authentication failed|error: 40[13]",
        f"git has no login that the remote accepts. {_NO_PROMPT}, so log in at the machine.",
        "",
    ),
    (
        r"Could not resolve host|Failed to connect|Couldn't connect|ssh: connect to host"
        r"|does not appear to be a git repository|[Rr]epository.* not found",
        "the remote cannot be reached.",
        "",
    ),
    (r"submodule paths contain changes", "a submodule's commit is on no remote. Push that first.", ""),
)


class ShipFailure(Rejected):
    """A step failed, and can be tried again."""

    def __init__(self, text: str, output: str = "", *, task: str = "", wants_message: bool = False) -> None:
        super().__init__(text)
        self.output = output
        self.task = task  # What the agent could do about it, to follow `TASK_PREFIX`.
        self.wants_message = wants_message  # Another commit message may help.


def hook_failure(name: str, run: UserRun) -> ShipFailure:
    ending = "printed too much or took too long" if run.status is None else "failed"
    task = f"the {name} hook {ending}. Mend the cause. Do not commit, and do not change or skip the hook."
    if name != "pre-commit":
        text = f"❌ Nothing was committed: the {name} hook {ending}. Reply with another message."
        return ShipFailure(text, run.output, wants_message=True)
    return ShipFailure(f"❌ Nothing was committed: the {name} hook {ending}.", run.output, task=task)


def identity_failure() -> ShipFailure:
    return ShipFailure(
        "❌ Nothing was committed: git does not know who you are. Run this at the machine:",
        'git config --global user.name "Your Name"\ngit config --global user.email you@example.com',
    )


def signing_failure(run: UserRun) -> ShipFailure:
    return ShipFailure(
        f"❌ Nothing was committed: git could not sign it. {_NO_PROMPT}, so if the key has a passphrase, "
        "unlock it at the machine.",
        run.output,
    )


def known_push_failure(run: UserRun, *, has_hook: bool) -> ShipFailure | None:
    """Explains a push that surely changed nothing. Returns None if it may have got through."""
    for pattern, cause, task in _PUSH_CAUSES:
        if re.search(pattern, run.output):
            return ShipFailure(f"❌ Not pushed: {cause}", run.output, task=task)
    # Git names no hook. But it prints a line for the ref, or loses the connection, if it gets any further.
    if has_hook and run.status == 1 and not re.search(r":refs/|hung up|unexpected disconnect", run.output):
        task = "the pre-push hook failed. Mend the cause. Do not push, and do not change or skip the hook."
        return ShipFailure("❌ Not pushed: the pre-push hook failed.", run.output, task=task)
    return None


def forge_failure(program: str, run: UserRun, outcome: str) -> ShipFailure:
    if re.search(r"known Git\w+ host", run.output):
        cause = f"{program} does not know this remote's host. If it should, run “{program} auth login”."
    elif run.status == 4 or re.search(r"auth login|\b401\b", run.output):  # 4 is gh's status for this.
        cause = f"{program} is not logged in. Run “{program} auth login” at the machine."
    else:
        cause = f"{program} {'took too long' if run.status is None else 'failed'}."
    return ShipFailure(f"❌ {outcome}: {cause}", run.output)
