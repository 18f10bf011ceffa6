"""Finds and opens pull requests through the user's own `gh` or `glab`."""

import asyncio
import os
import re
import shutil
from typing import NamedTuple

import msgspec
from msgspec import Struct

from topicbus_follower.git.command import UserRun, run_as_user
from topicbus_follower.shipping import failures
from topicbus_follower.shipping.checkout import Checkout
from topicbus_follower.shipping.failures import ShipFailure
from topicbus_follower.shipping.steps import PullRequestStep
from topicbus_shared.base.crash import crash_point

NOUNS = {"gh": "pull request", "glab": "merge request"}

_HOST_WORDS = {"gh": "github", "glab": "gitlab"}
_TOKEN_VARIABLES = {"gh": ("GH_TOKEN", "GITHUB_TOKEN"), "glab": ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN")}
_FIND_S = 15.0
_QUIET = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_FORCE_TTY": "",
    "GH_REPO": "",  # It would name another repository than this one.
    "GLAB_NO_PROMPT": "1",
    "GLAB_CHECK_UPDATE": "false",
    "NO_COLOR": "1",
    "CLICOLOR_FORCE": "0",
}
_LINK = r"https?://[^\s@]{1,1000}/(?:pull|merge_requests)/\d+"


class Address(NamedTuple):
    host: str  # Empty for a directory.
    path: str  # Such as "owner/name".

    @property
    def owner(self) -> str:
        return self.path.partition("/")[0]


class PullRequest(NamedTuple):
    link: str
    is_merged: bool = False


class _ListedOwner(Struct):
    login: str = ""


class _ListedRequest(Struct):
    """A row of either program's JSON."""

    state: str
    url: str = ""
    web_url: str = ""
    sha: str | None = None
    head_commit: str = msgspec.field(name="headRefOid", default="")
    head_owner: _ListedOwner | None = msgspec.field(name="headRepositoryOwner", default=None)
    is_from_fork: bool = msgspec.field(name="isCrossRepository", default=False)
    source_project_id: int | None = None
    target_project_id: int | None = None


def parse_address(address: str) -> Address:
    found = re.fullmatch(
        r"\w[\w+]*://(?:[^/]*@)?([^/:]+)(?::\d*)?/(.*)|(?:[^/:]*@)?([^/:]+):(?!//)(.*)", address
    )
    if not found:
        return Address("", "")
    path = (found[2] or found[4] or "").partition("?")[0]
    return Address((found[1] or found[3]).lower(), path.strip("/").removesuffix(".git"))


def program_for_host(checkout: Checkout) -> str:
    """Names the program that the remote's host needs. Empty if the host's name does not tell."""
    host = parse_address(checkout.addresses[checkout.remote]).host
    return next((program for program, word in _HOST_WORDS.items() if word in host), "")


def usable_programs(checkout: Checkout) -> list[str]:
    needed = program_for_host(checkout)
    return [program for program in ([needed] if needed else NOUNS) if shutil.which(program)]


async def find(checkout: Checkout, step: PullRequestStep, outcome: str) -> PullRequest | None:
    """Finds the branch's open request, or one that merged this commit. `outcome` begins a failure's text."""
    head = step.pushed.head
    if step.program == "gh":
        fields = "url,state,headRefOid,headRepositoryOwner,isCrossRepository"
        arguments = ["pr", "list", f"--head={head.branch}", "--state=all", f"--json={fields}"]
    else:
        arguments = ["mr", "list", f"--source-branch={head.branch}", "--all", "--output=json"]
    try:
        async with asyncio.timeout(_FIND_S):
            run = await _run(checkout, step.program, arguments)
    except TimeoutError:
        run = UserRun(None, b"", "")
    if not run.succeeded:
        raise _failure(step.program, run, outcome)
    try:
        rows = msgspec.json.decode(run.stdout, type=list[_ListedRequest] | None) or []
    except msgspec.DecodeError:
        raise ShipFailure(f"❌ {outcome}: {step.program} gave no list. Upgrade it.", run.output) from None
    found: list[PullRequest] = []
    for row in rows:
        link, state = re.fullmatch(_LINK, row.url or row.web_url), row.state.lower()
        is_at_commit = head.commit in (row.sha, row.head_commit)
        if link and state in ("open", "opened") and (is_at_commit or _is_ours(checkout, row)):
            found.insert(0, PullRequest(link[0]))
        elif link and state == "merged" and is_at_commit:
            found.append(PullRequest(link[0], is_merged=True))
    return found[0] if found else None


async def create(checkout: Checkout, step: PullRequestStep, title: str, body: str) -> PullRequest:
    """Opens a request into the forge's default branch. With the branch named, neither program pushes."""
    branch, fork = step.pushed.head.branch, _fork(checkout)
    if step.program == "gh":
        head = f"{fork.owner}:{branch}" if fork else branch
        arguments = ["pr", "create", f"--head={head}", f"--title={title}", f"--body={body}"]
    else:
        # GitLab obeys a line such as /merge, and glab opens an editor for a description of "-".
        description = re.sub(r"(?m)^(?=/|-\Z)", r"\\", body or title)
        arguments = ["mr", "create", f"--source-branch={branch}", f"--title={title}"]
        arguments += [f"--description={description}", "--yes", *([f"--head={fork.path}"] if fork else [])]
    crash_point("ship.request", "before")
    run = await _run(checkout, step.program, arguments)
    crash_point("ship.request", "after")
    links = re.findall(rf"(?m)^\s*({_LINK})\s*$", run.stdout.decode(errors="replace"))
    if run.succeeded and links:
        return PullRequest(links[-1])
    # A failure can come after the request was made.
    noun = NOUNS[step.program]
    if found := await find(checkout, step, f"I cannot tell whether the {noun} was opened"):
        return found
    raise _failure(step.program, run, f"No {noun} was opened")


def _failure(program: str, run: UserRun, outcome: str) -> ShipFailure:
    variable = next(filter(os.environ.get, _TOKEN_VARIABLES[program]), "")
    return failures.forge_failure(program, run, outcome, variable)


def _fork(checkout: Checkout) -> Address | None:
    """Gives the remote's address if it may be a fork, since another remote on its host has another owner."""
    own = parse_address(checkout.addresses.get(checkout.remote, ""))
    others = map(parse_address, checkout.addresses.values())
    return own if any(other.host == own.host and other.owner != own.owner for other in others) else None


def _is_ours(checkout: Checkout, row: _ListedRequest) -> bool:
    """Tells this branch's request from one of a stranger's fork, whose branch has the same name."""
    if not row.is_from_fork and row.source_project_id == row.target_project_id:
        return True
    owner = parse_address(checkout.addresses.get(checkout.remote, "")).owner
    return row.head_owner is not None and row.head_owner.login.lower() == owner.lower()


async def _run(checkout: Checkout, program: str, arguments: list[str]) -> UserRun:
    return await run_as_user(checkout.top, (program, *arguments), env=_QUIET, outside=True)
