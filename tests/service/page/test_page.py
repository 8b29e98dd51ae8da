"""The page in Chromium, against a service that wants a key."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.processes import Service
from tests.tiny import labelled_rows

HOSTILE = "<img src=x onerror=alert(1)><script>"
PATIENT = {"timeout": 90_000}
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, tiny):
    with Service(tmp_path_factory.mktemp("page"), "--model", tiny, api_keys="secret", allowed_models=tiny) as service:
        yield service.ready()


@pytest.fixture
def page(browser, guarded):
    """On a phone's screen. It must run no injected script and ask no other host for anything."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith((guarded.url, "data:")) or faults.append(request.url))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert faults == []


def sign_in(page, url, key="secret"):
    page.goto(url)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(f"{key}\n")


def press(page, control):
    """Reach a control with Tab alone, and press Enter."""
    for _ in range(60):
        if control.evaluate("own => own === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reached {control}")


def upload(page, name, text):
    page.get_by_label("Data file").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})
    press(page, page.get_by_role("button", name="Align", exact=True))


def test_from_upload_to_decision_by_keyboard(page, guarded):
    sign_in(page, guarded.url)
    upload(page, f"{HOSTILE}.csv", "claim;label\nIt is;maybe")
    expect(page.locator("#align [role=alert]")).to_contain_text(f"{HOSTILE}.csv, row 2")
    rows = "".join(f"{HOSTILE}{row['question']};{row['label']}\n" for row in labelled_rows(60))
    upload(page, "rows.csv", f"claim;label\n{rows}")
    job = page.locator("#jobs li").first
    expect(job.get_by_role("progressbar")).to_be_visible(**PATIENT)
    expect(job).to_contain_text("a fitted threshold", **PATIENT)

    press(page, job.get_by_role("button", name="Report"))
    report = page.frame_locator("iframe")
    expect(report.get_by_role("heading", level=1)).to_contain_text("a fitted threshold")
    expect(report.locator("body")).to_contain_text(HOSTILE)
    assert report.locator("html").evaluate("own => own.scrollWidth <= own.clientWidth")
    page.keyboard.press("Escape")

    press(page, job.get_by_role("button", name="Ask it"))
    page.keyboard.type("Is 3 larger than 2?\n")
    delta, cards = page.get_by_label("Model to ask").input_value(), page.locator("#answers > div")
    guarded.http.headers["Authorization"] = "Bearer secret"
    served = guarded.decide(delta, "Is 3 larger than 2?").json()["answers"][0]["probability"]
    expect(cards).to_contain_text(["Base", f"P(Yes) {served:.2f}{delta}"])

    page.get_by_label("Alias", exact=True).fill("verifier@production")
    for index in (1, 0):
        target = page.get_by_label("Points at").select_option(index=index)[0]
        press(page, page.get_by_role("button", name="Move the alias"))
        expect(page.locator("#aliases li")).to_contain_text(target)
    press(page, page.get_by_role("button", name="Roll back"))
    expect(page.locator("#aliases li")).to_contain_text("Rolled back")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_job_can_be_cancelled(page, guarded):
    sign_in(page, guarded.url)
    page.get_by_role("button", name="Align", exact=True).click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#jobs li").first).to_contain_text("cancelled")


def test_a_wrong_key_is_told(page, guarded):
    sign_in(page, guarded.url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("The service does not know that key.")


def test_the_api_docs_need_no_other_host(page, guarded):
    page.goto(f"{guarded.url}/docs")
    expect(page.get_by_text("/v1/decisions")).to_be_visible(**PATIENT)
