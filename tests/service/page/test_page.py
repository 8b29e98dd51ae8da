"""The page in Chromium, against a service that wants a key."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.processes import Service
from tests.tiny import learnable_rows

HOSTILE = "<img src=x onerror=alert(1)><script>"
LONG_WAIT = {"timeout": 90_000}
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=OFFLINE_FLAGS, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture(scope="module")
def keyed_service(tmp_path_factory, tiny):
    with Service(tmp_path_factory.mktemp("page"), "--model", tiny, api_keys="secret", allowed_models=tiny) as service:
        yield service.ready()


@pytest.fixture
def page(browser, keyed_service):
    """Yield a phone-sized page. The test fails if it runs an injected script or calls another host."""
    page, errors = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", errors.append)
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog.dismiss()))
    page.on(
        "request", lambda request: request.url.startswith((keyed_service.url, "data:")) or errors.append(request.url)
    )
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


def sign_in(page, url, key="secret"):
    page.goto(url)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(f"{key}\n")


def press(page, control):
    """Reach a control with Tab alone, and press Enter."""
    for _ in range(60):
        if control.evaluate("node => node === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reached {control}")


def upload(page, name, text):
    page.get_by_label("Data file").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})
    press(page, page.get_by_role("button", name="Align", exact=True))


def test_from_upload_to_decision_by_keyboard(page, keyed_service):
    sign_in(page, keyed_service.url)
    upload(page, f"{HOSTILE}.csv", "claim;label\nIt is;maybe")
    expect(page.locator("#align [role=alert]")).to_contain_text(f"{HOSTILE}.csv, row 2")
    rows = "".join(f"{HOSTILE}{row['question']};{row['label']}\n" for row in learnable_rows(60))
    upload(page, "rows.csv", f"claim;label\n{rows}")
    job = page.locator("#jobs li").first
    expect(job.get_by_role("progressbar")).to_be_visible(**LONG_WAIT)
    expect(job).to_contain_text("The read-out beat a fitted threshold", **LONG_WAIT)

    press(page, job.get_by_role("button", name="Report"))
    report = page.frame_locator("iframe")
    expect(report.get_by_role("heading", level=1)).to_contain_text("a fitted threshold")
    expect(report.locator("body")).to_contain_text(HOSTILE)
    assert report.locator("html").evaluate("node => node.scrollWidth <= node.clientWidth")
    page.keyboard.press("Escape")

    press(page, job.get_by_role("button", name="Ask it"))
    page.keyboard.type(f"{HOSTILE}Is 4 larger\n")
    delta, cards = page.get_by_label("Model to ask").input_value(), page.locator("#answers > div")
    keyed_service.http.headers["Authorization"] = "Bearer secret"
    served = keyed_service.decide(delta, f"{HOSTILE}Is 4 larger").json()["answers"][0]["probability"]
    expect(cards).to_contain_text(["Base", f"P(Yes) {served:.2f}{delta}"])
    page.keyboard.type(f"{' zq' * 60}\n")
    expect(cards.last).to_contain_text("Aligned, answered by the base")

    page.get_by_label("Alias", exact=True).fill("verifier@production")
    for index in (1, 0):
        target = page.get_by_label("Points at").select_option(index=index)[0]
        press(page, page.get_by_role("button", name="Move the alias"))
        expect(page.locator("#aliases li")).to_contain_text(target)
    press(page, page.get_by_role("button", name="Roll back"))
    expect(page.locator("#aliases li")).to_contain_text("Rolled back")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_upload_form_sends_its_encoding(page, keyed_service):
    sign_in(page, keyed_service.url)
    page.get_by_text("Options").click()
    page.get_by_label("Encoding").fill("no-such-codec")
    upload(page, "rows.csv", "claim;label\nIt is;yes")
    expect(page.locator("#align [role=alert]")).to_contain_text("no-such-codec")


def test_a_job_can_be_cancelled(page, keyed_service):
    sign_in(page, keyed_service.url)
    page.get_by_role("button", name="Align", exact=True).click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#jobs li").first).to_contain_text("cancelled")


def test_a_wrong_key_is_told(page, keyed_service):
    sign_in(page, keyed_service.url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("The service does not know that key.")


def test_the_api_docs_need_no_other_host(page, keyed_service):
    page.goto(f"{keyed_service.url}/docs")
    expect(page.get_by_text("/v1/decisions")).to_be_visible(**LONG_WAIT)
