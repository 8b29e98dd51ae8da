"""The page in Chromium, as a user meets it."""

import json
import os
import re
import zipfile

import pytest
from playwright.sync_api import expect

import nasa
from nasa.delta.file import read_delta
from nasa.reports.formatting import MEANINGS
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import choice_rows, learnable_rows, write_rows

HOSTILE = "<img src=x onerror=alert(1)><script>"
ROWS = "claim;label\n" + "".join(f"{HOSTILE}{row['question']};{row['label']}\n" for row in learnable_rows(60))
LONG_WAIT = {"timeout": 120_000}
SMALL_CONTROLS = """
[...document.querySelectorAll("a, button, input, select, summary, textarea")]
  .map((node) => node.closest(".choice") ?? node)
  .filter((node) => node.checkVisibility() && node.getBoundingClientRect().height < 44)
  .map((node) => node.outerHTML)
"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(page, control):
    """Reach a control with Tab alone, and press Enter."""
    control.wait_for()
    for _ in range(150):
        if control.evaluate("node => node === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reached {control}")


def choose_file(page, name, text):
    page.get_by_label("Data file").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})


def download(page, control):
    with page.expect_download() as saved:
        control.click()
    return saved.value.path()


def rename(page, row, name):
    button(row, "Rename").click()
    page.get_by_label("New name").fill(name)
    page.keyboard.press("Enter")
    expect(row.get_by_role("heading")).to_contain_text(name)


def row_of(page, section, id_):
    return page.locator(f"#{section} li[data-id='{id_}']")


def jobs_named(service, name):
    return [job for job in service.http.get("/v1/jobs").json()["data"] if job["name"] == name]


def newest_job(page, service, heading):
    """Wait until the newest job has `heading` and has succeeded, and return its row and its JSON."""
    row = page.locator("#jobs li").first
    expect(row.get_by_role("heading")).to_contain_text(heading)
    expect(row.locator(".status")).to_have_text(re.compile("succeeded|failed"), **LONG_WAIT)
    job = service.job(row.get_attribute("data-id"))
    assert job["status"] == "succeeded", job
    return row_of(page, "jobs", job["id"]), job


@pytest.mark.parametrize(("deployment", "key"), [("embedded", None), ("clustered", "secret")])
def test_from_upload_to_download_promotion_and_rollback(request, visit, deployment, key):
    service = request.getfixturevalue(deployment)
    page = visit(service, key)
    row, job = align(page, service)
    read_and_close_report(page, row)
    ask_by_keyboard(page, service, row, job)
    name_and_download(page, service, row, job)
    export(page, service, job["delta"])
    promote_and_roll_back(page, service, job["delta"])
    for summary in page.locator("summary").all():
        summary.click()
    expect(page.locator("#jobs")).to_contain_text(f"{MEANINGS['bias']} {MEANINGS['auroc']}")
    assert page.evaluate(SMALL_CONTROLS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def align(page, service):
    choose_file(page, f"{HOSTILE}.csv", ROWS)
    page.get_by_label("Name of the job").fill("First try")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label(re.compile("^\\s*Method")).select_option("calibrate")
    page.get_by_label("Items unlike the training rows").select_option("base")
    page.get_by_label("cannot be told from chance").select_option("keep")
    selected = page.get_by_label("Model to ask").input_value()
    button(page, "Align").dblclick()
    page.get_by_label("Question", exact=True).fill("Is it")
    expect(page.locator("#jobs").get_by_role("progressbar")).to_be_visible(**LONG_WAIT)
    row, job = newest_job(page, service, "First try")
    assert len(jobs_named(service, "First try")) == 1
    expect(page.get_by_label("Model to ask")).to_contain_text("First try")
    assert page.get_by_label("Model to ask").input_value() == selected != job["delta"]
    page.get_by_label("Question", exact=True).clear()
    return row, job


def name_and_download(page, service, row, job):
    delta_row = row_of(page, "deltas", job["delta"])
    for shown in (row, delta_row):
        for text in ("First try", f"{HOSTILE}.csv", "calibrate", job["summary"], re.compile(r"\d:\d\d")):
            expect(shown).to_contain_text(text)
    rename(page, row, f"Job {HOSTILE}")
    rename(page, delta_row, f"Delta {HOSTILE}")
    assert service.job(job["id"])["name"] == f"Job {HOSTILE}"

    stored = service.http.get(f"/v1/deltas/{job['delta']}/content").content
    for control in (button(row, "Download delta"), button(delta_row, "Download")):
        saved = download(page, control)
        assert (saved.read_bytes(), read_delta(saved).id) == (stored, job["delta"])


def export(page, service, delta):
    button(row_of(page, "deltas", delta), "Export").click()
    page.get_by_label("A merged checkpoint").check()
    button(page, "Start the export").click()
    row, job = newest_job(page, service, "Export as merged")
    saved = download(page, button(row, "Download export"))
    assert saved.read_bytes() == service.http.get(f"/v1/jobs/{job['id']}/content").content
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("nasa.json"))["delta"] == delta
        assert "model.safetensors" in archive.namelist()


def promote_and_roll_back(page, service, delta):
    name, base = "verifier@production", page.get_by_label("Base model").input_value()
    alias = row_of(page, "aliases", name)
    page.get_by_label("Points at").select_option(base)
    page.get_by_label("Alias", exact=True).fill(name)
    button(page, "Move the alias").click()
    expect(alias).to_contain_text(f"→ {base}")
    expect(button(alias, "Roll back")).to_have_count(0)

    button(row_of(page, "deltas", delta), "Promote").click()
    page.keyboard.press("Enter")
    expect(alias).to_contain_text(f"→ Delta {HOSTILE}")
    assert service.decide(name, "Is it?").json()["delta"] == delta

    button(alias, "Roll back").click()
    expect(alias).to_contain_text("Rolled back")
    assert service.decide(name, "Is it?").json()["delta"] is None
    expect(button(alias, "Roll back")).to_have_count(0)
    button(alias, "History").click()
    expect(alias.get_by_role("listitem")).to_contain_text([base, f"Delta {HOSTILE}", base])


def ask_by_keyboard(page, service, row, job):
    press(page, button(row, "Ask it"))
    page.keyboard.type(f"{HOSTILE}Is 4 larger\n")
    cards = page.locator("#answers > div")
    base, aligned = (service.decide(name, f"{HOSTILE}Is 4 larger").json() for name in (job["model"], job["delta"]))
    expect(cards).to_contain_text(["Base", f"P(Yes) {aligned['answers'][0]['probability']:.2f}"])
    expect(cards.first).to_contain_text(f"Confidence {base['answers'][0]['confidence']:.0%}")
    expect(cards.first.locator(".warning")).to_contain_text("of its probability on the two label words")
    page.keyboard.type(f"{' zq' * 60}\n")
    expect(cards.last).to_contain_text("Aligned, answered by the base")


def read_and_close_report(page, row):
    press(page, button(row, "Report"))
    report = page.frame_locator("iframe")
    expect(report.get_by_role("heading", level=1)).to_contain_text(re.compile("threshold|chance"))
    for text in (HOSTILE, *MEANINGS.values()):
        expect(report.locator("body")).to_contain_text(text)
    assert report.locator("html").evaluate("node => node.scrollWidth <= node.clientWidth")
    assert MEANINGS["ece"] in download(page, button(page.get_by_role("dialog"), "Download")).read_text()

    behind = page.evaluate("scrollY")
    assert behind > 0
    page.mouse.move(20, 40)
    page.mouse.wheel(0, -500)
    report.get_by_role("heading", level=1).click()
    assert page.evaluate("scrollY") == behind
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_request_runs_once_even_after_a_lost_reply_and_again_once_its_job_is_cancelled(visit, embedded):
    page = visit(embedded)
    page.route("**/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_label("Name of the job").fill("Once")
    for outcome in ("The service does not answer.", "The job is in the list below.", "This job is already under way."):
        button(page, "Align").click()
        expect(page.locator("#align")).to_contain_text(outcome)
    for count in (1, 2):
        button(page.locator("#jobs"), "Cancel").click()
        expect(page.locator("#jobs li", has_text="Once").locator(".status")).to_have_text(["cancelled"] * count)
        if count == 1:
            button(page, "Align").click()
    assert [job["options"]["method"] for job in jobs_named(embedded, "Once")] == ["auto", "auto"]


def test_a_read_out_whose_base_is_not_loaded_offers_only_what_can_work(visit, embedded, tiny, tmp_path):
    out = tmp_path / "imported.safetensors"
    report = nasa.Model(SyntheticBackend()).align(synthetic_rows(60), out=out, method="readout")
    embedded.http.post("/v1/deltas", files={"file": (out.name, out.read_bytes())}).raise_for_status()
    row = row_of(visit(embedded), "deltas", report.delta)
    expect(row).to_contain_text(re.compile("imported.*not being served"))
    expect(row.get_by_role("button")).to_have_text(["Download", "Export", "Rename", "Delete"])

    for target in (report.delta, str(tiny)):
        embedded.http.put("/v1/aliases/stranded", json={"target": target}).raise_for_status()
    assert embedded.http.post("/v1/aliases/stranded/rollback").status_code == 409
    row.page.reload()
    alias = row_of(row.page, "aliases", "stranded")
    expect(alias).to_contain_text(re.compile("cannot go back|no earlier target"))
    expect(alias.get_by_role("button")).to_have_text(["History"])


def test_a_file_that_was_edited_after_it_was_chosen_is_asked_for_again(visit, embedded, tmp_path):
    page, path = visit(embedded), tmp_path / "rows.csv"
    path.write_text(ROWS)
    page.get_by_label("Data file").set_input_files(path)
    page.get_by_label("Data file").evaluate("node => node.files[0].size")
    path.write_text("claim;label\nIt is;maybe")
    os.utime(path, (0, path.stat().st_mtime + 60))
    button(page, "Align").click()
    expect(page.get_by_role("alert")).to_contain_text("rows.csv has been changed or moved since you chose it")
    with page.expect_file_chooser() as chooser:
        button(page, "Choose the file again").click()
    chooser.value.set_files(path)
    button(page, "Align").click()
    expect(page.get_by_role("alert")).to_contain_text("rows.csv, row 2")


def test_an_error_offers_the_control_that_mends_it(visit, embedded):
    page = visit(embedded)
    choose_file(page, f"{HOSTILE}.csv", "a,b,label\n1,2,yes\n")
    button(page, "Align").click()
    expect(page.get_by_role("alert")).to_contain_text(f"{HOSTILE}.csv")
    expect(page.get_by_role("alert")).not_to_contain_text("--")
    button(page, "Name the columns").click()
    expect(page.get_by_label("Columns")).to_be_focused()
    page.get_by_label("Encoding").fill("no-such-codec")
    button(page, "Align").click()
    expect(page.get_by_role("alert")).to_contain_text("no-such-codec")
    expect(page.get_by_role("alert")).not_to_contain_text("--")
    button(page, "Set the encoding").click()
    expect(page.get_by_label("Encoding")).to_be_focused()


def test_a_job_that_failed_on_a_long_context_can_run_again_with_it_cut(visit, embedded, tiny):
    """The failure is put into the list's reply, with the library's own message, which saves starting a process."""
    with pytest.raises(nasa.PromptError) as refusal:
        nasa.load(tiny).decide([{"context": "zq " * 5000, "question": "Is it?"}])

    def fail_cancelled_jobs(route):
        listed = route.fetch().json()
        failure = {"status": "failed", "error": {"type": "prompt_error", "message": str(refusal.value)}}
        listed["data"] = [job | failure if job["status"] == "cancelled" else job for job in listed["data"]]
        route.fulfill(json=listed)

    page = visit(embedded)
    page.route("**/v1/jobs?*", fail_cancelled_jobs)
    choose_file(page, "long.csv", ROWS)
    page.get_by_label("Name of the job").fill("Long")
    button(page, "Only score it").click()
    rows = page.locator("#jobs li", has_text="long.csv")
    button(rows, "Cancel").click()
    button(rows, "Cut long contexts and run again").click()
    button(rows, "Cancel").click()
    expect(rows.locator(".status")).to_have_text(["failed", "failed"])
    expect(button(rows.first, "Cut long contexts and run again")).to_have_count(0)
    page.unroute_all(behavior="wait")
    again, failed = jobs_named(embedded, "Long")
    assert (again["dataset"], again["options"]) == (failed["dataset"], failed["options"] | {"truncate": True})


@pytest.mark.parametrize(
    ("key", "sections", "missing"),
    [
        ("asker", ["Ask a model"], "the jobs scope"),
        ("runner", ["Align a model", "Jobs", "Deltas"], "the decide scope"),
    ],
)
def test_a_key_sees_only_what_it_may_do_and_is_told_why(visit, clustered, key, sections, missing):
    page = visit(clustered, key)
    expect(page.locator("#models li").first).to_be_visible()
    expect(page.get_by_role("heading", level=2)).to_have_text(
        [*sections, "Traffic and drift", "Aliases", "Models being served"]
    )
    expect(page.locator("#scopes")).to_contain_text(missing)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("button", name=re.compile("Move the alias|Promote|Roll back"))).to_have_count(0)
    if key == "asker":
        page.get_by_label("Question", exact=True).fill("Is it?")
        button(page, "Ask").click()
        expect(page.locator("#answers")).to_contain_text("Confidence")


def test_a_wrong_key_is_told(visit, clustered):
    expect(visit(clustered, "wrong").get_by_role("alert")).to_have_text("The service does not know that key.")


def test_the_api_docs_need_no_other_host_and_their_example_can_be_sent(visit, embedded):
    page = visit(embedded, path="/docs")
    page.get_by_role("button", name="POST /v1/decisions Decide").click()
    example = json.loads(page.locator(".body-param__example").text_content())
    assert re.fullmatch(r"[\w./@-]+", example["model"])
    embedded.http.delete(f"/v1/aliases/{example['model']}")
    button(page, "Try it out").click()
    with page.expect_response(f"{embedded.url}/v1/decisions") as sent:
        button(page, "Execute").click()
    assert sent.value.json()["error"]["param"] == "model"


def test_a_preview_lets_the_columns_and_labels_be_corrected_before_the_upload(visit, embedded):
    page = visit(embedded)
    choose_file(page, "odd.csv", f'Ask,Gold\n{HOSTILE}Is it?,"safe, mostly"\nWas it?,unsafe\nWill it?,unsure\n')
    preview = page.get_by_role("region", name="Preview")
    preview.get_by_label("Question column").select_option("Ask")
    expect(preview.get_by_role("listitem").first).to_contain_text(f"{HOSTILE}Is it?")
    preview.get_by_label("Label column").select_option("Gold")
    for value, meaning in (("safe, mostly", "yes"), ("unsafe", "yes"), ("unsure", "skip"), ("safe, mostly", "no")):
        preview.get_by_label(f"“{value}” means").select_option(meaning)
    expect(preview.locator("li b")).to_have_text(["No", "Yes"])
    expect(preview.locator(".error")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    button(page, "Only score it").click()
    button(page.locator("#jobs li", has_text="odd.csv"), "Cancel").click()
    stored = embedded.http.get("/v1/datasets").json()["data"][0]
    assert (stored["rows"], stored["labels"]) == (2, "unsafe=yes,unsure=skip,safe, mostly=no")


def test_a_job_takes_a_template_and_its_delta_is_asked_with_the_layouts_fields(visit, embedded, tmp_path):
    page, template = visit(embedded), tmp_path / "template.json"
    template.write_text(json.dumps({"layout": "{source}\n{reply}"}), encoding="utf-8-sig")
    rows = (f"Fact {number};{row['question']};{row['label']}" for number, row in enumerate(learnable_rows(60)))
    choose_file(page, "replies.csv", "\n".join(["source;reply;label", *rows]))
    expect(page.get_by_label("Prompt template")).to_contain_text("true-false")
    page.get_by_label("Prompt template").select_option(label="my own, from a JSON file")
    page.get_by_label("Template file").set_input_files(template)
    expect(page.locator("#preview li").first).to_contain_text("source: Fact 0")
    page.get_by_label("Name of the job").fill("Own prompt")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label(re.compile("^\\s*Method")).select_option("calibrate")
    page.get_by_label("A context that is too long").select_option("any")
    page.get_by_label("cannot be told from chance").select_option("keep")
    button(page, "Align").click()
    row, job = newest_job(page, embedded, "Own prompt")

    button(row, "Ask it").click()
    fields = {"source": " ".join(f"Fact 😀 {number} is here." for number in range(80)), "reply": "Is it?"}
    for name, text in fields.items():
        page.locator("#ask").get_by_label(name.capitalize()).fill(text)
    button(page, "Ask").click()
    part = embedded.decide(job["delta"], "Is it?", input=fields).json()["answers"][0]["part"]
    expect(page.locator("#answers summary")).to_have_text(f"Part {part['index'] + 1} of {part['count']} settled it")
    expect(page.locator("#answers blockquote")).to_have_text(fields["source"][part["start"] : part["end"]])


def test_choices_go_from_a_file_to_an_answer(visit, embedded):
    page, rows = visit(embedded), choice_rows(60)
    table = "".join(f"{row['context']},Is,{row['label']}\n" for row in rows)
    choose_file(page, "tickets.csv", f"context,question,label\n{table}")
    page.get_by_label("Type of question").select_option("choice")
    page.get_by_label("Options, if the file has none").fill("few,larger,words")
    page.keyboard.press("Tab")
    expect(page.locator("#preview li").first).to_contain_text("few | larger | words")
    button(page, "Align").click()
    _, job = newest_job(page, embedded, "tickets.csv")
    button(row_of(page, "deltas", job["delta"]), "Ask it").click()
    expect(page.get_by_label("One on each line")).to_have_value("few\nlarger\nwords")
    page.get_by_role("textbox", name="Question", exact=True).fill("Is")
    page.get_by_text("Context, or an answer to verify").click()
    page.get_by_role("textbox", name="Context", exact=True).fill(rows[1]["context"])
    button(page, "Ask").click()
    expect(page.locator("#answers b").nth(1)).to_have_text("larger")
    expect(page.locator("#answers progress")).to_have_count(6)
    page.get_by_label("Kind of answer").select_option("score")
    button(page, "Ask").click()
    expect(page.locator("#answers > div").first).to_contain_text("from 0 to 2")


def test_a_changed_share_of_yes_can_be_accepted(visit, embedded, tiny, tmp_path):
    dataset = embedded.upload(write_rows(tmp_path / "rows.jsonl", learnable_rows(80)))
    delta = embedded.finished(embedded.submit("align", tiny, dataset, method="readout"))["delta"]
    embedded.http.put("/v1/aliases/shifted", json={"target": delta}).raise_for_status()
    for label in (True, True, True, True, False, False, False):
        embedded.decide("shifted", *(row["question"] for row in learnable_rows(80) if row["label"] == label))
    row = row_of(visit(embedded), "drift", "shifted")
    expect(row).to_contain_text("got yes")
    button(row, "Accept these shares").click()
    expect(row).not_to_contain_text("got yes")
    assert not embedded.http.get("/v1/drift?model=shifted").json()["data"][0]["drifted"]


def test_from_drift_through_review_and_refit_to_promotion(visit, embedded, tiny, tmp_path):
    dataset = embedded.upload(write_rows(tmp_path / "rows.jsonl", learnable_rows(60)))
    old = embedded.finished(embedded.submit("align", tiny, dataset, method="readout"))["delta"]
    embedded.http.put("/v1/aliases/reviewed", json={"target": old}).raise_for_status()
    embedded.decide("reviewed", *(f"{HOSTILE} {row['question']}" for row in learnable_rows(48)))
    page = visit(embedded)
    row, review = row_of(page, "drift", "reviewed"), page.locator("#review")
    expect(row).to_contain_text("unlike the training rows")
    expect(row.get_by_role("img")).to_have_count(4)
    press(page, button(row, "Review"))

    def type_key(key, count):
        expect(review).to_have_attribute("aria-busy", "false")
        page.keyboard.press(key)
        expect(review.get_by_role("status")).to_contain_text(f"{count} labelled")

    first = review.locator("blockquote").text_content()
    type_key("y", 1), type_key("u", 0)
    expect(review.locator("blockquote")).to_have_text(first)
    for count in range(1, 49):
        expect(review).to_have_attribute("aria-busy", "false")
        type_key("n" if "few" in review.locator("blockquote").text_content() else "y", count)
    expect(review).to_contain_text("Nothing is left")
    page.keyboard.press("Escape")
    expect(row).to_contain_text("48 labelled")
    button(row, "Refit").click()
    job_row, job = newest_job(page, embedded, "Refit")
    assert embedded.http.get("/v1/aliases/reviewed").json()["target"] == old
    button(job_row, "Promote").click()
    page.keyboard.press("Enter")
    expect(row_of(page, "aliases", "reviewed")).to_contain_text("Version 2")
    assert embedded.decide("reviewed", "Is it?").json()["delta"] == job["delta"]


def test_a_refused_alignment_keeps_its_report_and_an_abstention_says_why(visit, embedded):
    page = visit(embedded)
    both_ways = (f"{row['question']},{label}" for row in learnable_rows(30) for label in ("yes", "no"))
    choose_file(page, "noise.csv", "\n".join(["question,label", *both_ways]))
    page.get_by_label("Name of the job").fill("Noise")
    button(page, "Align").click()
    row = page.locator("#jobs li").filter(has_text="Noise")
    expect(row.locator(".status")).to_have_text("failed", **LONG_WAIT)
    button(row, "Report").click()
    expect(page.frame_locator("iframe").get_by_role("heading", level=1)).to_contain_text("cannot be told from chance")
    page.keyboard.press("Escape")

    rows = (f"{row['question']},{row['label']}" for row in learnable_rows(60))
    choose_file(page, "signal.csv", "\n".join(["question,label", *rows]))
    page.get_by_label("Name of the job").fill("Signal")
    button(page, "Align").click()
    press(page, button(newest_job(page, embedded, "Signal")[0], "Ask it"))
    page.keyboard.type(f"{'zq ' * 60}\n")
    expect(page.locator("#answers > div").last).to_contain_text("no answer: the item is unlike its training rows")
