"""/undo and /diff over several turns, what they cannot see, and an undo that fails."""

import errno
import random
import shutil
from pathlib import Path

import pytest

from tests.follower.fakes import Follower, until
from tests.follower.git_steps import act, confirm, edit, shell, undo
from tests.support.cluster import git, make_repository
from topicbus_follower.git import checkpointer, objects, snapshots
from topicbus_protocol.items import GitAction, GitProposal
from topicbus_shared.journal import checkpoints

pytestmark = pytest.mark.usefixtures("repository")


@pytest.fixture
def follower(tmp_path):
    return Follower(tmp_path, checkpoints=True)


def contents(directory):
    paths = (path for path in directory.rglob("*") if ".git" not in path.relative_to(directory).parts)
    return {
        str(path.relative_to(directory)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in paths
        if path.is_symlink() or path.is_file()
    }


async def test_a_number_reaches_that_many_turns_that_changed_files(follower, repository):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        await edit(follower, "2", a="three\n", b="new\n")
        await edit(follower, "3")
        (repository / "mine").write_text("mine\n")
        await edit(follower, "4", a="four\n")

        patch = await act(follower, GitAction("diff", "2"))
        assert patch.title == "2 turns (“edit 2”, “edit 4”):\n2 files changed, +2 −1: a, b"
        assert "-two\n+four" in patch.text
        assert "Only 3 of the turns" in (await act(follower, GitAction("undo", "9"))).text
        proposal = await act(follower, GitAction("undo", " 2 Turns"))
        assert proposal.text == "Take back 2 turns (“edit 2”, “edit 4”)?\nRestores: a\nDeletes: b"
        assert "Undone: a, b." in (await confirm(follower, proposal)).text
        assert git(repository, "status", "--porcelain") == " M a\n?? mine\n"
        assert (repository / "a").read_text() == "two\n"
        assert "a later turn or undo" in (await confirm(follower, proposal)).text


@pytest.mark.parametrize("argument", ["0", "-1", "two", "1.5", "9" * 5000])
async def test_what_is_not_a_number_of_turns_is_refused(follower, argument):
    async with follower.running():
        assert "/undo 3 the last three" in (await act(follower, GitAction("undo", argument))).text


async def test_a_second_undo_goes_further_back_and_each_can_be_taken_back(follower, repository):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        await edit(follower, "2", a="three\n")
        first, second = await undo(follower), await undo(follower)
        assert (repository / "a").read_text() == "one\n" and first.offer.label == "Take the undo back"
        assert "has been undone" in (await act(follower, GitAction("undo"))).text

        assert "Edited since" in (await act(follower, first.offer.action)).text
        assert (await act(follower, second.offer.action)).offer is None
        assert "Nothing was undone" in (await act(follower, second.offer.action)).text
        assert (repository / "a").read_text() == "two\n"
        proposal = await act(follower, GitAction("undo", "back"))
        assert proposal.text.startswith("Take back the undo of the turn “edit 2”?")
        assert "The undo is taken back: a." in (await confirm(follower, proposal)).text
        assert (repository / "a").read_text() == "three\n"
        assert "“edit 2”?" in (await act(follower, GitAction("undo"))).text


async def test_a_refused_tap_says_how_to_take_the_undo_back_later(follower):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        undone = await undo(follower)
        await follower.hold("2")
        assert (await act(follower, undone.offer.action)).text.endswith("send /undo back.")


async def test_an_edit_between_the_turns_is_not_undone_with_them(follower, repository):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        (repository / "a").write_text("two\nmine\n")
        await edit(follower, "2", a="two\nmine\nthree\n")

        assert "Edited between those turns: a." in (await act(follower, GitAction("undo", "2"))).text
        assert "edits made between the turns to a." in (await act(follower, GitAction("diff", "2"))).title


@pytest.mark.parametrize("seed", range(3))
async def test_undoing_random_turns_gives_back_the_directory_of_that_time(follower, repository, seed):
    chance = random.Random(seed)
    steps = [
        "rm -rf {0}; echo {2} > {0}",
        "rm -rf {0}; mkdir {0}; echo {2} > {0}/{1}",
        "rm -rf {0}; ln -s {1} {0}",
        "rm -rf {0}",
        "rm -rf {0}; echo {2} > {0}; chmod +x {0}",
        "git add -A",
        "git add -A; git commit -q --allow-empty -m {2}",
    ]
    async with follower.running():
        states = [contents(repository)]
        for number in range(5):
            script = [chance.choice(steps).format(*chance.sample("abc", 2), number) for _ in range(3)]
            await shell(follower, str(number), "; ".join([f"echo {number} > turn", *script]))
            states.append(contents(repository))
        count = chance.randint(2, 5)
        undone = await undo(follower, str(count))
        assert contents(repository) == states[-1 - count]
        await act(follower, undone.offer.action)
        assert contents(repository) == states[-1]


async def test_a_turn_that_moved_head_is_named_and_its_commit_stays(follower, repository):
    async with follower.running():
        first = git(repository, "rev-parse", "HEAD")[:7]
        await shell(follower, "1", "echo two > a")
        await shell(follower, "2", "git checkout -qb fix; git commit -qam two")
        second = git(repository, "rev-parse", "HEAD")[:7]
        proposal = await act(follower, GitAction("undo"))
        for text in (proposal.text, (await confirm(follower, proposal)).text):
            assert f"HEAD moved from {first} on main to {second} on fix." in text

    assert git(repository, "status", "--porcelain") == " M a\n"


@pytest.mark.parametrize("was_dirty", [False, True])
@pytest.mark.parametrize("script", ["echo more >> lib/a", "echo more >> lib/a; git -C lib commit -qam more"])
async def test_a_change_in_a_submodule_is_named(follower, repository, tmp_path, script, was_dirty):
    make_repository(tmp_path / "lib")
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../lib")
    git(repository, "commit", "-qm", "lib")
    if was_dirty:
        (repository / "lib/a").write_text("mine\n")
    async with follower.running():
        assert "lib" not in (await shell(follower, "1", "echo two > a")).changes
        ended = await shell(follower, "2", f"echo three > a; {script}")
        notice = await undo(follower)

    assert ended.changes == "1 file changed, +1 −1: a\nChanged, with no checkpoint: lib/"
    assert "Undone: a." in notice.text and notice.text.endswith("which /undo leaves: lib/")


async def test_a_turn_that_touched_only_ignored_files_is_not_said_to_have_changed_nothing(
    follower, repository
):
    for name, text in {".gitignore": ".env*\n", ".env": "key", ".env.test": "key", ".env.old": ""}.items():
        (repository / name).write_text(text)
    async with follower.running():
        await shell(follower, "1", "sleep 0.02")
        ended = await shell(follower, "2", "rm .env; echo other > .env.test")
        for what in ("diff", "undo"):
            text = (await act(follower, GitAction(what))).text
            assert "no checkpoint to restore them from: .env\n" in text and text.endswith("leaves: .env.test")

    assert ended.changes == "Deleted, with no checkpoint: .env"


async def test_a_file_that_the_turn_made_too_large_does_not_look_deleted(follower, repository):
    (repository / "data").write_text("small")
    async with follower.running():
        ended = await shell(follower, "1", "echo two > a; truncate -s 11M data")
        assert ended.changes == "1 file changed, +1 −1: a"
        assert (await undo(follower)).text.endswith("which /undo leaves: data")


async def test_what_changes_between_turns_is_seen_though_git_status_says_the_same(follower, repository):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        (repository / "a").write_text("mine")  # Of the same size, and as modified as before.
        await edit(follower, "2", a="six\n")
        await undo(follower)
        assert (repository / "a").read_text() == "mine"

        await edit(follower, "3")
        (repository / "empty").mkdir()
        await shell(follower, "4", "touch empty/new")
        await undo(follower)
        assert list((repository / "empty").iterdir()) == []


async def test_a_turn_in_an_unchanged_directory_waits_for_one_git_process(follower, monkeypatch):
    async with follower.running():
        await edit(follower, "1")
        monkeypatch.setattr(snapshots, "Repository", None)  # Any git but `status` would need it.
        await edit(follower, "2")
        assert [bool(each.after) for each in checkpoints.newest_first(follower.db.read)] == [True, True]


async def test_a_rename_that_fails_takes_the_undo_back(follower, repository, monkeypatch):
    replace = Path.replace

    def fail_for_z(self, target):
        if target.name == "z":
            raise PermissionError(errno.EACCES, "Permission denied", str(self), None, str(target))
        return replace(self, target)

    (repository / "z").write_text("one\n")
    async with follower.running():
        await shell(follower, "1", "echo two | tee a z key; chmod 600 key")
        before = contents(repository)
        with monkeypatch.context() as patched:
            patched.setattr(Path, "replace", fail_for_z)
            assert (await undo(follower)).text.startswith("Nothing was undone. Permission denied: z.")
        assert contents(repository) == before
        assert "Undone: a, key, z." in (await undo(follower)).text


async def test_a_file_that_cannot_be_written_fails_the_undo_before_any_is_replaced(follower, repository):
    for name, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        git(repository, "config", f"filter.broken.{name}", value)
    (repository / ".git/info/attributes").write_text("z filter=broken\n")
    (repository / "z").write_text("one\n")
    async with follower.running():
        await shell(follower, "1", "echo two | tee a z new")
        before = contents(repository)
        assert (await undo(follower)).text.startswith("Nothing was undone. git checkout-index failed")
        assert contents(repository) == before


async def test_line_endings_and_odd_names_come_back_as_they_were(tmp_path):
    root = tmp_path / 'a:"b\\'
    root.mkdir()
    make_repository(root / "work", **{".gitattributes": "*.bat eol=crlf\n", "run.bat": "one\r\n"})
    (root / "work/\udcff\n*").write_text("odd")
    before = contents(root / "work")
    async with Follower(root, checkpoints=True).running() as follower:
        await shell(follower, "1", "rm ./*")
        assert "Undone" in (await undo(follower)).text
    assert contents(root / "work") == before


async def test_a_checkpoint_outlives_the_repository_s_garbage_collection(follower, repository):
    (repository / "a").write_text("staged\n")
    git(repository, "add", "a")
    async with follower.running():
        await shell(follower, "1", "echo two > a; git commit -qam two")
        await until(lambda: list(follower.state_directory.glob("checkpoints/objects/pack/1-*.idx")), "a pack")
        git(repository, "gc", "-q", "--prune=now")
        await undo(follower)
    assert (repository / "a").read_text() == "staged\n"


async def test_a_lost_checkpoint_is_explained_and_later_turns_get_new_ones(follower, repository):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        await follower.hold("2")
    shutil.rmtree(follower.state_directory / "checkpoints")
    async with follower.running():
        await follower.leader.ending("2")
        (repository / "a").write_text("mine\n")
        for what in ("diff", "undo"):
            assert "no longer stored" in (await act(follower, GitAction(what, "2"))).text
        await edit(follower, "3", a="three\n")
        await undo(follower)
    assert (repository / "a").read_text() == "mine\n"


async def test_checkpoints_stay_within_their_bound_and_out_of_the_repository(
    follower, repository, monkeypatch
):
    monkeypatch.setattr(objects, "MAX_BYTES", 400_000)
    monkeypatch.setattr(checkpointer, "_SPARE_FILES", 10**6)
    in_git = contents(repository / ".git/objects")
    async with follower.running():
        for number in range(8):
            await shell(follower, str(number), f"head -c 100000 /dev/urandom > data; cp data ../{number}")
        store = follower.state_directory / "checkpoints/objects"
        await until(lambda: sum(objects.measure(store).values()) <= 400_000, "old checkpoints to go")

        proposal = await act(follower, GitAction("undo", "8"))
        assert isinstance(proposal, GitProposal) and "Only 2 of the turns" in proposal.text
        await confirm(follower, proposal)
    assert (repository / "data").read_bytes() == (repository / "../5").read_bytes()
    assert contents(repository / ".git/objects") == in_git


async def test_a_release_s_refs_go_once_no_checkpoint_needs_them(follower, repository):
    tree, prefix = (
        git(repository, "rev-parse", "HEAD^{tree}").strip(),
        f"refs/topicbus/{follower.workspace.id}",
    )
    async with follower.running():
        await edit(follower, "1", a="two\n")
    for name in (f"{prefix}/1/before", f"{prefix}/0/after", "refs/topicbus/other/0/after"):
        git(repository, "update-ref", name, tree)
    async with follower.running():
        await until(lambda: f"{prefix}/0" not in git(repository, "for-each-ref"), "the ref to go")
    assert len(git(repository, "for-each-ref", "refs/topicbus").splitlines()) == 2


async def test_a_new_clone_in_the_same_place_gets_checkpoints(follower, repository):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        repository.rename(repository.with_name("old"))
        make_repository(repository, b="other\n")
        assert (await edit(follower, "2", b="two\n")).changes == "1 file changed, +1 −1: b"
        await undo(follower)
    assert git(repository, "status", "--porcelain") == ""


async def test_a_directory_that_its_repository_ignores_says_so(tmp_path, repository):
    (repository / ".gitignore").write_text("scratch\n")
    (repository / "scratch/deep").mkdir(parents=True)
    (repository / "scratch/deep/a").touch()
    async with Follower(tmp_path, "work/scratch/deep", checkpoints=True).running() as follower:
        await edit(follower, "1", a="two\n")
        assert "ignores this directory" in (await act(follower, GitAction("diff"))).text


async def test_a_turn_runs_without_a_checkpoint_while_the_checkpoints_are_busy(follower, monkeypatch):
    async with follower.running():
        await edit(follower, "1", a="two\n")
        with monkeypatch.context() as patched:
            patched.setattr(checkpointer, "_TIMEOUT_S", 0.01)
            async with follower.turns._checkpointer.using():
                assert (await edit(follower, "2", a="three\n")).text == "done"
        assert (await edit(follower, "3", a="four\n")).changes, "one stall must not cost the next turn too"


async def test_what_changes_between_turns_counts_against_the_bound_too(follower, repository, monkeypatch):
    monkeypatch.setattr(objects, "MAX_BYTES", 300_000)
    async with follower.running():
        await edit(follower, "first", a="two\n")
        for number in range(6):
            (repository / "app.db").write_bytes(random.Random(number).randbytes(100_000))
            await edit(follower, str(number))
        store = follower.state_directory / "checkpoints/objects"
        await until(lambda: sum(objects.measure(store).values()) <= 300_000, "old snapshots to go")
        assert "Undone: a." in (await undo(follower)).text


@pytest.mark.parametrize("flag", ["assume-unchanged", "skip-worktree"])
@pytest.mark.parametrize("script", ["echo two > a", "git update-index --no-{} a; echo two >> a", "rm a"])
async def test_a_file_that_git_is_told_to_overlook_is_restored(follower, repository, flag, script):
    async with follower.running():
        await edit(follower, "1")
        git(repository, "update-index", f"--{flag}", "a")
        (repository / "a").write_text("mine\n")
        await shell(follower, "2", script.format(flag))
        await undo(follower)
    assert (repository / "a").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("before", "script", "words"),
    [
        ("truncate -s 11M data", "echo small > data", "which /undo leaves: data"),
        ("echo .env > .gitignore; touch .env", "rm .gitignore; echo new > .env", "which /undo leaves: .env"),
        ("true", "touch new; git add -A", "stay staged: a, new"),
        ("echo 'a filter=strip' > .gitattributes", "true", "a notebook's outputs: a"),
    ],
)
async def test_what_an_undo_cannot_put_back_is_named(follower, before, script, words):
    async with follower.running():
        await shell(follower, "1", before)
        await shell(follower, "2", f"echo two > a; {script}")
        proposal = await act(follower, GitAction("undo"))
        assert proposal.text.endswith(words) and (await confirm(follower, proposal)).text.endswith(words)


async def test_a_file_stays_executable_where_git_ignores_modes(follower, repository):
    git(repository, "config", "core.fileMode", "false")
    (repository / "a").chmod(0o755)
    async with follower.running():
        await edit(follower, "1", a="two\n")
        await undo(follower)
    assert (repository / "a").stat().st_mode & 0o777 == 0o755


async def test_a_commit_or_a_conflict_outside_the_workspace_is_not_its_change(tmp_path, repository):
    conflict = "git checkout -qb x HEAD~; echo x > ../a; git commit -qm x ../a; git merge -q main >&2 || true"
    async with Follower(tmp_path, "work/part", checkpoints=True).running() as follower:
        await shell(follower, "1", "echo one > in")
        await shell(follower, "2", f"echo two > ../a; git commit -qm two ../a; {conflict}")
        assert "UU a" in git(repository, "status", "--porcelain")
        await shell(follower, "3", "echo two > in")
        assert "2 turns (“turn 1”, “turn 3”)" in (await act(follower, GitAction("undo", "2"))).text


async def test_a_merge_outside_a_sparse_checkout_does_not_hold_up_an_undo(follower, repository):
    async with follower.running():
        await shell(
            follower,
            "1",
            "mkdir out; echo one > out/f; git add -A; git commit -qm out; git checkout -qb x; "
            "echo two | tee a out/f; git commit -qam two; git checkout -q main; git sparse-checkout set in",
        )
        await shell(follower, "2", "git merge -q x")
        assert "Undone: a." in (await undo(follower)).text


async def test_a_temporary_file_of_ours_is_no_change_of_the_turn(follower):
    async with follower.running():
        ended = await edit(follower, "1", a="two\n", **{".topicbus-0123456789abcdef.new": "half a backup"})
    assert ended.changes == "1 file changed, +1 −1: a"
