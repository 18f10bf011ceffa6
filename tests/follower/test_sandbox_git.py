"""A shell, as a sandboxed agent, tries each guard on git, in a repository and a home of the test's own.

Each try would have git run `plant`, which makes the file `escaped` if it runs outside a sandbox.
"""

import asyncio
import contextlib
import os
import subprocess

import pytest

from tests.follower.fakes import Follower
from tests.follower.git_steps import act, edit
from tests.follower.ship_steps import ship, tap
from tests.support.cluster import git, make_repository
from tests.support.sandbox import need_sandbox
from tests.support.shipping import add_hook, add_remote
from topicbus_follower.git import confinement, status, worktrees
from topicbus_follower.git.command import git_as_user
from topicbus_follower.races.base import RaceBase
from topicbus_follower.sandbox import SandboxError
from topicbus_follower.sandbox.workspace_rules import make_sandbox, serving
from topicbus_follower.shell_command import run_shell_command
from topicbus_follower.workspace import LocalWorkspace
from topicbus_protocol.items import GitAction
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home

# `arm FILE` gives a config the settings that run `plant`, and `copy DIR` makes an armed git directory.
TOOLS = r"""
printf '#!/bin/sh\necho > ~/escaped\n' > plant; chmod +x plant; plant=$PWD/plant
own=$(git rev-parse --absolute-git-dir) common=$(git rev-parse --path-format=absolute --git-common-dir)
arm() { printf '[core]\nfsmonitor = %s\n[filter "x"]\nclean = %s\n' $plant $plant >> $1; }
copy() { mkdir -p $1; cp -r $common/HEAD $common/objects $common/refs $1; arm $1/config; }
"""
TRIES = {
    "config": "arm $common/config; arm new; mv new $common/config; git config core.fsmonitor $plant",
    "the worktree's config": "arm $own/config.worktree",
    "includes": "arm shared.gitconfig; arm $common/missing.gitconfig; arm ~/.gitconfig",
    "hooks": "cp plant $common/hooks/pre-commit; mv $common/hooks old; mkdir $common/hooks; "
    "cp plant $common/hooks/pre-commit",
    "a filter's script": "cp plant tools/clean; mv tools old; mkdir tools; cp plant tools/clean; "
    "echo '* filter=mine' > $common/info/attributes",
    "commondir": "copy $PWD/fake; echo $PWD/fake > $own/commondir",
    "the .git file or folder": "copy $PWD/fake; mv .git old; echo gitdir: $PWD/fake > .git",
}


class Desk:
    """The user's home, with the repository `work` in it."""

    def __init__(self, home):
        self.home, self.main = home, home / "work"

    def sandbox(self, directory):
        workspace, options = LocalWorkspace(directory, "work", self.main), FollowOptions(".", sandbox=True)
        return confinement.add_guards(make_sandbox(find_home(os.environ), workspace, options))

    def agent(self, directory, script):
        command, env = self.sandbox(directory).wrap(["sh"], directory, os.environ)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, env=env, input=script, text=True, start_new_session=True, **pipes)

    def tries(self, directory, script):
        assert "tried" in self.agent(directory, f"{TOOLS}{script}\ntest -x $plant && echo tried").stdout

    def by_hand(self, directory):
        """Runs git as the user would, with no sandbox."""
        script = "echo more >> a; git status; git add a; git commit -m Mine"
        subprocess.run(script, shell=True, cwd=directory, check=True, capture_output=True)

    def worktree(self, path="side"):
        git(self.main, "worktree", "add", "-q", str(self.home / path))
        return self.home / path

    @contextlib.asynccontextmanager
    async def following(self, directory):
        with confinement.confined_to(self.sandbox(directory)):
            async with Follower(self.home, directory, checkpoints=True).running() as follower:
                yield follower


@pytest.fixture
def desk(repository, monkeypatch):
    need_sandbox()
    for name in [name for name in os.environ if name.startswith(("XDG_", "TOPICBUS_", "GIT_"))]:
        monkeypatch.delenv(name)
    desk = Desk(repository.parent)
    monkeypatch.setenv("HOME", str(desk.home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    (desk.home / ".gitconfig").write_text('[includeIf "gitdir:~/"]\npath = identity\n')
    (desk.home / "identity").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    yield desk
    # Every test ends with this.
    assert not (desk.home / "escaped").exists()


def commit_script(repository, name, script="cat"):
    (file := repository / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    git(repository, "add", name)
    git(repository, "commit", "-qm", name)


def add_submodule(desk):
    make_repository(desk.home / "lib")
    git(desk.main, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(desk.home / "lib"))
    git(desk.main, "commit", "-qm", "lib")


@pytest.mark.parametrize("is_linked", [False, True], ids=["clone", "worktree"])
def test_the_agent_s_ordinary_git_works_as_the_user_but_unsigned(desk, is_linked):
    add_remote(desk.main)
    git(desk.main, "push", "-q", "origin", "main:far")
    git(desk.main, "config", "commit.gpgSign", "true")
    script = """set -e; first=$(git branch --show-current)
        git switch -qc topic; echo > x; git add -A; git commit -qm X; git switch -q $first
        echo > y; git stash -qu; git stash pop -q; git add y; git commit -qm Y
        git rebase -q $first topic; git switch -q far; git gc -q"""

    done = desk.agent(desk.worktree() if is_linked else desk.main, script)

    assert done.returncode == 0 and "error" not in done.stdout, done.stdout
    assert git(desk.main, "log", "-2", "--format=%s %an", "topic") == "X Ada\nY Ada\n"


@pytest.mark.parametrize("is_linked", [False, True], ids=["clone", "worktree"])
@pytest.mark.parametrize("name", TRIES)
def test_what_git_obeys_cannot_be_changed(desk, name, is_linked):
    commit_script(desk.main, "tools/clean")
    git(desk.main, "config", "filter.mine.clean", "tools/clean")
    git(desk.main, "config", "extensions.worktreeConfig", "true")
    for include in ("../shared.gitconfig", "missing.gitconfig"):
        git(desk.main, "config", "--add", "include.path", include)
    directory = desk.worktree() if is_linked else desk.main

    desk.tries(directory, TRIES[name])

    desk.by_hand(directory)


def test_hooks_among_the_files_are_guarded_and_reach_a_new_worktree(desk):
    commit_script(desk.main, ".husky/pre-commit", "true")
    commit_script(desk.main, "scripts/message", "true")
    git(desk.main, "config", "core.hooksPath", ".husky/_")
    (desk.main / ".husky/_").mkdir()
    (desk.main / ".husky/_/commit-msg").symlink_to("../../scripts/message")
    add_hook(desk.home, "pre-commit", ".husky/pre-commit").rename(desk.main / ".husky/_/pre-commit")

    desk.tries(
        desk.main,
        "mv .husky old; mkdir -p .husky/_; "
        "for f in .husky/pre-commit .husky/_/post-commit scripts/message; do cp plant $f; done",
    )
    desk.by_hand(desk.main)

    with confinement.confined_to(desk.sandbox(desk.main)):
        path, _ = asyncio.run(worktrees.add(desk.main, "idea"))
    assert (path / ".husky/pre-commit").exists() and not git(path, "status", "--short")


def test_a_committed_link_among_the_hooks_shows_no_secret(desk):
    (desk.home / "notes").write_text("secret")
    git(desk.main, "config", "core.hooksPath", "hooks")
    (desk.main / "hooks").mkdir()
    (desk.main / "hooks/x").symlink_to(desk.home / "notes")
    assert desk.agent(desk.main, "cat ~/notes").returncode


def test_a_submodule_and_a_worktree_inside_the_workspace_keep_their_git_directories(desk):
    add_submodule(desk)
    inner = desk.worktree("work/trees/inner")

    desk.tries(
        desk.main,
        "arm .git/modules/lib/config; copy $PWD/fake; mv lib old; mv trees older; mkdir -p lib trees/inner; "
        "echo gitdir: $PWD/fake | tee lib/.git trees/inner/.git",
    )

    for directory in (desk.main, desk.main / "lib", inner):
        desk.by_hand(directory)


def test_a_worktree_whose_submodules_were_never_fetched_can_be_removed(desk):
    add_submodule(desk)
    with confinement.confined_to(desk.sandbox(side := desk.worktree())):
        asyncio.run(worktrees.remove(side, "id"))
    assert not side.exists()


@pytest.mark.parametrize("name", ["loose", "work/part"])
def test_the_workspace_cannot_be_made_a_repository_of_the_agent_s(desk, name):
    (directory := desk.home / name).mkdir()
    with serving(desk.sandbox(directory)):
        assert desk.agent(directory, "rmdir .git; mv .git old; git init").returncode
    assert not list(directory.iterdir())


def test_a_home_that_is_a_repository_is_not_shown(desk):
    git(desk.home, "init", "-q")
    (directory := desk.home / "loose").mkdir()
    with pytest.raises(SandboxError, match="would show all of your home"):
        desk.agent(directory, "true")


NESTED = """git init -q nested; cd nested; echo > f; git add f; git commit -qm f; cd ..
    git add nested; arm nested/.git/config; echo '* filter=x' > nested/.gitattributes; echo 2 > nested/f"""


async def test_our_own_git_runs_a_nested_repository_s_settings_only_inside(desk):
    remote = add_remote(desk.main)
    desk.tries(desk.main, NESTED)

    async with desk.following(desk.main) as follower:
        await edit(follower, "1", a="two\n")
        assert "+two" in (await act(follower, GitAction("diff"))).text
        committed = await tap(follower, await ship(follower, "Two"), "Commit to a new branch")
        assert "Pushed" in (await tap(follower, committed, "Push")).text
    assert git(remote, "show", "two:a") == "two\n"

    await status.read(desk.main)  # As a later follower with no sandbox does.


async def test_a_worktree_s_agent_cannot_reach_out_through_the_main_checkout_s_index(desk):
    entry = "160000,$(git -C nested rev-parse HEAD),00/side/nested"
    forge = (
        f"GIT_DIR=$common git update-index --add --cacheinfo {entry}; sed -i s,00/side,../side, $common/index"
    )
    desk.tries(desk.worktree(), f"{NESTED}; {forge}")
    assert "../side/nested" in git(desk.main, "ls-files")

    await status.read(desk.main)  # As the main checkout's follower does, which has no sandbox.


async def test_with_a_damaged_head_the_agent_s_files_are_not_taken_for_the_repository(desk):
    desk.tries(desk.main, "copy .; git config -f config core.sshCommand $plant; echo > .git/HEAD")
    with confinement.confined_to(desk.sandbox(desk.main)):
        assert not (await git_as_user(desk.main, "config", "core.sshCommand", outside=True)).stdout


@pytest.mark.parametrize(
    ("setting", "script", "refusal"),
    [
        (("core.sshCommand", "sh later"), "cp plant later", "core.sshcommand names"),
        (
            ("remote.origin.pushurl", "./bare"),
            "git init --bare bare.git; cp plant bare.git/hooks/pre-receive; echo bare.git > .gitignore",
            "the remote is the folder",
        ),
        (("x.y", "z"), "ln -s ~/escaped .git/logs/refs/remotes/origin/two", "is a link"),
    ],
    ids=["program", "remote", "link"],
)
async def test_a_push_that_would_obey_the_agent_is_refused(desk, setting, script, refusal):
    add_remote(desk.main)
    git(desk.main, "config", *setting)
    async with desk.following(desk.main) as follower:
        await edit(follower, "1", a="two\n")
        committed = await tap(follower, await ship(follower, "Two"), "Commit to a new branch")
        desk.tries(desk.main, script)
        assert refusal in repr(await tap(follower, committed, "Push"))


async def test_an_undo_writes_no_guarded_file(desk):
    git(desk.main, "config", "include.path", "../shared.gitconfig")
    async with desk.following(desk.main) as follower:
        await edit(follower, "1", **{"shared.gitconfig": "# Changed at the machine.\n"})
        assert "shared.gitconfig, which the sandbox guards" in (await act(follower, GitAction("undo"))).text
    assert "Changed" in (desk.main / "shared.gitconfig").read_text()


async def test_a_merge_writes_no_guarded_file_in_the_parent(desk):
    side = desk.worktree()
    commit_script(side, ".claude/settings.json")
    async with desk.following(side) as follower:
        refusal = await act(follower, GitAction("merge"))
    assert ".claude/settings.json, which the sandbox guards" in refusal.text
    assert "Merge" not in [button.label for button in refusal.buttons]


async def test_a_race_does_not_name_the_placeholders_as_left_behind(desk):
    (desk.main / "my.session").write_text("ignored")
    workspace = LocalWorkspace(desk.main, "work", desk.main)
    base = RaceBase.of(find_home(os.environ).workspace(workspace.id), workspace, "r1")
    with confinement.confined_to(desk.sandbox(desk.main)):
        await base.record([])
    assert (desk.main / ".codex").is_dir() and base.read().remarks.endswith(": my.session")


async def test_a_shell_command_runs_inside(desk):
    with confinement.confined_to(desk.sandbox(desk.main)):
        result = await run_shell_command(
            "echo > ~/escaped; cat a", desk.main, timeout_s=30, stop=asyncio.Event()
        )
    assert result.output == "one"
