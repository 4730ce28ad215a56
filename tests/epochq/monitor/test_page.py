"""What the page says in awkward states, and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.broker import Broker
from tests.watching import Listener, frames, status, web_monitor


@pytest.fixture(scope="module")
def served():
    with Broker() as broker, web_monitor(broker.url()) as (_, site), Listener(broker, "unused") as sender:
        next(frame for frame in frames(site) if not frame["trouble"])
        yield site, sender


@pytest.fixture
def tell(served, page):
    """Opens the page, and publishes a status under a name."""
    site, sender = served
    names = set()

    def tell(name, *arguments, **fields):
        names.add(name)
        sender.publish(f"epochq/{name}/status", status(*arguments, **fields))

    page.goto(site)
    yield tell
    for name in names:
        sender.publish(f"epochq/{name}/status", b"")


def test_a_hidden_tab_shows_a_failure_in_its_title(tell, page):
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    tell("hidden", "fault", reason="the belt snapped")
    expect(page).to_have_title("⚠ 1 fault · epochq")


def test_stop_gets_through_with_more_tabs_than_a_browser_has_connections(tell, page):
    tell("tabs", "silent")
    expect(page.locator("#name")).to_have_text("tabs")
    opened = "new Promise((done) => (new EventSource('events').onmessage = done))"
    page.evaluate(f"Promise.all(Array.from({{ length: 8 }}, () => {opened})).then(() => 0)")
    page.click("#stop")
    expect(page.locator("#stop")).to_have_text("Stop sent")


def test_a_run_that_went_silent_for_good_can_be_dismissed(tell, page):
    tell("gone", "silent")
    expect(page.locator("#name")).to_have_text("gone")
    page.click("#forget")
    expect(page.locator("#empty")).to_be_visible()


def test_a_phone_keeps_stop_and_every_warning_in_view(tell, page):
    page.set_viewport_size({"width": 360, "height": 640})
    long = "warehouse-floor-two-left-aisle-rover-000"
    for name, state in [(f"{long}1", "silent"), (f"{long}2", "offline"), ("belt", "fault")]:
        tell(name, state)
    expect(page.locator("#tally .state")).to_have_text(["1 silent", "1 offline", "1 fault"])
    for part in page.locator("#rows a, #rows .forget").all():
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.querySelector('#tally').scrollWidth") <= 360
    page.click(f"text={long}1")
    expect(page.locator("#notice")).to_contain_text("may still be moving")
    page.locator("#health").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 500
    for part in ("#stop", "#state", "#notice", "#stop-all"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
