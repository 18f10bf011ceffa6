"""Why a step of /ship failed, and what the user can do next. No I/O."""

import re

from topicbus_follower.git.command import NO_PROMPT, UserRun
from topicbus_follower.git.committing import CommitRefused
from topicbus_shared.base.errors import Rejected

TASK_PREFIX = "When I tried to ship, "  # Begins each prompt that a button hands to the agent.

_NO_KEY = r"Permission denied \("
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
        f"ssh does not trust that host's key. {NO_PROMPT}, so connect once at the machine.",
        "",
    ),
    (
        _NO_KEY,
        f"ssh has no key that the remote accepts. {NO_PROMPT}, so run ssh-add at the machine.",
        "",
    ),
    (
        r"could not read (Username|Password)|unable to get password|Authentication failed|error: 40[13]",
        f"git has no login that the remote accepts. {NO_PROMPT}, so log in at the machine.",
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


def commit_failure(refusal: CommitRefused, remark: str = "") -> ShipFailure:
    text = f"❌ Nothing was committed: {refusal}{remark}"
    if refusal.hook == "pre-commit":
        task = f"{refusal} Mend the cause. Do not commit, and do not change or skip the hook."
        return ShipFailure(text, refusal.output, task=task)
    if refusal.hook:
        return ShipFailure(f"{text} Reply with another message.", refusal.output, wants_message=True)
    return ShipFailure(text, refusal.output)


def known_push_failure(run: UserRun, *, has_hook: bool, has_ssh_agent: bool = True) -> ShipFailure | None:
    """Explains a push that surely changed nothing. Returns None if it may have got through."""
    if not has_ssh_agent and re.search(_NO_KEY, run.output):  # As under a service. ssh-add would not help.
        return ShipFailure(
            "❌ Not pushed: ssh has no key that the remote accepts, and topicbus was started with no ssh "
            "agent that still runs. At the machine, name a key with no passphrase in ~/.ssh/config, or start "
            "topicbus with SSH_AUTH_SOCK set (for a service: topicbus service install --copy SSH_AUTH_SOCK).",
            run.output,
        )
    for pattern, cause, task in _PUSH_CAUSES:
        if re.search(pattern, run.output):
            return ShipFailure(f"❌ Not pushed: {cause}", run.output, task=task)
    # Git names no hook. But it prints a line for the ref, or loses the connection, if it gets any further.
    if has_hook and run.status == 1 and not re.search(r":refs/|hung up|unexpected disconnect", run.output):
        task = "the pre-push hook failed. Mend the cause. Do not push, and do not change or skip the hook."
        return ShipFailure("❌ Not pushed: the pre-push hook failed.", run.output, task=task)
    return None


def forge_failure(program: str, run: UserRun, outcome: str, token_variable: str = "") -> ShipFailure:
    """`token_variable` is the one that gives the program its token here, if any. It overrides a login."""
    is_refused = run.status == 4 or re.search(r"auth login|\b401\b", run.output)  # 4 is gh's status for this.
    if re.search(r"known Git\w+ host", run.output):
        cause = f"{program} does not know this remote's host. If it should, run “{program} auth login”."
    elif is_refused and token_variable:
        cause = (
            f"{program} is not logged in, and takes its token from {token_variable}. "
            "Start topicbus with a valid one, or without that variable."
        )
    elif is_refused:
        cause = f"{program} is not logged in. Run “{program} auth login” at the machine."
    else:
        cause = f"{program} {'took too long' if run.status is None else 'failed'}."
    return ShipFailure(f"❌ {outcome}: {cause}", run.output)
