"""Stops, with a mosquitto that is killed, frozen or strict, from the page."""

import os

import pytest
from playwright.sync_api import expect

from tests.broker import Broker
from tests.watching import Listener, Robots, status, web_monitor


@pytest.fixture
def broker():
    with Broker() as broker:
        yield broker


def row(page, run):
    return page.locator(f"#rows tr[data-id$='/{run}']")


def test_stops_pressed_in_an_outage_reach_every_run_but_no_later_one(page, monkeypatch):
    names = [f"rig-{number:02}" for number in range(15)]
    with Broker(tls=True, login=("me", "secret")) as broker:
        monkeypatch.setattr(os, "environ", os.environ | broker.environment)
        with Robots(broker.url()) as robots, web_monitor(broker.url(), env=os.environ) as (_, site):
            for name in names:
                robots.start(name)
            page.goto(site)
            expect(page.locator("#tally")).to_have_text("15 live")
            broker.kill()
            robots.start("unheard")
            expect(page.locator("#trouble")).to_contain_text("No broker")
            page.click("#stop-all")
            expect(page.locator("#rows .stop")).to_have_text(["Stop waiting"] * 15)
            robots.start("rig-00", "later", age_s=0)
            broker.start()
            for run in [*names[1:], "unheard"]:
                expect(row(page, run).locator(".stop")).to_have_text("Stop confirmed")
            expect(row(page, "later")).to_contain_text("running")
            # The first rig-00 leaves the list if it has stopped before its successor is heard.
            expect(page.locator("#rows .stop:not([data-stop=confirmed])")).to_have_text(["Stop"])
            assert robots.stopped == {*names, "unheard"}


def test_a_hung_broker_is_blamed_and_a_stop_waits_for_it(broker, page):
    with Robots(broker.url()) as robots, web_monitor(broker.url()) as (_, site):
        robots.start("rig")
        page.goto(site)
        expect(page.locator("#state")).to_have_text("running")
        broker.freeze()
        page.click("#stop")
        expect(page.locator("#state")).to_have_text("unknown")
        expect(page.locator("#trouble")).to_contain_text("No broker")
        expect(page.locator("#stop")).to_have_text("Stop waiting")
        expect(page.locator("#stop-all")).to_be_visible()
        broker.thaw()
        expect(page.locator("#stop")).to_have_text("Stop confirmed")
        expect(page.locator("#stop-all")).to_be_hidden()


def test_a_second_click_never_reaches_another_run(broker, page):
    with Listener(broker) as sender, Robots(broker.url()) as robots, web_monitor(broker.url()) as (_, site):
        for name in "abc":
            robots.start(name)
        page.goto(site)
        expect(page.locator("#tally")).to_have_text("3 live")
        expect(page.locator("#rows a")).to_have_text(["a", "b", "c"])
        places = [row(page, run).locator(".stop").bounding_box() for run in "bc"]
        row(page, "a").locator(".stop").click()
        expect(row(page, "a")).to_contain_text("Stop confirmed")
        row(page, "a").locator(".forget").click()
        sender.publish("epochq/b/status", status("offline", run="lost", time=0))
        expect(page.locator("#twins")).to_contain_text("share the name b")
        expect(row(page, "a").locator("a")).to_be_hidden()
        assert [row(page, run).locator(".stop").bounding_box() for run in "bc"] == places

        row(page, "b").locator(".stop").click()
        expect(row(page, "b")).to_contain_text("Stop confirmed")
        assert robots.stopped == {"a", "b"}
        expect(row(page, "lost").locator(".stop")).to_have_text("Stop")
        page.click("#stop-all")
        expect(row(page, "c")).to_contain_text("Stop confirmed")
        expect(row(page, "lost")).to_contain_text("Stop sent")
        expect(page.locator("#stop-all")).to_be_visible()


def test_a_second_click_is_dropped_if_another_run_has_taken_the_spot(broker, page):
    with Listener(broker) as sender, web_monitor(broker.url()) as (_, site):
        sender.publish("epochq/rig/status", status("offline", time=0), retain=True)
        page.goto(f"{site}#rig")
        expect(page.locator("#state")).to_have_text("offline")
        sender.publish("epochq/rig/status", status("offline", run="b", time=0))
        expect(page.locator("#name")).to_have_text("rig (a)")
        page.evaluate(
            "Object.defineProperty(Event.prototype, 'timeStamp', { value: 0 })"
        )  # however slow we are
        posts = []
        page.on("request", lambda request: posts.append(request.url))
        page.click("#forget")
        expect(page.locator("#name")).to_have_text("rig")
        page.click("#forget")
        page.click("#stop")
        expect(page.locator("#stop")).to_have_text("Stop sent")
        assert posts == [f"{site}forget?name=rig&run=a", f"{site}stop?name=rig&run=b"]


def test_a_stop_that_the_broker_denies_is_not_called_sent(page):
    with (
        Broker(access=["topic readwrite epochq/+/status"]) as broker,
        Robots(broker.url()) as robots,
        web_monitor(broker.url()) as (_, site),
    ):
        robots.start("rig")
        page.goto(site)
        page.click("#stop")
        expect(page.locator("#stop")).to_have_text("Stop refused")
