"""What a repository needs to be shipped from: an identity, a bare remote, hooks and a forge's program."""

from pathlib import Path

from tests.support.cluster import git

LINK = "https://forge.invalid/o/r/pull/7"


def add_identity(repository):
    with (repository / ".git/config").open("a") as config:
        config.write("[user]\nname = Ada\nemail = ada@example.com\n")


def add_remote(repository):
    """Makes `origin`, which has the repository's commits. Returns its directory."""
    remote = repository.parent / "remote.git"
    git(repository, "init", "-q", "--bare", "--template=", "-b", "main", str(remote))
    git(repository, "remote", "add", "origin", str(remote))
    git(repository, "push", "-qu", "origin", "main")
    return remote


def add_hook(git_directory, name, script):
    hook = git_directory / "hooks" / name
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)
    return hook


def add_forge_program(folder, name="gh"):
    """Puts the stand-in in a folder, for the PATH. Its state is there too."""
    folder.mkdir(exist_ok=True)
    (folder / name).symlink_to(Path(__file__).with_name("forge_stand_in.sh"))
    return folder
