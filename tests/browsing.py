"""A real browser, for the pages."""

import contextlib
import re
import shutil

import pytest

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
_OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def opened():
    """A page that accepts dialogs, and keeps their words in `dialogs`. No script may fail."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    playwright.expect.set_options(timeout=20_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_OFFLINE)
        page, errors = browser.new_context().new_page(), []
        page.expect, page.dialogs = playwright.expect, []
        page.on("dialog", lambda dialog: (page.dialogs.append(dialog.message), dialog.accept()))
        page.context.on("weberror", lambda error: errors.append(error.error))
        yield page
        browser.close()
    assert not errors


def shows(page, pattern, within="header"):
    """On the first screen of a desktop and of a phone, neither of which scrolls sideways."""
    from playwright.sync_api import expect

    expect(page.locator(within)).to_contain_text(re.compile(pattern, re.DOTALL))
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        expect(page.locator(within)).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def press(page, name):
    """By keyboard alone."""
    for _ in range(30):
        if page.evaluate("document.activeElement.textContent") == name:
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {name}")


def cells(page, table):
    return [row.split("\t") for row in page.locator(f"{table} tr").all_inner_texts()]
