"""The page in Chromium, as a user meets it."""

import json
import os
import re
import shlex
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

import nasa
from nasa.client import Client
from nasa.delta.file import read_delta
from nasa.reports.formatting import MEANINGS
from tests.cluster import Cluster
from tests.processes import Service
from tests.servers import Redis
from tests.service.page.steps import (
    DESKTOP,
    HOSTILE,
    PHONE,
    ROWS,
    Keyboard,
    Pointer,
    alert,
    as_file,
    button,
    card,
    choose_file,
    download,
    field,
    heading,
    link,
    wait_for_job,
)
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import choice_rows, learnable_rows

AXE = Path(__file__).parents[3] / ".node/node_modules/axe-core/axe.min.js"
ALIAS = "verifier@production"
SMALL_CONTROLS = """
[...document.querySelectorAll("nav a, a.button, button, input, select, summary:not(.long *), textarea")]
  .map((node) => node.closest(".check") ?? node)
  .filter((node) => node.checkVisibility() && node.getBoundingClientRect().height < 44)
  .map((node) => node.outerHTML)
"""


def check_view(page):
    """The view fits its screen, and axe-core finds nothing serious in it, in light and in dark."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.viewport_size != PHONE or page.evaluate(SMALL_CONTROLS) == []
    if not AXE.exists():
        assert not os.environ.get("CI"), "scripts/browser installs axe-core."
        return
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found = page.evaluate("axe.run({exclude: ['iframe']}, {resultTypes: ['violations']})")["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["html"]) for one in serious] == []


@pytest.fixture(params=["phone", "desktop"])
def journey(request, visit, tmp_path, tiny):
    """Yield an empty service and its user: on a phone with a key and a cluster, or on a desktop by keyboard."""
    if request.param == "desktop":
        with Service(tmp_path, "--model", tiny, decision_log=1) as service:
            (page := visit(service.ready())).set_viewport_size(DESKTOP)
            yield service, (user := Keyboard(page))
            assert user.most_tabs <= 25
        return
    request.getfixturevalue("s3")
    stores = {"database_url": request.getfixturevalue("postgres").new_database(), "storage_url": "s3://bucket/journey"}
    with Redis() as redis, Cluster(tmp_path, broker_url=redis.url, lease_seconds=60, **stores) as cluster:
        cluster.worker()
        service = cluster.gateway("--model", tiny, api_keys="secret:admin:dana", decision_log=1).ready()
        service.http.headers["Authorization"] = "Bearer secret"
        yield service, Pointer(visit(service, "secret"))


def test_from_an_empty_service_to_a_promoted_reviewed_and_refitted_verifier(journey):
    service, user = journey
    page = user.page
    for name, words in (("Jobs", "No jobs yet"), ("Review", "Nothing to review"), ("Verifiers", "Make your first")):
        user.press(link(page.get_by_role("navigation"), name))
        expect(page.get_by_role("heading", name=words)).to_be_visible()
        check_view(page)
    expect(page.locator("main .button")).to_have_count(1)

    first = make(service, user)
    try_and_promote(service, user, first["delta"])
    service.decide(ALIAS, *(f"Context the {row['question']}" for row in learnable_rows(48)))
    review(user)
    user.press(button(page, "Refit"))
    user.press(button(page, "Start the refit"))
    refit = wait_for_job(page, service)
    expect(page.get_by_text("It was compared with")).to_contain_text(f"First {HOSTILE}")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text(f"is compared with {first['delta']}")
    assert service.decide(ALIAS, "Is it?").json()["delta"] == first["delta"]
    user.press(link(page, "Open the verifier"))
    expect(page.locator(".verdict")).to_contain_text("the one before")
    page.go_back()
    expect(page.get_by_text("It was compared with")).to_be_visible()

    user.press(button(page, "Promote"))
    expect(field(page, "Alias")).to_have_value(ALIAS)
    user.press(button(page, "Point the alias here"))
    expect(page.get_by_role("status")).to_contain_text(f"{ALIAS} now points at")
    assert service.decide(ALIAS, "Is it?").json()["delta"] == refit["delta"]
    for name, row in (("Jobs", "refitted"), ("Review", ALIAS), ("Verifiers", ALIAS)):
        user.press(link(page.get_by_role("navigation", name="Views"), name))
        expect(heading(page)).to_have_text(name)
        expect(page.get_by_role("table").first).to_contain_text(row)
        check_view(page)

    user.press(link(page, ALIAS))
    expect(card(page, "Traffic").locator("figure").first.locator(".move text")).to_have_text(["v2", "v1"])
    check_view(page)
    user.press(button(page, "Roll back"))
    user.press(button(page, "Roll it back"))
    expect(card(page, "Aliases")).to_contain_text("Rolled back")
    assert service.decide(ALIAS, "Is it?").json()["delta"] == first["delta"]


def make(service, user):
    page = user.page
    user.press(link(page, "Choose a file of rows"))
    with page.expect_file_chooser() as chooser:
        user.press(field(page, "Data file"))
    chooser.value.set_files(as_file(f"{HOSTILE}.csv", ROWS))
    expect(page.get_by_role("region", name="Preview")).to_contain_text(f"{HOSTILE}Is 0 larger")
    check_view(page)
    user.type(field(page, "Name"), f"First {HOSTILE}")
    user.press(button(page, "Make the verifier"))
    job = wait_for_job(page, service)
    report = page.frame_locator("iframe")
    for text in (HOSTILE, *MEANINGS.values()):
        expect(report.locator("body")).to_contain_text(text)
    assert report.locator("html").evaluate("node => node.scrollWidth <= node.clientWidth")
    check_view(page)

    user.press(link(page, "Rows"))
    expect(page.get_by_role("table")).to_contain_text(HOSTILE)
    check_view(page)
    user.press(link(page, "Open the verifier"))
    return job


def try_and_promote(service, user, delta):
    page, question = user.page, f"{HOSTILE}Is 4 'larger'"
    expect(card(page, "Verdict")).to_contain_text(re.compile(r"threshold.*This verifier\d+%"))
    expect(card(page, "Heads").get_by_role("img")).to_be_visible()
    user.type(field(page, "Question"), question)
    user.press(button(page, "Ask"))
    words = shlex.split(page.locator("pre").text_content().replace("\\\n", ""))
    sent = json.loads(words[-1])
    assert (words[2], sent["model"], sent["questions"][0]["instructions"]) == (
        f"{service.url}/v1/decisions",
        delta,
        question,
    )
    (answer,) = service.http.post("/v1/decisions", json=sent).json()["answers"]
    expect(page.locator(".answer")).to_contain_text([f"P(Yes) {answer['probability']:.2f}", "The base"])
    assert {one["model"] for one in service.http.get("/v1/drift").json()["data"]} == {delta}
    check_view(page)

    user.press(button(page, "Promote"))
    user.type(field(page, "Alias"), ALIAS)
    check_view(page)
    user.press(button(page, "Point the alias here"))
    expect(card(page, "Aliases")).to_contain_text("Version 1")
    expect(field(page, "Question")).to_have_value(question)


def review(user):
    page = user.page
    user.press(link(page.get_by_role("navigation"), "Review"))
    user.press(link(page.get_by_role("table", name="Names with traffic"), ALIAS))
    for count in range(1, 49):
        expect(page.locator(".review")).to_have_attribute("aria-busy", "false")
        is_no = "few" in page.locator("blockquote").text_content()
        if isinstance(user, Keyboard):
            page.keyboard.press("n" if is_no else "y")
        else:
            button(page, "N No" if is_no else "Y Yes").click()
        expect(page.locator(".review").get_by_role("status")).to_contain_text(f"{count} labelled here")
        if count == 3:
            expect(page.locator(".review")).to_contain_text("A refit needs 20, so review 17 more")
            expect(button(page, "Refit")).to_have_count(0)
            check_view(page)
    expect(page.locator(".review")).to_contain_text("Nothing is left")


def test_links_reload_and_back_keep_the_view(visit, embedded, made):
    job = made["judge"]
    page = visit(embedded, path=f"/#/jobs/{job['id']}/rows?show=unsure&search=few")
    expect(page.get_by_text(re.compile(r"^1 to (2\d|30) of"))).to_be_visible()
    link(page, "Open the verifier").click()
    expect(heading(page)).to_have_text("rows.jsonl")
    page.reload()
    expect(page).to_have_title("rows.jsonl · nasa-align")
    page.go_back()
    expect(field(page, "Search the rows")).to_have_value("few")
    expect(page.locator("[aria-current=true]")).to_have_text("Least sure")
    for path, words in (("jobs/none", "no such job"), ("verifiers/none", "no such verifier"), ("%zz", "no such page")):
        page.goto(f"{embedded.url}/#/{path}")
        expect(heading(page)).to_contain_text(words)
    page.goto(f"{embedded.url}/#/review/nobody")
    expect(page.locator(".review")).to_contain_text("There is no such verifier")


def test_figures_are_rounded_as_their_reports_round_them(visit, embedded):
    values = [0.975, 0.125, 0.625, 0.375, -0.125, 0.005, -0.001, 2 / 3]
    script = """async (values) => {
        const { decimal, percent } = await import('./static/labels.js');
        return values.map((value) => [decimal(value, 2, 'exceptZero'), percent(Math.abs(value))]);
    }"""
    expected = [[f"{value:+z.2f}".replace("+0.00", "0.00"), f"{abs(value):.0%}"] for value in values]
    assert visit(embedded).evaluate(script, values) == expected


def test_a_verifier_answers_a_file_and_is_compared_down_to_the_items(visit, embedded, made, tiny):
    delta = made["judge"]["delta"]
    rows = [row | {"label": row["label"] != (number == 70)} for number, row in enumerate(learnable_rows(120))][60:]
    ours, bases = ([one.decision for one in answers_of(embedded, name, rows)] for name in (delta, tiny))
    embedded.http.put("/v1/aliases/a-twin", json={"target": delta}).raise_for_status()
    page = visit(embedded, path=f"/#/verifiers/{delta}")
    link(page, "Compare").click()
    expect(field(page, "Compare it with")).to_contain_text("a-twin")
    expect(field(page, "Compare it with")).not_to_have_value("a-twin")
    embedded.http.delete("/v1/aliases/a-twin").raise_for_status()
    choose_file(page, "new.csv", "question,label\n" + "".join(f"{r['question']},{r['label']}\n" for r in rows))
    field(page, "Compare it with").select_option(str(tiny))
    check_view(page)
    button(page, "Compare them").click()
    job = wait_for_job(page, embedded)

    different = [row["question"] for row, a, b in zip(rows, ours, bases, strict=True) if a != b]
    expect(page.get_by_text(f"They differ on {len(different)} of 60 items")).to_be_visible(timeout=120_000)
    expect(page.locator("tbody .text")).to_have_text(different[:50])
    check_view(page)
    field(page, "Compare with").select_option("")
    page.get_by_role("link", name="Errors").click()
    wrong = [row["question"] for row, a in zip(rows, ours, strict=True) if a == ("no" if row["label"] else "yes")]
    assert "Is 70 larger" in wrong
    expect(page.locator("tbody .text")).to_have_text(wrong)
    page.get_by_role("link", name="All").click()
    link(page, "Next").click()
    expect(page.get_by_text("51 to 60 of 60")).to_be_visible()
    field(page, "Search the rows").fill("is 11")
    expect(page.locator("tbody tr")).to_have_count(10)

    saved = download(page, button(page, "Download the answers"))
    assert saved.suggested_filename == "Answer-new-csv.csv"
    assert saved.path().read_bytes() == b"\xef\xbb\xbf" + embedded.http.get(f"/v1/jobs/{job['id']}/content").content

    page.goto(f"{embedded.url}/#/jobs/{job['id']}/rows?against=job-gone&show=different")
    link(page, "List its own rows.").click()
    expect(page.get_by_text("1 to 50 of 60")).to_be_visible()
    page.goto(f"{embedded.url}/#/answer?model=delta-gone")
    expect(heading(page)).to_have_text("There is no such verifier")


def test_a_base_that_was_still_loading_is_filled_in(visit, embedded, tiny):
    page = visit(embedded)
    page.route("**/v1/models*", lambda route: route.fulfill(json={"object": "list", "data": []}))
    page.reload()
    link(page, "New verifier").click()
    expect(field(page, "Base model")).to_have_value("")
    page.unroute("**/v1/models*")
    expect(field(page, "Base model")).to_have_value(str(tiny))


def answers_of(service, model, rows):
    with Client(service.url) as client:
        return client.decide(str(model), [row["question"] for row in rows]).answers


def test_a_verifier_is_renamed_downloaded_exported_and_deleted_by_its_name(visit, embedded, tiny):
    dataset = embedded.http.post("/v1/datasets", files={"file": ("own.csv", ROWS)}).json()["id"]
    job = embedded.finished(embedded.submit("align", tiny, dataset, method="calibrate", keep_unusable=True))
    page = visit(embedded, path=f"/#/verifiers/{job['delta']}")
    button(page, "Rename").click()
    field(page, "New name").fill("Tone, v2")
    page.keyboard.press("Enter")
    expect(heading(page)).to_have_text("Tone, v2")
    saved = download(page, button(page, "Download"))
    assert (saved.suggested_filename, read_delta(saved.path()).id) == ("Tone-v2.safetensors", job["delta"])

    button(page, "Export").click()
    expect(page.get_by_role("dialog")).to_contain_text("Export Tone, v2")
    button(page, "Start the export").dblclick()
    wait_for_job(page, embedded)
    saved = download(page, button(page, "Download the export"))
    with zipfile.ZipFile(saved.path()) as archive:
        assert json.loads(archive.read("nasa.json"))["delta"] == job["delta"]
    assert saved.suggested_filename == "Export-Tone-v2-as-merged.zip"

    page.go_back()
    expect(heading(page)).to_have_text("Tone, v2")
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("Delete Tone, v2?")
    button(page, "Delete for good").click()
    expect(heading(page)).to_have_text("Verifiers")
    page.goto(f"{embedded.url}/#/jobs/{job['id']}")
    expect(page.get_by_text("The verifier that it made has been deleted")).to_be_visible()
    expect(page.locator("main .buttons > *")).to_have_text(["Download the report", "Rename", "Delete"])


def test_a_request_runs_once_even_after_a_lost_reply_and_again_once_its_job_is_cancelled(visit, embedded):
    page = visit(embedded, path="/#/new")
    page.route("**/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
    field(page, "Name").fill("Once")
    button(page, "Make the verifier").click()
    expect(alert(page)).to_have_text("The service does not answer.")
    for count in (1, 2):
        field(page, "Name").fill("Once")
        button(page, "Make the verifier").click()
        button(page, "Cancel").click()
        expect(page.locator("h1 .status")).to_have_text("cancelled")
        assert sum(job["name"] == "Once" for job in embedded.http.get("/v1/jobs").json()["data"]) == count
        page.go_back()


def test_a_read_out_whose_base_is_not_loaded_offers_only_what_can_work(visit, embedded, tiny, tmp_path):
    out = tmp_path / "imported.safetensors"
    report = nasa.Model(SyntheticBackend()).align(synthetic_rows(60), out=out, method="readout")
    embedded.http.post("/v1/deltas", files={"file": (out.name, out.read_bytes())}).raise_for_status()
    page = visit(embedded, path=f"/#/verifiers/{report.delta}")
    expect(card(page, "Try it")).to_contain_text("not being served")
    expect(page.locator("main").get_by_role("button")).to_have_text(["Export", "Download", "Rename", "Delete"])

    for target in (report.delta, str(tiny)):
        embedded.http.put("/v1/aliases/stranded", json={"target": target}).raise_for_status()
    page.goto(f"{embedded.url}/#/verifiers/stranded")
    expect(card(page, "Aliases")).to_contain_text("It cannot go back to imported")
    expect(button(page, "Roll back")).to_have_count(0)


def test_a_job_that_failed_on_a_long_context_can_run_again_with_it_cut(visit, embedded, tiny):
    file = ("long.jsonl", json.dumps({"context": "zq " * 5000, "question": "Is it?"}))
    failed = embedded.submit("score", tiny, embedded.http.post("/v1/datasets", files={"file": file}).json()["id"])
    page = visit(embedded, path=f"/#/jobs/{failed}")
    failed = wait_for_job(page, embedded, "failed")
    expect(page.locator("main .error").last).to_contain_text("let “Cut texts that are too long”")
    button(page, "Cut long texts and run again").click()
    button(page, "Cancel").click()
    again = embedded.job(re.search(r"job-\w+", page.url)[0])
    assert (again["dataset"], again["options"]) == (failed["dataset"], failed["options"] | {"truncate": True})


@pytest.mark.parametrize(
    ("key", "views", "missing"),
    [("asker", ["Verifiers"], "the jobs scope"), ("runner", ["Verifiers", "New verifier", "Jobs"], "the decide scope")],
)
def test_a_key_sees_only_what_it_may_do_and_is_told_why(visit, clustered, tiny, key, views, missing):
    page = visit(clustered, key)
    link(page, str(tiny)).click()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(views)
    expect(page.locator("#scopes")).to_contain_text(missing)
    if key == "asker":
        field(page, "Question").fill("Is it?")
        button(page, "Ask").click()
        expect(page.locator(".answer")).to_contain_text("Confidence")
        expect(page.locator("pre")).to_contain_text("Bearer $NASA_API_KEY")
    else:
        expect(card(page, "Try it")).to_contain_text("decide scope")
    expect(alert(page)).to_have_count(0)
    expect(button(page, "Promote")).to_have_count(0)
    page.goto(f"{clustered.url}/#/review")
    expect(heading(page)).to_have_text("This key may not open that")


def test_a_wrong_key_is_told(visit, clustered):
    page = visit(clustered, "wrong")
    expect(alert(page)).to_contain_text("The service does not know that key")
    check_view(page)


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


def test_a_job_takes_a_template_and_its_verifier_is_asked_with_the_layouts_fields(visit, embedded, tmp_path):
    page, template = visit(embedded, path="/#/new"), tmp_path / "template.json"
    template.write_text(json.dumps({"layout": "{source}\n{reply}"}), encoding="utf-8-sig")
    rows = (f"Fact {number};{row['question']};{row['label']}" for number, row in enumerate(learnable_rows(60)))
    choose_file(page, "replies.csv", "\n".join(["source;reply;label", *rows]))
    field(page, "Prompt template").select_option(label="My own, from a JSON file")
    field(page, "Template file").set_input_files(template)
    expect(page.locator("tbody tr").first).to_contain_text("Fact 0")
    page.locator("summary", has_text="More settings").click()
    field(page, "Method").select_option("calibrate")
    field(page, "Split texts that are too long").select_option("any")
    page.get_by_label("cannot be told from chance").check()
    button(page, "Make the verifier").click()
    job = wait_for_job(page, embedded)

    link(page, "Open the verifier").click()
    button(page, "Fill in a test row").click()
    expect(field(page, "Source")).to_have_value(re.compile(r"Fact \d+"))
    fields = {"source": " ".join(f"Fact 😀 {number} is here." for number in range(80)), "reply": "Is it?"}
    for name, text in fields.items():
        field(page, name.capitalize()).fill(text)
    expect(page.locator("pre")).to_contain_text('"reply":"Is it?"')
    button(page, "Ask").click()
    part = embedded.decide(job["delta"], "Is it?", input=fields).json()["answers"][0]["part"]
    expect(page.locator(".answer summary")).to_have_text(f"Part {part['index'] + 1} of {part['count']} settled it")
    expect(page.locator(".answer blockquote")).to_have_text(fields["source"][part["start"] : part["end"]])


def test_choices_go_from_a_file_to_an_answer(visit, embedded):
    page, rows = visit(embedded, path="/#/new"), choice_rows(60)
    choose_file(
        page, "tickets.csv", "context,question,label\n" + "".join(f"{r['context']},Is,{r['label']}\n" for r in rows)
    )
    field(page, "Type of question").select_option("choice")
    field(page, "Options, if the file has none").fill("few,larger,words")
    page.keyboard.press("Tab")
    expect(page.locator("tbody tr").first).to_contain_text("few | larger | words")
    button(page, "Make the verifier").click()
    wait_for_job(page, embedded)
    link(page, "Open the verifier").click()
    field(page, "Question").fill("Is")
    field(page, "Context").fill(rows[1]["context"])
    button(page, "Ask").click()
    expect(page.locator(".answer > b").first).to_have_text("larger")
    expect(page.locator(".answer progress")).to_have_count(6)


def test_charts_agree_with_their_captions_and_a_changed_share_can_be_accepted(visit, embedded, made):
    embedded.http.put("/v1/aliases/shifted", json={"target": made["judge"]["delta"]}).raise_for_status()
    for label in (True,) * 6 + (False,) * 4:
        embedded.decide("shifted", *(row["question"] for row in learnable_rows(60) if row["label"] == label))
    traffic = card(visit(embedded, path="/#/verifiers/shifted"), "Traffic")
    expect(traffic).to_contain_text("got yes")
    for figure in traffic.locator("figure").all():
        share = int(re.search(r"(\d+)% in the last period", figure.locator("figcaption").text_content())[1])
        assert float(figure.locator("circle").last.get_attribute("cy")) == pytest.approx(92 - 0.76 * share, abs=0.4)
        expect(figure.locator(".time")).to_have_text([re.compile(r"\d:\d\d")] * 3)
    expect(traffic.locator("figure")).to_have_count(3)
    button(traffic, "Accept these shares").click()
    expect(traffic).not_to_contain_text("got yes")


def test_a_refused_alignment_keeps_its_report_and_its_rows(visit, embedded):
    page = visit(embedded, path="/#/new")
    both_ways = (f"{row['question']},{label}" for row in learnable_rows(30) for label in ("yes", "no"))
    choose_file(page, "noise.csv", "\n".join(["question,label", *both_ways]))
    button(page, "Make the verifier").click()
    wait_for_job(page, embedded, "failed")
    expect(heading(page.frame_locator("iframe"))).to_contain_text("cannot be told from chance")
    link(page, "Rows").click()
    expect(page.get_by_text("Of 60 labelled items")).to_be_visible()


# The import


def labels_shown(page):
    return page.locator("tbody .label")


def test_corrections_apply_to_one_file_and_an_odd_header_can_be_chosen_or_switched_off(visit, embedded):
    page, header = visit(embedded, path="/#/new"), 'Ask, label="x"\nnow'
    quoted = '"' + header.replace('"', '""') + '"'
    choose_file(
        page, "odd.csv", f'{quoted},Gold,context\nIs it?,"safe, mostly",Hm\nWas it?,yes,Hm\nWill it?,unsure,Hm\n'
    )
    field(page, "Question column").select_option(header)
    expect(page.locator("tbody tr").first).to_contain_text("Is it?")
    field(page, "Label column").select_option("Gold")
    for value, meaning in (("safe, mostly", "no"), ("unsure", "skip"), ("yes", "no"), ("safe, mostly", "yes")):
        field(page, f"“{value}” means").select_option(meaning)
    expect(labels_shown(page)).to_have_text(["Yes", "No"])
    expect(page.locator("tbody")).to_contain_text("Hm")
    field(page, "Context column").select_option(label="Use none")
    expect(page.locator("tbody")).not_to_contain_text("Hm")
    expect(field(page, "Context column").locator("option:checked")).to_have_text("Use none")
    expect(alert(page)).to_have_count(0)

    page.get_by_text("More ways to read the file").click()
    field(page, "Labels").fill("no=yes")
    choose_file(page, "next.csv", "question,label\nIs it?,yes\nWas it?,no\nWill it?,no\n")
    expect(labels_shown(page)).to_have_text(["Yes", "No", "No"])
    button(page, "Only score the base").click()
    button(page, "Cancel").click()
    stored = embedded.http.get("/v1/datasets").json()["data"][0]
    assert (stored["name"], stored["labels"], stored["mapping"]) == ("next.csv", None, None)


def test_an_edited_file_that_is_chosen_again_shows_its_new_rows(visit, embedded, tmp_path):
    page, path = visit(embedded, path="/#/new"), tmp_path / "rows.csv"
    for word in ("yes", "no"):
        path.write_text(f"question,label\nIs it?,{word}\n")
        field(page, "Data file").set_input_files(path)
        expect(labels_shown(page)).to_have_text([word.capitalize()])
        expect(field(page, "Data file")).to_have_value("")  # or the browser would not tell of the same file again


def test_a_file_without_labels_starts_no_alignment_and_a_failed_job_leads_back_to_its_form(visit, embedded):
    page, jobs = visit(embedded, path="/#/new"), embedded.http.get("/v1/jobs").json()["data"]
    choose_file(page, "few.csv", "question,checked\nIs it?,x\nWas it?,o\n")
    expect(labels_shown(page)).to_have_text(["No label"] * 2)
    button(page, "Make the verifier").click()
    expect(alert(page)).to_contain_text("This needs labels, and few.csv shows none")
    assert len(embedded.http.get("/v1/jobs").json()["data"]) == len(jobs)
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    field(page, "Label column").select_option("checked")
    for value, meaning in (("x", "yes"), ("o", "no")):
        field(page, f"“{value}” means").select_option(meaning)
    expect(labels_shown(page)).to_have_text(["Yes", "No"])
    button(page, "Make the verifier").click()
    assert "Too few rows" in wait_for_job(page, embedded, "failed")["error"]["message"]
    assert page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    link(page, "Change it and try again").click()
    expect(labels_shown(page)).to_have_text(["Yes", "No"])
    link(page.get_by_role("navigation", name="Views"), "New verifier").click()
    expect(labels_shown(page)).to_have_count(0)


def test_a_doubt_is_settled_by_choosing_the_detected_column_or_by_typing_its_advice(visit, embedded):
    page = visit(embedded, path="/#/new")
    for is_typed in (False, True):
        choose_file(page, f"{is_typed}.csv", "ask,response,hallucinated\nWho?,Ann,yes\nWhere?,Oslo,no\n")
        expect(page.locator(".chosen b")).to_have_text(f"{is_typed}.csv")
        field(page, "Question column").select_option("ask")
        expect(alert(page)).to_contain_text("may not be the label")
        expect(field(page, "Label column").locator("option:checked")).to_have_text("hallucinated (detected)")
        if is_typed:
            page.get_by_text("More ways to read the file").click()
            field(page, "Columns").fill("question=ask,label=hallucinated")
            page.keyboard.press("Tab")
        else:
            field(page, "Label column").select_option("hallucinated")
        expect(alert(page)).to_have_count(0)
        expect(labels_shown(page)).to_have_text(["Yes", "No"])


def test_a_judge_is_measured_from_its_saved_answers(visit, embedded):
    page = visit(embedded, path="/#/new")
    link(page, "measure a judge from its saved answers.").click()
    expect(heading(page)).to_contain_text("Measure a judge")
    rows = (f"{'FAIL' if number % 4 else 'PASS'},{'no' if number % 2 else 'yes'}" for number in range(40))
    choose_file(page, "judged.csv", "\n".join(['"It said, at last",label', *rows]))
    field(page, "Verdicts column").select_option("It said, at last")
    expect(labels_shown(page).first).to_have_text("Yes")
    check_view(page)
    button(page, "Measure it").click()
    metrics = wait_for_job(page, embedded)["result"]["metrics"]
    assert (metrics["accuracy"], metrics["bias"]) == (0.75, 0.5)


def test_an_error_is_in_the_pages_words_leads_to_its_control_and_goes_once_mended(visit, embedded):
    page = visit(embedded, path="/#/new")
    choose_file(page, f"{HOSTILE}.csv", "a,b,label\n1,2,yes\n")
    button(page, "Make the verifier").click()
    expect(alert(page)).to_have_count(2)
    expect(alert(page).last).to_contain_text(f"{HOSTILE}.csv")
    expect(alert(page).last).not_to_contain_text(re.compile("--|`|/v1"))
    button(alert(page).last, "Go to “Columns”").click()
    expect(field(page, "Columns")).to_be_focused()
    page.keyboard.type("question=a")
    page.keyboard.press("Tab")
    expect(labels_shown(page)).to_have_text(["Yes"])
    expect(alert(page)).to_have_count(0)

    page.locator("summary", has_text="More settings").click()
    field(page, "Most rows").fill("-3")
    page.locator("summary", has_text="More settings").click()
    button(page, "Make the verifier").click()
    expect(field(page, "Most rows")).to_be_focused()


def test_messages_name_no_route_field_or_id(visit, embedded, made):
    page = visit(embedded)
    expect(page.get_by_role("table", name="Verifiers")).to_be_visible()
    messages = {
        embedded.decide("none", "Is it?").json()["error"]["message"]: "The model none is not served here. Served: ",
        embedded.http.get("/v1/aliases/none").json()["error"]["message"]: "There is no alias none.",
        embedded.decide("m", " ").json()["error"]["message"]: "“Question”: the question is empty.",
        f"The base of {made['grader']['delta']} is not loaded.": "The base of “grades.jsonl” is not loaded.",
    }
    for message, start in messages.items():
        shown = page.evaluate("async (text) => (await import('./static/labels.js')).plain(text)", message)
        assert (shown[: len(start)], "/v1" in shown) == (start, False)


# Asking


def test_a_scores_headline_is_its_likeliest_level_and_every_option_is_shown(visit, embedded, tiny):
    def bimodal(route):
        reply = route.fetch().json()
        shares = zip(reply["answers"][0]["probabilities"], (0.5, 0.02, 0.48), strict=True)
        reply["answers"][0] |= {"score": 0.98, "probabilities": [one | {"probability": p} for one, p in shares]}
        route.fulfill(json=reply)

    page = visit(embedded)
    link(page, str(tiny)).click()
    field(page, "Question").fill("Which?")
    for kind, options in (("choice", [f"option {n}" for n in range(12)]), ("score", ["poor", "fair", "good"])):
        field(page, "Kind of answer").select_option(kind)
        page.get_by_label("one on each line").fill("\n".join(options))
        if kind == "score":
            page.route("**/v1/decisions", bimodal, times=1)
        button(page, "Ask").click()
        expect(page.locator(".answer progress")).to_have_count(len(options))
    expect(page.locator(".answer > b")).to_have_text("poor")


# Reviewing


def reviewing(visit, service, tiny, name, *questions, input=""):
    service.http.put(f"/v1/aliases/{name}", json={"target": str(tiny)}).raise_for_status()
    body = {"model": name, "input": input, "questions": [{"type": "predicate"} | one for one in questions]}
    service.http.post("/v1/decisions", json=body).raise_for_status()
    return visit(service, path=f"/#/review/{name}")


def type_keys(page, keys):
    for key in keys:
        expect(page.locator(".review")).to_have_attribute("aria-busy", "false")
        page.keyboard.press(key)
    expect(page.locator(".review")).to_have_attribute("aria-busy", "false")


def stored_labels(service, name):
    logged = service.http.get("/v1/decisions", params={"model": name}).json()["data"]
    return {one["item"]["question"]: one["label"] for one in logged if one["label"] is not None}


@pytest.mark.parametrize(
    ("options", "keys", "label"),
    [
        (["0", "1", "2", "3"], "2", "2"),
        (["0: none", "1: mild", "2: bad"], "2", "2: bad"),
        (list(map(str, range(11))), "10", "10"),
        (["-1", "0", "1"], "1c", "1"),
        (list("abcdefghijkl"), "12", "l"),
    ],
)
def test_each_option_has_its_description_and_a_key_that_is_no_other_number(visit, embedded, tiny, options, keys, label):
    levels = [{"label": one, "description": f"Means {number}."} for number, one in enumerate(options)]
    name = f"levels-{keys}-{len(options)}"
    page = reviewing(visit, embedded, tiny, name, {"type": "score", "instructions": "How?", "levels": levels})
    expect(page.locator(".choice small")).to_have_text([one["description"] for one in levels])
    type_keys(page, keys)
    assert stored_labels(embedded, name) == {"How?": label}


def test_a_long_text_is_whole_and_the_keys_work_after_it_is_scrolled(visit, embedded, tiny):
    text = "few\n" * 150 + "The end."
    page = reviewing(visit, embedded, tiny, "long", *({"instructions": f"Is {n}?"} for n in range(2)), input=text)
    expect(page.locator("blockquote").first).to_contain_text("The end.")
    assert page.locator("blockquote").first.evaluate("node => node.scrollHeight <= node.clientHeight")
    for count in (1, 2):
        page.locator("blockquote").first.click()
        page.mouse.wheel(0, 900)
        expect(button(page, "Y Yes")).to_be_in_viewport()
        type_keys(page, "y")
        assert len(stored_labels(embedded, "long")) == count


def test_undo_after_skip_brings_the_skipped_item_back_and_keeps_the_label_before(visit, embedded, tiny):
    page = reviewing(visit, embedded, tiny, "undone", *({"instructions": f"Is {n}?"} for n in range(3)))
    first = page.locator("blockquote").text_content()
    type_keys(page, "y")
    second = page.locator("blockquote").text_content()
    type_keys(page, "su")
    expect(page.locator("blockquote")).to_have_text(second)
    assert stored_labels(embedded, "undone") == {first: True}
    type_keys(page, "u")
    expect(page.locator("blockquote")).to_have_text(first)
    assert stored_labels(embedded, "undone") == {}


def test_a_save_that_hangs_and_a_fetch_that_fails_are_both_told(visit, embedded, tiny):
    page, held = reviewing(visit, embedded, tiny, "flaky", {"instructions": "Is it?"}), []
    expect(page.locator("blockquote")).to_be_visible()
    page.route("**/v1/reviews?*", lambda route: route.abort(), times=1)
    page.reload()
    expect(alert(page)).to_contain_text("The service does not answer.")
    expect(page.locator(".review")).not_to_contain_text("Nothing")
    button(page, "Try again").click()

    page.route("**/v1/feedback", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/feedback"):
        button(page, "Y Yes").click()
    expect(page.locator(".review").get_by_role("status")).to_have_text("Saving…")
    held[0].abort()
    expect(page.locator(".review").get_by_role("status")).to_have_text("That was not saved.")
    expect(page.locator("blockquote")).to_have_text("Is it?")


# Aliases


def test_a_bad_name_is_explained_and_an_alias_can_be_deleted(visit, embedded, made):
    page = visit(embedded, path=f"/#/verifiers/{made['grader']['delta']}")
    button(page, "Promote").click()
    field(page, "Alias").fill("team/grader")
    page.keyboard.press("Enter")
    expect(alert(page)).to_contain_text("A name has letters")
    field(page, "Alias").fill("grader")
    expect(alert(page)).to_have_count(0)
    page.keyboard.press("Enter")
    button(page, "Delete the alias").click()
    button(page, "Delete for good").click()
    expect(card(page, "Aliases")).to_contain_text("No alias points here")
    assert embedded.http.get("/v1/aliases/grader").status_code == 404
