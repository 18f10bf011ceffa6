"""The checker accepts what the promises allow, and finds each promise that is broken."""

from collections import Counter

import pytest

from tests.chaos.checker import REPEAT, History, Moment, Post, expected_answer, violations


def history(started="a b c", posts=None, **more):
    """The prompts a, b and c, by default each answered in the order started."""
    posts = posts if posts is not None else [f"echo: {prompt}" for prompt in started.split()]
    posts = [Post(post) if isinstance(post, str) else post for post in posts]
    return History({"api": ["a", "b", "c"]}, {"api": started.split()}, {"api": posts}, **more)


def life(*moments):
    return history(lives={"api": [Moment(at, what) for at, what in enumerate(moments)]})


def calls(words):
    return [tuple(word.split(":")) for word in words.split()]


CUT = Post("This turn was interrupted.", reply_to="b")


@pytest.mark.parametrize(
    "sound",
    [
        history(),
        history(callers=calls("a:getMe a:getUpdates b:getMe a:sendMessage b:getMe b:getUpdates")),
        life("online", "consent", "delete", "online", "consent", "delete"),
        history(posts=["echo: a", "echo: a" + REPEAT, "echo: b" + REPEAT, "echo: c"]),
        history(posts=["echo: a\n\n3 s", "echo: a\n\n3 s" + REPEAT, "echo: b", "echo: c"]),
        history(posts=["echo: a", CUT, "echo: c"], kills=Counter(api=1)),
        history("a c", posts=["echo: a", CUT, "echo: c"], kills=Counter(api=1)),
    ],
)
def test_the_checker_accepts_what_the_promises_allow(sound):
    assert violations(sound) == []


@pytest.mark.parametrize(
    ("broken", "finding"),
    [
        (
            history(callers=calls("a:getMe a:getUpdates b:getMe b:getUpdates a:sendMessage")),
            "two leaders at once: call 4, sendMessage from a, after one from b",
        ),
        (history("a c"), "lost: b"),
        (history(posts=["echo: a", "echo: c"]), "lost: b"),
        (history("a b b c", posts=["echo: a", "echo: b", "echo: c"]), "started twice: b"),
        (history("a c b"), "started out of order: b"),
        (history(posts=["echo: a", "echo: c", "echo: b"]), "ended out of order: b"),
        (history(posts=["echo: a", "echo: a", "echo: b", "echo: c"]), "ended twice: a"),
        (history("a b c d"), "never sent: d"),
        (history("a b", posts=["echo: a", "echo: b", "echo: c"]), "answered in api without running there: c"),
        (history(posts=["echo: a", CUT, "echo: c"]), "more interruptions than kills in api"),
        (life("online", "delete"), "deleted without a permit: api"),
        (life("consent", "delete", "delete"), "deleted without a permit: api"),
        (life("consent", "online", "delete"), "deleted without a permit: api"),
        (
            history(lives={"api": [Moment(0, "consent", ("c",)), Moment(1, "delete")]}),
            "deleted with work unfinished: api",
        ),
        (history(conflicts=1), "two pollers at once, 1 times"),
    ],
)
def test_the_checker_finds_each_broken_promise(broken, finding):
    assert violations(broken) == [finding]


def test_the_checker_finds_a_missing_part_of_a_long_answer():
    first, _, last = map(Post, expected_answer("long 1").split("\n\n"))
    broken = History({"api": ["long 1"]}, {"api": ["long 1"]}, {"api": [first, last]})

    assert violations(broken) == ["answer not whole: long 1"]


@pytest.mark.parametrize(
    ("result", "findings"),
    [
        ("Moved 1 waiting prompt. api keeps 1 prompt.", []),
        ("Moved 1 waiting prompt.", ["started out of order: a"]),
    ],
)
def test_only_a_move_that_left_prompts_behind_may_change_their_order(result, findings):
    posts = {"api": [Post(result)], "web": [Post("echo: b"), Post("echo: a")]}
    moved = History({"api": ["a", "b"]}, {"web": ["b", "a"]}, posts, handoffs={("api", "web")})

    assert violations(moved) == findings
