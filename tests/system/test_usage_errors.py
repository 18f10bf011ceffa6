"""A wrong flag or setting ends a command with status 2 and says what to do."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        ("leader", {"TELEGRAM_BOT_TOKEN": ""}, "@BotFather"),
        ("leader", {"TELEGRAM_BOT_TOKEN": "123456:wrong"}, "wrong or revoked"),
        ("leader --owner @me", {}, "--owner must be a numeric"),
        ("follow", {}, "exactly one of"),
        ("follow --exec cat --agent pi", {}, "exactly one of"),
        ("follow --agent hal", {}, "claude, codex, gemini, opencode, pi"),
        ("follow nowhere --exec cat", {}, "no directory nowhere"),
        ("follow --exec 'cat", {}, "quotes"),
        ("follow --exec cat --name \x1b", {}, "on one line"),
        ("follow --handler handlers", {}, "module:function"),
        ("follow --handler nowhere:f", {}, "Cannot import nowhere"),
        ("follow --handler json:loads", {}, "async def loads"),
        ("tap --kind promt", {}, "prompt"),
        ("parked drop", {}, "--all"),
        ("--profile ../x status", {}, "plain name"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_next_step(cluster, arguments, env, words):
    done = cluster.run(*arguments.split(), **env)

    assert done.returncode == 2
    assert words in done.stderr and "Traceback" not in done.stderr
