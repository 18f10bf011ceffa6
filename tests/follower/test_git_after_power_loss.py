"""What a power cut can leave among the checkpoints' own files. tests/power/ makes the cuts themselves."""

from tests.follower.fakes import Follower
from tests.follower.git_steps import edit, undo


async def test_an_emptied_scratch_index_does_not_fail_an_undo(tmp_path, repository):
    follower = Follower(tmp_path, checkpoints=True)
    async with follower.running():
        await edit(follower, "1", a="two\n")
    [index] = tmp_path.rglob("checkpoints/staging/index")
    index.write_bytes(b"")

    async with follower.running():
        assert "Undone: a." in (await undo(follower)).text
    assert (repository / "a").read_text() == "one\n"
