"""The demo as a newcomer meets it, in headless Chromium. TOPICBUS_SCREENSHOT=FILE also saves a picture."""

import os
import re

import pytest

pytestmark = pytest.mark.external


def test_a_prompt_an_approval_and_an_answer(cluster, browser, expect):
    demo = cluster.spawn("demo")
    demo.wait_for_log("Ctrl-C")
    page = browser.new_page(viewport={"width": 1100, "height": 790})
    page.goto(re.search(r"Open (\S+)", demo.log)[1])
    # The newest message but a preview, which may come after the one that is awaited.
    preview = page.get_by_role("button", name="Stop")
    last = page.locator(".message.incoming").filter(has_not=preview).locator(".text").last
    expect(last).to_contain_text("This is the demo")

    def say(topic, text):
        page.get_by_role("navigation").get_by_role("button", name=topic, exact=True).click()
        page.get_by_label("Message").fill(text)
        page.get_by_label("Message").press("Enter")

    say("docs", "hello")
    expect(last).to_contain_text("no model")
    say("web", "list")
    expect(last).to_contain_text("cart.js")
    say("api", "read prices.py")
    expect(last.locator("pre")).to_contain_text("def total")
    say("api", "run python3 -m unittest")
    expect(page.get_by_role("button", name="Allow")).to_be_visible()
    if picture := os.environ.get("TOPICBUS_SCREENSHOT"):
        page.screenshot(path=picture)
    page.get_by_role("button", name="Allow").click()
    expect(last).to_contain_text("Ran 2 tests")
    say("web", "read ../api/prices.py")
    expect(last).to_contain_text("There is no file")
    say("web", "run rm cart.js")
    page.get_by_role("button", name="Reject").click()
    expect(last).to_contain_text("will not run it")
    say("web", "list")
    expect(last).to_contain_text("cart.js")

    say("docs", "run rm returns.md")
    page.get_by_role("button", name="Allow").click()
    expect(last).to_contain_text("1 file changed, +0 −3: returns.md")
    say("docs", "/undo")
    page.get_by_role("button", name="Confirm").click()
    expect(last).to_contain_text("Undone: returns.md")

    say("docs", "/open")
    page.get_by_role("button", name="billing", exact=True).click()
    expect(last).to_contain_text("billing is open, with demo")
    say("billing", "list")
    expect(last).to_contain_text("tax.py")

    say("api", "kill leader")
    expect(last).to_contain_text("Killing the leader")
    say("api", "list")
    expect(last).to_contain_text("test_prices.py")

    page.close()
    assert demo.stop() == 0
