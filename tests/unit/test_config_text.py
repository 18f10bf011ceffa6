"""The config's text: reading it however it was saved or pasted, and editing it."""

import codecs
import json
import random
import subprocess
import sys
import tomllib
from collections import Counter

import pytest

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.file import read_text, write_settings
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import load_settings

NBSP = "\u00a0"
STRAIGHT = str.maketrans(f"{NBSP}“”", ' ""')
ENCODINGS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
PLAIN_VALUES = [
    "7",
    '"a b"',
    '"é 😀 \u2028 #" # a "comment"',
    "'say \"hi\"'",
    '"it\'s"',
    '["1", "2"]',
    '[\n  "1", # one\n\n  "2",\n]',
    '"""a b"""',
    '"""\na b\n[[not a table]]\n"""',
    '"""a \\ \nb"""',
    '[\n"""a\nb""",\n["c"],\n]',
    '{ path = "a", name = "b" }',
]
# Valid as they are, and broken or changed by straightening.
CURLY_VALUES = [
    '"say “hi”"',
    "'say “hi”'",
    f'"a{NBSP}b"',
    f'"""\nsay “hi”{NBSP}\n"""',
    '"""\nends like this: ”””\n"""',
    "'''\n“a” ”””\n'''",
    '[\n  "“a”",\n  "b",\n]',
]


@pytest.fixture
def home(tmp_path):
    return find_home({"TOPICBUS_HOME": str(tmp_path)})


@pytest.fixture
def read(home):
    def read(content):
        home.config_file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tomllib.loads(read_text(home.config_file))

    return read


def read_as_released(data):
    """Reads a config as 0.1.0 did, which straightened all of it or none. Returns None if it refused."""
    is_utf16 = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig").replace("\r\n", "\n")
    for candidate in (text, text.translate(STRAIGHT).replace("\r", "\n")):
        if (table := parse(candidate)) is not None:
            return table
    return None


def parse(text):
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def pasted(text, rng):
    """Curls some quotes and hardens some spaces."""
    rate = rng.choice([0, 0.1, 0.5, 1])
    spellings = {'"': "“”", " ": NBSP}
    return "".join(rng.choice(spellings.get(char, char)) if rng.random() < rate else char for char in text)


def saved(text, rng):
    bom, encoding = rng.choice(ENCODINGS)
    line_end = rng.choice(["\n", "\r\n", "\r"])
    return bom + (text + rng.choice(["", "\n"])).replace("\n", line_end).encode(encoding)


def straightened(value):
    """Straightens every string in a value, to compare two that differ at most in that."""
    return json.dumps(value, ensure_ascii=False).replace("“", '\\"').replace("”", '\\"').replace(NBSP, " ")


def test_what_the_release_read_is_read_the_same_but_that_valid_values_are_kept(read):
    rng = random.Random(1)
    compared = Counter()
    for _ in range(1500):
        statements = [pasted(f"k{n} = {rng.choice(PLAIN_VALUES)}", rng) for n in range(rng.randint(1, 4))]
        data = saved("\n".join(statements), rng)
        released, table = read_as_released(data), read(data)
        assert released is not None
        if (as_written := parse("\n".join(statements))) is not None:
            assert table == as_written, statements
            compared[True] += len(table)
            continue

        assert table.keys() == released.keys(), statements
        for statement, key in zip(statements, table, strict=True):
            if valid := parse(statement):
                assert table[key] == valid[key], statements
            elif "\n" in statement:  # Some of its lines may be valid, and so keep their characters.
                assert straightened(table[key]) == straightened(released[key]), statements
            else:
                assert table[key] == released[key], statements
            compared[bool(valid)] += 1
    assert min(compared[True], compared[False]) > 1000


def test_a_valid_value_never_changes_whatever_the_other_lines_need(read):
    rng = random.Random(2)
    for _ in range(500):
        valid = [f"v{n} = {rng.choice(CURLY_VALUES)}" for n in range(rng.randint(1, 3))]
        curled = [f"k{n}{NBSP}= {rng.choice(PLAIN_VALUES)}".replace('"', "”") for n in range(3)]
        statements = rng.sample(valid + curled, len(valid) + len(curled))
        table = read(saved("\n".join(statements), rng))

        kept = {key: value for key, value in table.items() if key not in ("k0", "k1", "k2")}
        assert kept == tomllib.loads("\n".join(valid)), statements
        assert len(table) == len(statements), statements


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ('a = “x”\nb = "say “hi”"', {"a": "x", "b": "say “hi”"}),
        (f'a{NBSP}= 1\nb = "x{NBSP}y"', {"a": 1, "b": f"x{NBSP}y"}),
        ('a = [\n  "say “hi”",\n  “b”,\n]', {"a": ["say “hi”", "b"]}),
        ("a = “””\nsay “hi”\n”””", {"a": "say “hi”\n"}),
        ("a = “””\nx\n”””\nb = “””\ny\n”””", {"a": "x\n", "b": "y\n"}),
        (f'a{NBSP}= "say “hi”"', {"a": "say “hi”"}),
        ('a = """x”””\nb = """\ny"""', {"a": "x", "b": "y"}),
        ('a = "“x”"\rb = 1\r', {"a": "“x”", "b": 1}),
        ('a = """x\r\r\ny"""\r\r\n', {"a": "x\ny"}),
    ],
)
def test_only_a_line_that_does_not_parse_is_straightened(read, text, table):
    assert read(text) == table


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('a = "say “hi”"\nb = oops', 2),
        ("a = “x”\nb = “y”\nc = “z", 3),
        ("a = [\n  “1”,\n  oops,\n]", 3),
        ('a = """x”””\nb = 1\nc = oops\nd = 2', 3),
        ("a = “x”\na = “y”\nb = oops", 2),
        ('a = 1\nb = """\nnever ended\n', 2),
        ("a = 1\nb = 'x\nc = 2", 2),
        ("a = 1\rb = oops\r", 2),
    ],
)
def test_an_error_names_the_line_at_fault(read, text, line):
    with pytest.raises(ConfigError, match=rf"not valid TOML.* line {line}\b"):
        read(text)


@pytest.mark.parametrize(
    "data",
    [
        'a = "é"'.encode("cp1252"),
        "a = “x”".encode("cp1252"),
        codecs.BOM_UTF8 + b'a = "\xc3"',
        "a = 1".encode("utf-16")[:-1],
        'a = "\ud800"'.encode("utf-16", "surrogatepass"),
        b'a = "\xed\xa0\x80"',
    ],
)
def test_bytes_that_are_not_valid_text_are_refused(read, data):
    with pytest.raises(ConfigError, match="is not UTF-8 text"):
        read(data)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# mine\n'owner'  =  1  # me\nchat = 2\n", "# mine\n'owner'  =  7  # me\nchat = 2\n"),
        ('owner = """\n1"""\nchat = 2', "owner = 7\nchat = 2"),
        ("# Who.\n# owner = 1\n\nchat = 2\n", "# Who.\nowner = 7\n\nchat = 2\n"),
        ("# owner = 1\nowner = 2\n", "# owner = 1\nowner = 7\n"),
        ("# Mine.\n[[workspaces]]\n# owner = 1\n", "owner = 7\n# Mine.\n[[workspaces]]\n# owner = 1\n"),
        ('a = """\nowner = 1\n# owner = 1\n"""\n', 'owner = 7\na = """\nowner = 1\n# owner = 1\n"""\n'),
        ('a = """\n[[x]]\n"""\nowner = 1\n', 'a = """\n[[x]]\n"""\nowner = 7\n'),
        ("a = [\n  1,  # one\n]\n# owner = 1", "a = [\n  1,  # one\n]\nowner = 7\n"),
        ('a = “x”\r\nb = "“y”"\r\n', 'owner = 7\na = "x"\nb = "“y”"\n'),
    ],
)
def test_writing_a_setting_changes_nothing_else(home, before, after):
    home.config_file.write_bytes(before.encode())
    write_settings(home, {"owner": 7})

    assert home.config_file.read_bytes().decode() == after


def test_the_template_s_examples_still_work_after_a_write(home):
    write_settings(home, {"token": "1:a", "owner": 7, "max_slots": 3})
    text = home.config_file.read_text()
    assert '# From @BotFather.\ntoken = "1:a"\n' in text

    examples = [line for line in text.splitlines() if line.startswith("# ") and parse(line[2:])]
    for example in examples:
        text = text.replace(f"\n{example}\n", f"\n{example[2:]}\n")
    home.config_file.write_text(text)
    settings = load_settings(home, {})

    assert (settings.token, settings.owner, settings.max_slots) == ("1:a", 7, 3)
    assert settings.allowed_users == {22222222}
    assert [workspace.agent for workspace in settings.workspaces] == ["claude"]


def test_a_symlinked_config_stays_a_link(home, tmp_path):
    target = tmp_path / "dotfiles.toml"
    target.write_text("owner = 1\n")
    home.config_file.symlink_to(target)
    write_settings(home, {"owner": 7})

    assert home.config_file.is_symlink()
    assert target.read_text() == "owner = 7\n"


@pytest.mark.parametrize("data", [b"chat = oops\n", b"# \xe9\n"])
def test_a_broken_config_is_not_written(home, data):
    home.config_file.write_bytes(data)
    with pytest.raises(OSError, match=r"not valid TOML|not UTF-8"):
        write_settings(home, {"owner": 7})

    assert home.config_file.read_bytes() == data


def test_reading_settings_imports_no_slow_library(home):
    home.config_file.write_text("token = “1:a”\n")
    code = (
        "import sys; from topicbus_shared.config import home, settings; "
        "loaded = settings.load_settings(home.find_home({'TOPICBUS_HOME': sys.argv[1]}), {}); "
        "settings.proxy_for(loaded, {}); "
        "print(loaded.token, {'tomlkit', 'urllib.request'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, home.state], text=True) == "1:a set()\n"
