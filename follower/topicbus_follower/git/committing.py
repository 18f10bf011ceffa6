"""The steps of `git commit` one by one, with the user's identity, hooks and signature.

/ship and /merge both make their commits from these. Nothing here moves a branch or changes a file.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from topicbus_follower.git.command import NO_PROMPT, GitError, git, git_as_user, git_text, run_as_user
from topicbus_follower.git.layout import read_plain, write_anew
from topicbus_shared.base.errors import Rejected

_SET_IDENTITY = 'git config --global user.name "Your Name"\ngit config --global user.email you@example.com'


class CommitRefused(Rejected):
    """A hook, or git itself, refused. The text is a clause, to follow the words for what was not done."""

    def __init__(self, cause: str, output: str = "", hook: str = "") -> None:
        super().__init__(cause)
        self.output = output
        self.hook = hook


async def author(top: Path) -> dict[str, str]:
    """Checks the user's identity. Returns the variables in which `git commit` gives it to hooks."""
    try:
        await git(top, "var", "GIT_COMMITTER_IDENT")
        name, email, date = re.split(" <|> ", await git_text(top, "var", "GIT_AUTHOR_IDENT"))
    except GitError:
        raise CommitRefused(
            "git does not know who you are. Run this at the machine:", _SET_IDENTITY
        ) from None
    return {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}


async def has_hook(top: Path, name: str) -> bool:
    return os.access(await _hooks_folder(top) / name, os.X_OK)


async def run_hook(
    top: Path,
    name: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
) -> None:
    """Runs the checkout's hook, if it has one, there or in `cwd`. Raises `CommitRefused` if that fails."""
    version = tuple(map(int, re.findall(r"\d+", await git_text(top, "version"))[:2]))
    if version >= (2, 36) and not stdin:  # Only later versions pass any input on.
        # A relative core.hooksPath may name an ignored folder, which `cwd` lacks. The setting is given only
        # then, since every git that the hook runs inherits it, also in another repository.
        setting = ("-c", f"core.hooksPath={await _hooks_folder(top)}") if cwd else ()
        command = (*setting, "hook", "run", "--ignore-missing", name, "--", *arguments)
        run = await git_as_user(cwd or top, *command, env=env)
    elif await has_hook(top, name):
        # Like git, env gives a script with no #! line to sh.
        hook = await _hooks_folder(top) / name
        run = await run_as_user(cwd or top, ("env", str(hook), *arguments), env=env, stdin=stdin)
    else:
        return
    if not run.succeeded:
        ending = "printed too much or took too long" if run.status is None else "failed"
        raise CommitRefused(f"the {name} hook {ending}.", run.output, name)


async def pass_message(top: Path, file: Path, message: str, source: str, env: Mapping[str, str]) -> bytes:
    """Gives the message to its two hooks in `file`. Returns it as they leave it."""
    write_anew(file, f"{message}\n".encode())
    await run_hook(top, "prepare-commit-msg", str(file), source, env=env)
    await run_hook(top, "commit-msg", str(file), env=env)
    if not (passed := await git(top, "stripspace", stdin=read_plain(file))):
        raise CommitRefused("a hook emptied the message.")
    return passed


async def write_commit(top: Path, tree: str, parents: Sequence[str], message: bytes) -> str:
    """Returns a commit that no branch has yet."""
    is_signed = (
        await git(top, "config", "--bool", "--default=no", "commit.gpgSign", outside=True) == b"true\n"
    )
    options = [word for parent in parents for word in ("-p", f"{parent}^{{commit}}")] + ["-S"] * is_signed
    encoding = ("-c", "i18n.commitEncoding=UTF-8")
    run = await git_as_user(top, *encoding, "commit-tree", *options, tree, stdin=message, outside=is_signed)
    if run.succeeded:
        return run.stdout.decode().strip()
    if is_signed:
        advice = "so if the key has a passphrase, unlock it at the machine"
        raise CommitRefused(f"git could not sign it. {NO_PROMPT}, {advice}.", run.output)
    raise CommitRefused("git could not write the commit.", run.output)


async def _hooks_folder(top: Path) -> Path:
    """Follows core.hooksPath."""
    path = await git(top, "rev-parse", "--git-path", "hooks", hooks=True)
    return top / os.fsdecode(path).removesuffix("\n")
