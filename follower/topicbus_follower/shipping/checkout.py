"""Reads where a checkout stands: its branch, its remote, and the commits that the remote lacks."""

from pathlib import Path
from typing import NamedTuple, Self

from topicbus_follower.git import queries, unfinished
from topicbus_follower.git.command import git, git_text, git_text_or_empty, split_nul
from topicbus_follower.git.layout import is_linked, read_plain
from topicbus_follower.shipping.steps import Head, PushStep
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import encodable

_USUAL_DEFAULTS = ("main", "master", "trunk")


class LoggedCommit(NamedTuple):
    id: str
    subject: str
    body: str


class Checkout(NamedTuple):
    """One reading of a repository. It is read anew for each action."""

    top: Path
    prefix: str  # The workspace's path in the repository: empty, or ending in a slash.
    git_directory: Path
    head: Head
    config: dict[str, str]
    addresses: dict[str, str]  # Each remote's address for a push. Never show one.
    merged: tuple[str, ...] = ()  # What a merge in progress is taking into the branch.

    @classmethod
    async def read(cls, directory: Path) -> Self:
        asked = ("--show-toplevel", "--absolute-git-dir", "--show-prefix")
        top, git_directory, prefix = (await git_text(directory, "rev-parse", *asked)).split("\n", 2)
        entries = (each.partition("\n") for each in split_nul(await git(directory, "config", "-z", "--list")))
        rows = (row.partition("\t") for row in (await git_text(directory, "remote", "-v")).splitlines())
        addresses = {name: rest.removesuffix(" (push)") for name, _, rest in rows if rest.endswith(" (push)")}
        config = {key: value for key, _, value in entries}
        head = await read_head(directory)
        merged = unfinished.merged_commits(Path(git_directory)) if head.branch else ()
        return cls(Path(top), prefix, Path(git_directory), head, config, addresses, merged)

    @property
    def unfinished(self) -> str:
        """Names the rebase or the like in progress, if any. A merge is not named: /ship concludes it."""
        return "" if self.merged else unfinished.operation(self.git_directory)

    async def merge_message(self) -> str:
        """Reads the message that git has proposed for the merge in progress."""
        file = self.git_directory / "MERGE_MSG"
        proposed = read_plain(file) if file.exists() else b""
        message = await git(self.top, "stripspace", "--strip-comments", stdin=proposed)
        return message.decode(errors="replace").strip() or f"Merge into {self.head.branch}"

    @property
    def is_linked_worktree(self) -> bool:
        return is_linked(self.git_directory)

    @property
    def remote(self) -> str:
        """Picks the remote that `git push` would. Empty if that is none, or has only an address."""
        branch = f"branch.{self.head.branch}"
        for key in (f"{branch}.pushremote", "remote.pushdefault", f"{branch}.remote"):
            if (name := self.config.get(key, ".")) != ".":
                return name if name in self.addresses else ""
        if len(self.addresses) == 1:
            return next(iter(self.addresses))
        return "origin" if "origin" in self.addresses else ""

    def push_step(self) -> PushStep | None:
        if not (self.remote and self.head.branch and self.head.commit):
            return None
        return PushStep(self.head, self.remote, digest(self.addresses[self.remote]))

    async def default_branch(self) -> str:
        """Finds the remote's default branch as of the last clone or fetch, or else the likeliest."""
        tracking = f"refs/remotes/{self.remote}/"
        if self.remote and (
            target := await git_text_or_empty(self.top, "symbolic-ref", "-q", f"{tracking}HEAD")
        ):
            return target.removeprefix(tracking)
        names, usual = await self.branch_names(), (*_USUAL_DEFAULTS, self.config.get("init.defaultbranch"))
        if self.head.branch in usual:
            return self.head.branch
        return next((name for name in usual if name and name in names), "")

    async def branch_names(self) -> set[str]:
        """Lists the local branches and the remote's."""
        folders = ("refs/heads/", f"refs/remotes/{self.remote}/")
        refs = (await git_text(self.top, "for-each-ref", "--format=%(refname)", *folders)).splitlines()
        return {ref.removeprefix(folder) for ref in refs for folder in folders if ref.startswith(folder)}

    async def allows_branch_name(self, name: str) -> bool:
        ref = f"refs/heads/{name}"
        return await git_text_or_empty(self.top, "check-ref-format", "--normalize", ref) == ref

    async def resolve(self, name: str) -> str:
        """Finds the commit that a ref or an id names. Empty if there is none."""
        return await queries.commit_of(self.top, name)

    async def contains(self, tip: str, commit: str) -> bool:
        return await git_text_or_empty(self.top, "merge-base", tip, commit) == commit

    async def log(self, limit: int, *revisions: str) -> list[LoggedCommit]:
        """Lists commits, newest first."""
        options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%s%n%b", f"-{limit}")
        rows = split_nul(await git(self.top, "log", *options, "--ignore-missing", *revisions, "--"))
        return [LoggedCommit(*encodable(row).split("\n", 2)) for row in rows]


async def read_head(directory: Path) -> Head:
    branch = (await git_text_or_empty(directory, "symbolic-ref", "-q", "HEAD")).removeprefix("refs/heads/")
    if branch != encodable(branch):
        raise Rejected("This branch's name is not UTF-8. Rename it with `git branch -m`.")
    return Head(branch, await git_text_or_empty(directory, "rev-parse", "-q", "--verify", "HEAD"))
