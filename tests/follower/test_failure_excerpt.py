"""The lines that a failure shows. `tool_output/` holds what the real tools printed."""

from pathlib import Path

import pytest

from topicbus_follower.failure_excerpt import MAX_CHARS, MAX_LINES, failure_excerpt

BUILD_LOG = "".join(f"step {number}\n" for number in range(30))


@pytest.mark.parametrize(
    ("tool", "shown", "left_out"),
    [
        ("pytest", ["E       assert 4 == 3", "test_prices.py:9", "2 failed, 12 passed"], ["old api", "==="]),
        ("unittest", ["FAIL: test_total", "AssertionError: 4 != 3"], ["-----"]),
        ("npm_jest", ["● adds up", "Expected: 3", "Received: 4", "1 failed, 5 passed"], ["Stmts", "Time:"]),
        ("cargo_test", ["src/lib.rs:3:14", "left: 4", "1 passed; 1 failed"], ["unused", "rustc", "rerun"]),
        ("cargo_build", ["mismatched types", "src/lib.rs:2:30", "found `&str`"], ["unused", "--explain"]),
        ("go_test", ["total = 4, want 3", "--- FAIL: TestTotal"], ["TestOk", "shop/b"]),
        ("make_gcc", ["a.c:1:32: error:", "return price"], ["warning", "Leaving", "***"]),
        ("tsc", ["a.ts(1,7): error TS2322", "a.ts(3,3)"], []),
    ],
)
def test_it_shows_the_failure_and_not_the_boilerplate(tool, shown, left_out):
    output = (Path(__file__).parent / f"tool_output/{tool}.txt").read_text().strip()

    excerpt = failure_excerpt(BUILD_LOG + output)

    assert [words for words in shown if words not in excerpt] == []
    assert [words for words in [*left_out, "step"] if words in excerpt] == []


def test_an_unknown_tool_s_end_is_shown_even_after_a_harmless_error():
    assert failure_excerpt(BUILD_LOG + "it broke").endswith("step 28\nstep 29\nit broke")
    assert failure_excerpt(f"error: retrying\n{BUILD_LOG}it broke").endswith("step 29\nit broke")


@pytest.mark.parametrize(
    "output", ["x" * 10**6, "error: no\n" * 5000, "error: long " * 99 + "\n" * 99, "-\n" * 99]
)
def test_it_stays_small(output):
    excerpt = failure_excerpt(output.strip())
    assert 0 < len(excerpt) <= MAX_CHARS and excerpt.count("\n") < MAX_LINES
