"""A diff's page in Chromium at a phone's size: as a saved file, and opened from the simulator's chat."""

import pytest

from topicbus_leader.render.diff_page.page import make_page
from topicbus_simulator import Simulator

pytestmark = pytest.mark.external

MARKUP = "<img id=leak src=leak.png>"
NAME = f"{'folder' * 30}/{MARKUP}{'n' * 200}.py"
LINES = [f"+{MARKUP}", "+" + "x" * 3000, "+" + "\t" * 60 + "deep", "+" + " " * 300, "+" + "\u202e" * 99]
PATCH = "\n".join([f"diff --git a/{NAME} b/{NAME}", f"@@ -0,0 +123456,5 @@ {'f' * 300}", *LINES, ""])


def test_it_fits_a_phone_loads_nothing_and_keeps_markup_as_text(browser, expect, tmp_path):
    (file := tmp_path / "changes.html").write_text(make_page(MARKUP + "t" * 200, PATCH))
    page, requests = browser.new_page(viewport={"width": 390, "height": 844}, java_script_enabled=False), []
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto(file.as_uri())

    for place in ("h1", "nav a", "summary", ".add"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.locator("#leak")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 20, 25)")
    assert requests == [file.as_uri()]
    page.close()


def test_the_chat_page_opens_it_where_no_script_runs(browser, expect):
    script = "<script>document.querySelector('h1').textContent = 'ran'</script>"
    with Simulator() as sim, browser.new_context() as context:
        sim.owner.send_document("changes.html", make_page("Title", PATCH).encode())
        sim.owner.send_document("other.html", f"<h1>Title</h1>{script}".encode())
        chat = context.new_page()
        chat.goto(sim.page_url)
        for name, size in (("changes.html", "18px"), ("other.html", "32px")):
            with context.expect_page() as opened:
                chat.get_by_role("link", name=name).click()
            expect(opened.value.locator("h1")).to_have_css("font-size", size)
            assert opened.value.locator("h1").text_content() == "Title"
            assert opened.value.evaluate("[origin, document.referrer, opener]") == ["null", "", None]
            assert sim.page_url not in opened.value.url
