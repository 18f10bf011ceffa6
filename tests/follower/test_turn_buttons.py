"""The diff and the undo that an answer's buttons ask for: of that turn, and of no other."""

import errno

import pytest

from tests.follower.fakes import Follower
from tests.follower.git_steps import act, confirm, edit, undo
from tests.support.cluster import git
from topicbus_follower.git import restore
from topicbus_protocol.items import GitAction
from topicbus_shared.journal import checkpoints

pytestmark = pytest.mark.usefixtures("repository")


@pytest.fixture
def follower(tmp_path):
    return Follower(tmp_path, checkpoints=True)


async def tap(follower, what, ended):
    return await act(follower, GitAction(what, f"#{ended.checkpoint}"))


async def test_an_earlier_turn_is_shown_and_undone_by_itself(follower, repository):
    async with follower.running():
        first = await edit(follower, "1", a="two\n")
        await edit(follower, "2", c="new\n")
        assert (await edit(follower, "3")).checkpoint == 0

        assert (await tap(follower, "diff", first)).title == "The turn “edit 1”:\n1 file changed, +1 −1: a"
        question = await tap(follower, "undo", first)
        assert question.text.splitlines() == [
            "Take back the turn “edit 1”?",
            "Restores: a",
            "⚠️ The changes of 1 later turn stay, and may depend on this one.",
        ]
        await edit(follower, "4", d="newer\n")
        done = await confirm(follower, question)
        assert [(repository / name).read_text() for name in "acd"] == ["one\n", "new\n", "newer\n"]

        for again in (await tap(follower, "undo", first), await confirm(follower, question)):
            assert again.text == "The turn “edit 1” has been undone already."
        assert (await tap(follower, "diff", first)).title.endswith("It has been undone.")
        assert "“edit 2”, “edit 4”" in (await act(follower, GitAction("diff", "3"))).title

        await act(follower, done.offer.action)
        assert (repository / "a").read_text() == "two\n"
        assert "Take back the turn “edit 1”?" in (await tap(follower, "undo", first)).text


async def test_a_later_edit_refuses_the_undo_also_after_the_question(follower, repository):
    async with follower.running():
        first = await edit(follower, "1", a="two\n")
        question = await tap(follower, "undo", first)
        await edit(follower, "2", a="three\n")

        for refusal in (await tap(follower, "undo", first), await confirm(follower, question)):
            assert refusal.text == "Nothing was undone. Edited since that turn: a."
        assert (repository / "a").read_text() == "three\n"

        await undo(follower)
        (repository / "a").write_text("one\n")
        assert (await tap(follower, "undo", first)).text.startswith("Nothing to undo")


async def test_the_question_says_that_a_commit_stays(follower, repository):
    async with follower.running():
        first = await edit(follower, "1", a="two\n")
        git(repository, "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qam", "Ship")

        assert "commits stay" in (await tap(follower, "undo", first)).text


async def test_a_lost_checkpoint_s_number_does_not_lead_to_the_turn_that_has_it_now(follower, repository):
    def forget(tx):
        checkpoints.drop_through(tx, 99)
        tx.db.execute("DELETE FROM sqlite_sequence WHERE name = 'checkpoints'")

    async with follower.running():
        first = await edit(follower, "1", a="two\n")
        question = await tap(follower, "undo", first)
        await follower.db.write("checkpoint.drop", forget)
        await edit(follower, "2", a="three\n")
        assert [each.number for each in checkpoints.newest_first(follower.db.read)] == [1]

        results = [await tap(follower, what, first) for what in ("diff", "undo")]
        for result in (*results, await confirm(follower, question)):
            assert result.text.startswith("That turn's checkpoint is gone, so nothing was done.")
        assert (repository / "a").read_text() == "three\n"


async def test_a_failed_undo_of_an_earlier_turn_does_not_point_to_the_last_one(follower, monkeypatch):
    async def fail(self, moves):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with follower.running():
        first = await edit(follower, "1", a="two\n")
        await edit(follower, "2", c="new\n")
        monkeypatch.setattr(restore.Restorer, "move", fail)

        failure = await confirm(follower, await tap(follower, "undo", first))
        assert failure.text.endswith("Mend that, and tap that turn's Undo again.")
