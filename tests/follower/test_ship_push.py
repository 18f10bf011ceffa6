"""/ship's push and pull request, with a local bare remote and a stand-in for gh and glab."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LocalServer

from tests.follower.fakes import Follower
from tests.follower.ship_steps import labels, ship, tap
from tests.support.cluster import git
from tests.support.shipping import LINK, add_forge_program, add_hook, add_remote

OPEN = "Open a pull request"


@pytest.fixture
def remote(work):
    """The remote of a repository whose branch `fix` has one commit to push."""
    path = add_remote(work)
    git(work, "switch", "-qc", "fix", "origin/main")
    git(work, "commit", "-qam", "-Fix it", "-m", "/merge")
    return path


def branches(remote):
    return git(remote, "for-each-ref", "--format=%(refname:short) %(subject)").splitlines()


async def test_it_pushes_only_the_commit_that_it_showed(tmp_path, work, remote):
    git(work, "tag", "-am", "tag", "v1")
    for key, value in {"remote.origin.mirror": "true", "push.followTags": "true"}.items():
        git(work, "config", key, value)
    async with Follower(tmp_path).running() as follower:
        card = await ship(follower)
        assert card.text.startswith("Nothing to commit.\n\nPush 1 commit to origin/fix?\n")

        (work / "id_rsa").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\n")
        git(work, "add", "id_rsa")
        git(work, "commit", "-qm", "Key")
        git(work, "rm", "-q", "id_rsa")
        git(work, "commit", "-qm", "No key")
        card = await tap(follower, card, "Push")
        assert "so nothing was pushed" in card.text and branches(remote) == ["main first"]
        assert "Push 3 commits" in card.text and "id_rsa, line 1 (private key)" in card.text

        (work / "unfinished").touch()
        card = await tap(follower, await ship(follower), "Push earlier commits only…")
        done = await tap(follower, card, "Push")
        assert (done.text, done.buttons) == (
            f"✅ Pushed {git(work, 'rev-parse', '@')[:7]} to origin/fix.",
            (),
        )
        assert branches(remote) == ["fix No key", "main first"]
        assert git(work, "rev-parse", "--abbrev-ref", "@{upstream}") == "origin/fix\n"


async def test_no_setting_makes_it_force(tmp_path, work, remote):
    git(work, "push", "-q", "origin", "fix")
    git(work, "commit", "-q", "--amend", "-m", "Rewritten")
    git(work, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    git(work, "config", "remote.origin.mirror", "true")
    async with Follower(tmp_path).running() as follower:
        card = await tap(follower, await ship(follower), "Push")
        assert "has commits that this one lacks" in card.text
        assert labels(card) == ["Ask the agent", "Try again", "Cancel"]
        assert branches(remote) == ["fix -Fix it", "main first"]


async def test_a_hook_on_either_side_can_refuse(tmp_path, work, remote):
    own = add_hook(work / ".git", "pre-push", "echo 3 tests failed; false")
    theirs = add_hook(remote, "pre-receive", "echo protected; false")
    async with Follower(tmp_path).running() as follower:
        card = await tap(follower, await ship(follower), "Push")
        assert card.text == "❌ Not pushed: the pre-push hook failed." and "3 tests failed" in card.code
        own.unlink()
        card = await tap(follower, card, "Try again")
        assert card.text == "❌ Not pushed: the remote refused it." and "remote: protected" in card.code
        theirs.unlink()

        page = "https://forge.invalid/o/r/pull/new/fix"
        add_hook(remote, "post-receive", f"echo '    {page}'")
        git(work, "config", "remote.origin.fetch", "+refs/heads/main:refs/remotes/origin/main")
        assert (await tap(follower, card, "Try again")).link == page
        assert (await ship(follower)).text == "Nothing to commit.\n\nfix is pushed to origin."


@pytest.mark.parametrize("login", ["ada:s3cret-word@", "s3cret-word@"])
async def test_a_missing_login_asks_nobody_and_shows_no_password(tmp_path, work, remote, monkeypatch, login):
    async def refuse(request):
        return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})

    askpass = str(add_hook(work.parent, "askpass", f"touch {work}/asked"))
    monkeypatch.setenv("GIT_ASKPASS", askpass)
    monkeypatch.setenv("SSH_ASKPASS", askpass)
    monkeypatch.setenv("no_proxy", "*")
    git(work, "config", "core.askPass", askpass)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", refuse)
    async with Follower(tmp_path).running() as follower:
        async with LocalServer(app) as server:
            git(work, "remote", "set-url", "origin", f"http://{login}127.0.0.1:{server.port}/r.git")
            card = await tap(follower, await ship(follower), "Push")
        assert "git has no login that the remote accepts" in card.text and "127.0.0.1" in card.code
        assert "s3cret" not in repr(follower.leader.reports) and not (work / "asked").exists()


@pytest.mark.parametrize(
    ("program", "label", "flags"),
    [
        ("gh", OPEN, "pr create\n--head=fix\n--title=-Fix it\n--body=/merge\n"),
        (
            "glab",
            "Open a merge request",
            "mr create\n--source-branch=fix\n--title=-Fix it\n--description=\\/merge\n--yes\n",
        ),
    ],
)
async def test_a_pull_request_is_opened_once(remote, tmp_path, program, label, flags):
    forge = add_forge_program(tmp_path / "bin", program)
    (forge / "logged-out").touch()
    async with Follower(tmp_path).running() as follower:
        offer = await tap(follower, await ship(follower), "Push")
        assert offer.text.endswith(f"{label}, “-Fix it”?")
        card = await tap(follower, offer, label)
        assert f"is not logged in. Run “{program} auth login”" in card.text
        (forge / "logged-out").unlink()

        opened = await tap(follower, card, "Try again")
        assert opened.text.startswith("✅") and opened.link.endswith("/7")
        for again in (await tap(follower, offer, label), await ship(follower)):
            assert (again.link, again.buttons) == (opened.link, ())
        assert (forge / "created").read_text() == flags


async def test_it_knows_its_own_pull_request(work, remote, tmp_path):
    forge = add_forge_program(tmp_path / "bin")
    git(work, "push", "-q", "origin", "fix")
    git(work, "remote", "set-url", "origin", "git@github.invalid:ada/r.git")  # Nothing connects to these.
    git(work, "remote", "add", "upstream", "https://github.invalid/o/r")
    stranger = {"state": "OPEN", "isCrossRepository": True, "headRepositoryOwner": {"login": "bob"}}
    merged = {"state": "MERGED", "headRefOid": git(work, "rev-parse", "HEAD").strip()}

    (forge / "listed").write_text(json.dumps([{"url": LINK, **merged}]))
    async with Follower(tmp_path).running() as follower:
        assert (await ship(follower)).text.endswith("Its pull request is merged:")

        (forge / "listed").write_text(json.dumps([{"url": f"{LINK}0", **stranger}]))
        (forge / "fails-late").touch()
        assert (await tap(follower, await ship(follower), OPEN)).link == LINK
        assert "--head=ada:fix\n" in (forge / "created").read_text()

        (forge / "gh").unlink()
        assert (await ship(follower)).text.endswith("With gh installed, /ship can open a pull request.")
