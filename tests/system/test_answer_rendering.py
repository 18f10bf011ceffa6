"""An answer arrives whole and within Telegram's limits: split, attached or as a rich message."""

from tests.support.cluster import query


def answer_with(workspace, markdown):
    """The messages that this answer became."""
    (workspace.path / "answer.md").write_text(markdown)
    before = len(workspace.messages)
    workspace.say("file answer.md")
    workspace.ask("end")
    return workspace.messages[before:-1]


def test_a_long_code_block_arrives_whole_with_each_part_still_code(api):
    code = "\n".join(f"def f{n}():\n    return {n} < 'x' * 9" for n in range(360))
    parts = answer_with(api, f"Here:\n\n```python\n{code}\n```")

    assert len(code) > 12_000 and len(parts) == 4
    assert "\n".join(part.text for part in parts) == f"Here:\n\n{code}"
    assert all([(e["type"], e["language"]) for e in part.entities] == [("pre", "python")] for part in parts)


def test_a_cut_never_falls_inside_a_joined_emoji(api):
    family = "👨‍👩‍👧‍👦"
    parts = answer_with(api, "x" + family * 900)

    assert len(parts) > 1
    assert "".join(part.text for part in parts) == "x" + family * 900
    assert all(part.text.replace(family, "") in ("", "x") for part in parts)


def test_file_names_and_local_links_make_no_link_or_preview(cluster, api):
    [message] = answer_with(api, "See README.md and [the app](src/app.py), or <b>Vec<String></b>.")

    assert message.text == "See README.md and the app (src/app.py), or <b>Vec<String></b>."
    assert [entity["type"] for entity in message.entities] == ["code", "code"]
    assert all(
        call.params["link_preview_options"]["is_disabled"] for call in cluster.sim.calls("sendMessage")
    )
    assert not any(call.error for call in cluster.sim.calls("sendMessage"))


def test_past_five_messages_the_start_is_sent_and_the_whole_is_attached(cluster, api):
    text = "\n\n".join(f"Paragraph {number}:\t" + "word " * 100 for number in range(60))
    start, file = answer_with(api, text)

    assert start.text.startswith("Paragraph 0") and "whole answer" in file.text
    assert cluster.sim.file_data(file).decode() == text
    assert query(cluster.home.store, "SELECT count(*) FROM blobs") == 0


def test_an_answer_past_the_limit_is_cut_and_kept_whole_on_disk(cluster, api):
    text = "word " * 250_000
    _, file, remark = answer_with(api, text)

    assert len(cluster.sim.file_data(file)) == 1024 * 1024
    [kept] = api.journal.parent.glob("answer-*.md")
    assert kept.read_text() == text and str(kept) in remark.text


def test_rich_messages_are_opt_in_and_fall_back_where_they_would_lose_text(cluster):
    cluster.configure(rich_messages="true")
    cluster.lead()
    api = cluster.follow("api")

    assert [(m.rich, m.text) for m in answer_with(api, "# Title")] == [(True, "# Title")]
    assert [(m.rich, m.text) for m in answer_with(api, "Vec<String>")] == [(False, "Vec<String>")]
    refused = answer_with(api, "".join(f"- item {number}\n" for number in range(600)))
    assert not any(part.rich for part in refused) and sum(part.text.count("item") for part in refused) == 600
