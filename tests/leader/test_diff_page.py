"""A patch's HTML page, for patches that git made."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cluster import git, make_repository
from topicbus_leader.render.diff_page import page, syntax
from topicbus_leader.render.diff_page.page import make_page
from topicbus_leader.render.diff_page.parse import parse

ODD_NAMES = ['<img src=x> "ü"', "a b/c b", "tab\there", "back\\slash", "new\nline", "x\u202egnp.exe"]
NUMBERS = "".join(f"line {number}\n" for number in range(1, 31))


def patch_between(path, before, after, *options):
    make_repository(path)
    trees = []
    for files in (before, after):
        git(path, "rm", "-rfq", "--ignore-unmatch", ".")
        for name, content in files.items():
            text, mode = content if isinstance(content, tuple) else (content, 0o644)
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).write_bytes(text.encode())
            (path / name).chmod(mode)
        git(path, "add", "-A")
        trees.append(git(path, "write-tree").strip())
    git(path, "diff-tree", "-r", "-p", "--output=.git/patch", *options, *trees)
    return (path / ".git/patch").read_bytes().decode()


def one_hunk(name, *rows, start=1):
    old, new = (sum(row[0] != sign for row in rows) for sign in "+-")
    return "\n".join([f"diff --git a/{name} b/{name}", f"@@ -{start},{old} +{start},{new} @@", *rows, ""])


def words(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def listed(document):
    return [
        words(entry.replace("<span", " <span")).split()
        for entry in re.findall(r'href="#f\d+">(.*)', document)
    ]


def rows(document):
    found = re.findall(r'<div class="(add|del|same)[^"]*" data-n="(\d+)"><code>(.*)</code>', document)
    return [(kind, int(number), words(code)) for kind, number, code in found]


def marks(document):
    return [words(each) for each in re.findall("<mark>(.*?)</mark>", document)]


def test_each_kind_of_file_is_listed_with_its_counts_and_a_link(tmp_path):
    before = {"gone": "x\n", "logo": "\0a", "run": "y\n", "src/a.py": "a\nb\n", "win": "a\r\n"}
    after = {"empty": "", "logo": "\0b", "run": ("y\n", 0o755), "src/a.py": "a\nc\nd", "win": "b\r\n"}
    document = make_page("T:\n6 files changed, +3 −3: empty, gone", patch_between(tmp_path, before, after))

    assert listed(document) == [
        ["empty", "new"],
        ["gone", "deleted", "−1"],
        ["logo", "binary"],
        ["run", "now", "executable"],
        ["a.py", "src/", "+2", "−1"],
        ["win", "CRLF", "+1", "−1"],
    ]
    assert re.findall(r'href="#(f\d+)"', document) == re.findall(r'<details id="(\w+)"', document)
    assert rows(document)[1:5] == [("same", 1, "a"), ("del", 2, "b"), ("add", 2, "c"), ("add", 3, "d")]
    assert document.count("No newline at the end") == 1 and "<kbd>" not in document
    assert "<h1>T</h1>\n<p>6 files changed, +3 −3</p>" in document


@pytest.mark.parametrize("option", ["--no-renames", "--find-renames"])
def test_a_moved_file_shows_once_with_only_what_changed(tmp_path, option):
    before = {"logo": "\0a", "old": NUMBERS, "same": "x\n"}
    after = {"logo 2": "\0a", "new": NUMBERS.replace("line 15", "line XV"), "same2": "x\n"}
    document = make_page("", patch_between(tmp_path, before, after, option))

    logo, *others = listed(document)
    assert logo[:3] == ["logo", "2", "renamed"]
    assert others == [["new", "renamed", "+1", "−1"], ["same2", "renamed"]]
    assert [number for _, number, _ in rows(document)] == [12, 13, 14, 15, 15, 16, 17, 18]
    assert marks(document) == ["15", "XV"] and "Renamed from same, unchanged" in document


def test_names_are_read_as_git_quotes_them_and_stay_text(tmp_path):
    content = "-- a/x\n++ b/x\n</code><script>&amp;\f\x1b\u202e\r\n"
    patch = patch_between(tmp_path, {}, dict.fromkeys(ODD_NAMES, content))
    assert {file.path for file in parse(patch)} == set(ODD_NAMES)

    document = make_page("</title><script>\u202e", patch)

    assert not re.search("<script|<img|[\f\x1b\u202e\r]", document)
    assert [text for _, _, text in rows(document)[:3]] == [
        "-- a/x",
        "++ b/x",
        "</code><script>&amp;U+000CESCU+202ECR",
    ]


def test_emoji_stay_whole_but_hidden_characters_show():
    document = make_page("", one_hunk("a", "+👩‍💻 ❤️ é", "+a\u200db\u00a0c\u3164\td"))

    assert [text for _, _, text in rows(document)] == ["👩‍💻 ❤️ é", "aU+200DbU+00A0cU+3164\td"]


def test_words_are_marked_between_lines_that_are_alike():
    lines = ("-total = price * count", "-something else entirely", "+# why", "+total = net price * amount")

    assert marks(make_page("", one_hunk("a.py", *lines))) == ["count", " net", "amount"]


def test_code_is_coloured_also_after_the_end_of_a_docstring():
    document = make_page("", one_hunk("a.py", " if it ends.", ' """', "-return 1", "+return 2", start=9))

    assert '<i class="s">if it ends.</i>' in document
    assert '<i class="k">return</i> <mark><i class="n">2</i></mark>' in document


def test_a_patch_can_be_cut_anywhere(tmp_path):
    patch = patch_between(tmp_path, {"a": "1\n2\n"}, {"a": "1\n3\n", "ü": "x\n"})

    for end in range(1, len(patch)):
        if patch[end - 1] != "\n":
            assert "The patch is cut here." in make_page("", patch[:end])
    assert "cut here" in make_page("", patch.removesuffix("+x\n")) and "cut here" not in make_page("", patch)


STARTS = [
    "diff --git ",
    'diff --git "a/\\3',
    "@@ -1,2 +1,2 @@",
    "+",
    "-",
    " ",
    "\\",
    "--- ",
    "+++ ",
    "index ",
    "",
]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STARTS), st.text('<>&"ab /\r\u202e', max_size=8)).map("".join)))
def test_any_text_gives_a_page_with_only_its_own_tags(lines):
    body = make_page("", "\n".join(lines)).partition("<body>")[2]

    own = "header h1 p nav a span b wbr small ins del main details summary div code mark kbd i body html"
    assert set(re.findall(r"</?([^ >]*)", body)) <= set(own.split())


def test_a_lexer_that_backtracks_leaves_its_file_plain_and_the_next_in_colour(monkeypatch):
    class Backtracking:
        def get_tokens_unprocessed(self, source):
            return re.match("(a+)+b", source)

    python = syntax._lexer_for("b.py")
    monkeypatch.setattr(syntax, "_lexer_for", {"a": Backtracking(), "b.py": python}.get)
    monkeypatch.setattr(page, "COLOURS_S", 0.4)

    document = make_page("", one_hunk("a", "+" + "a" * 99) + one_hunk("b.py", "+pass"))

    assert f"<code>{'a' * 99}</code>" in document and '<i class="k">pass</i>' in document
    assert "took too long" in document


def test_what_is_past_a_limit_is_named(monkeypatch):
    monkeypatch.setattr(page, "MAX_ROWS", 5)
    monkeypatch.setattr(page, "MAX_FILES", 2)
    minified = one_hunk("a.js", "+" + "var a;" * 1000)

    document = make_page("", minified + one_hunk("b", *["+x"] * 9) + one_hunk("c", "+y"))

    assert [len(text) for _, _, text in rows(document)] == [5000, 1, 1, 1] and "<i " not in document
    for note in ("1,000 more characters", "no room for the rest", "lacks 1 more file"):
        assert note in document
