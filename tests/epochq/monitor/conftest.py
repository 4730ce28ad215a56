import pytest
from playwright.sync_api import expect, sync_playwright

from tests.parts import require
from tests.watching import PATIENCE_S

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"))


@pytest.fixture
def page(browser):
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in requests)
