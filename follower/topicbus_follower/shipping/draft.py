"""Works out what a commit would hold: the workspace's files as they are on disk, and HEAD's for the rest.

It differs from a checkpoint's snapshot, which also has what is staged outside the workspace and the files
that git is told to overlook. Paths here are from the repository's top.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from topicbus_follower.git import changes, status, unfinished
from topicbus_follower.git.changes import FileChange, format_paths
from topicbus_follower.git.command import git, split_nul
from topicbus_follower.git.repository import DIFF_TREE, Change, Repository
from topicbus_follower.shipping.checkout import Checkout
from topicbus_follower.shipping.failures import ShipFailure
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import scratch_folder
from topicbus_shared.base.sizes import MIB, show_mib

R = TypeVar("R", bound=Repository)

MAX_FILES = 10_000
MAX_BYTES = 256 * MIB
_TOO_MUCH = (
    f"The changes are over {MAX_FILES:,} files or {show_mib(MAX_BYTES)}, which is too much for /ship. "
    "Add what is generated to .gitignore, or commit at the machine."
)


class CommitDraft(NamedTuple):
    base: str  # HEAD's tree.
    tree: str
    notes: list[str]  # What the user may expect in the commit, and is not in it.


class DraftFile(NamedTuple):
    change: Change
    lines: FileChange


class CommitIndex(Repository):
    """A scratch index whose objects go into the repository itself, as a commit's must."""

    @property
    def env(self) -> Mapping[str, str]:
        return {"GIT_INDEX_FILE": str(self._index)}

    async def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return await git(self.directory, *arguments, env=self.env, stdin=stdin)


@contextlib.asynccontextmanager
async def scratch_index(kind: type[R], checkout: Checkout, parent: Path) -> AsyncIterator[R]:
    """Lends a copy of the user's index. As a plain `Repository`, it writes nothing to the repository."""
    with scratch_folder(parent) as folder:
        index = await kind.open(checkout.top, folder)
        await asyncio.to_thread(index.copy_user_index)
        yield index


async def require_settled(checkout: Checkout) -> None:
    """Refuses while a rebase or the like is unfinished, since a commit would become a part of it."""
    conflicts = format_paths(await unfinished.conflicts(checkout.top), 5)
    if name := checkout.unfinished:
        detail = f", with conflicts in {conflicts}" if conflicts else ""
        raise ShipFailure(
            f"A {name} is in progress{detail}. Finish or abort it first.",
            task=f"a {name} was in progress. Finish it, resolving any conflicts.",
        )
    if conflicts and not checkout.merged:
        raise ShipFailure(
            f"There are unresolved conflicts in {conflicts}. Resolve them first.",
            task="git listed unresolved conflicts. Resolve them, and mark them as resolved.",
        )


async def build(checkout: Checkout, index: Repository) -> CommitDraft:
    """Turns a copy of the user's index into the commit's."""
    prefix = checkout.prefix
    found = await status.read(checkout.top / prefix)
    if found.bytes_to_store > MAX_BYTES or len(found.to_store) + len(found.deleted) > MAX_FILES:
        raise Rejected(_TOO_MUCH)
    base = await _tree_of_head(checkout, index)
    conflicts = await unfinished.conflicts(checkout.top) if checkout.merged else []
    await index.add_files(conflicts)
    staged = await index.diff(base, await index.write_tree())
    # A merge's commit must hold all that the merge has staged, or it would quietly revert those changes.
    outside = [] if checkout.merged else [path for path in staged if not path.startswith(prefix)]
    own = [path for path, change in staged.items() if not change.before and status.OWN_PATH.search(path)]
    submodules = [prefix + path.removesuffix("/") for path in found.nested if path not in found.unseen]

    await index.remove_entries(prefix + path for path in found.deleted)
    await index.add_files([*(prefix + path for path in found.to_store), *submodules])
    unstaged = {path: staged[path].before for path in (*outside, *own)}
    await index.remove_entries(unstaged)
    await index.set_entries(unstaged)
    tree = await index.write_tree()
    await _require_no_markers(checkout, index, tree)

    others = await index.git("ls-files", "-z", "--others", "--exclude-standard", f":(literal){prefix or '.'}")
    left_out = [path for path in split_nul(others) if not status.OWN_PATH.search(path)]
    nested = [path for path in left_out if path.endswith("/")]
    changed = await index.diff(base, tree)
    replaced = [
        path
        for path, change in staged.items()
        if change.after
        and path not in unstaged
        and change.after != (changed[path].after if path in changed else change.before)
    ]
    large = f"Left out, as unreadable or new and over {show_mib(status.MAX_UNTRACKED_BYTES)}"
    notes = (
        ("⚠️ Not marked as resolved in git, and taken as on disk", conflicts),
        ("⚠️ Staged in another version, which the one on disk replaces", replaced),
        (large, sorted({*left_out} - {*nested})),
        ("Left out, as repositories of their own", nested),
        ("Left out, and still staged, as outside this workspace", outside),
        ("Submodules, whose own changes need a commit and a push there", submodules),
    )
    return CommitDraft(base, tree, [f"{label}: {format_paths(paths, 5)}" for label, paths in notes if paths])


async def list_files(index: Repository, base: str, tree: str) -> list[DraftFile]:
    changed = await index.diff(base, tree)
    if len(changed) > MAX_FILES:
        raise Rejected(_TOO_MUCH)
    return [DraftFile(changed[lines.path], lines) for lines in await changes.between(index, base, tree)]


async def _require_no_markers(checkout: Checkout, index: Repository, tree: str) -> None:
    """Refuses to conclude a merge with conflict markers that none of its sides has, staged or not."""
    if not checkout.merged:
        return
    search = (*DIFF_TREE, "-z", "--name-only", "--diff-filter=d", "-G^(<{7}|>{7}) ")
    sides = (checkout.head.commit, *checkout.merged)
    found = [set(split_nul(await index.git(*search, side, tree))) for side in sides]
    if marked := sorted(set.intersection(*found)):
        raise ShipFailure(
            f"A merge is in progress, with conflicts in {format_paths(marked, 5)}. Resolve them first.",
            task="a merge was in progress, with conflicts. Resolve them, keeping the intent of both sides.",
        )


async def _tree_of_head(checkout: Checkout, index: Repository) -> str:
    if checkout.head.commit:
        return (await index.git("rev-parse", f"{checkout.head.commit}^{{tree}}")).decode().strip()
    return (await index.git("hash-object", "-t", "tree", "--stdin")).decode().strip()
