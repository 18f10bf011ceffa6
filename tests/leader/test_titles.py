"""What topics are called in workspace title style."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_leader.model.titles import TitleSource, normalize, titles


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("name", ["api", "api (B)", "review", "webApp-v2", "Mine"]),
        ("letter", ["A", "B", "C", "D", "Mine"]),
        ("snake", ["shop_api", "blog_api", "blog_api_review", "web_app_v2", "Mine"]),
        ("title", ["Shop Api", "Blog Api", "Blog Api Review", "Web App V2", "Mine"]),
    ],
)
def test_title_styles(style, expected):
    sources = [
        TitleSource("A", "api", "/src/shop/api"),
        TitleSource("B", "api", "/src/blog/api"),
        TitleSource("C", "review", "/src/blog/api"),
        TitleSource("D", "webApp-v2", "/src/webApp-v2"),
        TitleSource("E", "docs", "/src/docs", chosen="Mine"),
    ]
    assert titles(sources, style) == expected


paths = st.lists(st.sampled_from(["a", "b", "_", "é x", "y" * 200]), max_size=3).map(
    lambda parts: "/" + "/".join(parts)
)


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", " "]), paths), max_size=8),
    st.sampled_from(["name", "snake", "title"]),
)
def test_titles_are_distinct_and_as_telegram_would_write_them(workspaces, style):
    found = titles(
        [TitleSource("STUVWXYZ"[index], *workspace) for index, workspace in enumerate(workspaces)], style
    )

    assert len(set(found)) == len(found)
    assert all(title and title == normalize(title) for title in found)
