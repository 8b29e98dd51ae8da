"""What the tests of the page do again and again."""

import re

from playwright.sync_api import expect

from tests.tiny import learnable_rows

PHONE = {"width": 360, "height": 740}
DESKTOP = {"width": 1280, "height": 800}
HOSTILE = "<img src=x onerror=alert(1)><script>"
ROWS = "claim;label\n" + "".join(f"{HOSTILE}{row['question']};{row['label']}\n" for row in learnable_rows(60))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def field(within, name):
    return within.get_by_label(name, exact=True)


def card(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading, exact=True))


def heading(page):
    return page.get_by_role("heading", level=1)


def alert(page):
    return page.get_by_role("alert").filter(has_text=re.compile(r"\S"))


def as_file(name, text):
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}


def choose_file(page, name, text):
    field(page, "Data file").set_input_files(as_file(name, text))


def wait_for_job(page, service, status="succeeded"):
    """Wait on a job's view until it has ended, and return its JSON."""
    expect(page.locator("h1 .status")).to_have_text(re.compile("succeeded|failed"), timeout=120_000)
    job = service.job(re.search(r"job-\w+", page.url)[0])
    assert job["status"] == status, job
    return job


def download(page, control):
    with page.expect_download() as saved:
        control.click()
    return saved.value


class Pointer:
    def __init__(self, page):
        self.page = page

    def press(self, control):
        control.click()

    def type(self, control, text):
        control.fill(text)


class Keyboard(Pointer):
    """It reaches every control with Tab alone, and counts the most presses that one took."""

    most_tabs = 0

    def reach(self, control):
        control.wait_for()
        for tabs in range(60):
            if control.evaluate("node => node === document.activeElement"):
                self.most_tabs = max(self.most_tabs, tabs)
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reached {control}")

    def press(self, control):
        self.reach(control)
        self.page.keyboard.press("Enter")

    def type(self, control, text):
        self.reach(control)
        self.page.keyboard.press("Control+A")
        self.page.keyboard.type(text)
