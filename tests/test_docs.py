"""The manual's examples, run as written but on the 135M model and with few rows."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import nasa
from nasa.data import builtin
from nasa.data.dataset import load_dataset
from nasa.methods.tuning import harm
from nasa.workflows import align
from service.cli.gate import GateFailed
from service.cli.main import app
from tests.processes import Service
from tests.tiny import SMOL, labelled_rows, learnable_rows, write_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = ("scripts/", "docker ", "MODEL=", "URL=", "nasa study meta-llama/", "python -m benchmarks", "DATA=")
QUICKER = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": SMOL,
    "$MODEL": SMOL,
    "$PRODUCTION_MODEL": SMOL,
    "$CHECKPOINT": SMOL,
    "rows.jsonl --max-false-accept": "many.jsonl --method calibrate --max-false-accept",
    "--out verifier/": "--out verifier/ --limit 2",
    "--out adapter/": "--out adapter/ --limit 2",
    "--out merged/": "--out merged/ --limit 2",
    "rows.jsonl --out verifier": "easy.jsonl --out verifier",
    'align("rows.jsonl"': 'align("easy.jsonl"',
    "file=@rows.jsonl": "file=@easy.jsonl",
    'client.upload("rows.jsonl").id': 'client.upload("rows.jsonl").id, {"method": "calibrate"}',
    "--data tickets.jsonl   ": "--data tickets.jsonl --limit 2 ",
    "--out router.safetensors": "--out router.safetensors --orders one",
    "--out strict.safetensors": "--out strict.safetensors --keep-unusable",
    "--out study": "--out study --only confidence,overlap",
}


def examples(page):
    fences = (token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence")
    return [(token.info, token.content) for token in fences if token.info.partition(" ")[0] in ("sh", "python", "json")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Create the files that the examples assume. The built-in set and the harm check are cut down meanwhile."""
    folder, rows = tmp_path_factory.mktemp("files"), labelled_rows(160)
    for name, content in {"rows": rows[:24], "unlabelled": rows[:20], "more": rows[24:40], "many": rows}.items():
        write_rows(folder / f"{name}.jsonl", content)
    write_rows(folder / "sampled.jsonl", [*rows[:8], *({"question": row["question"]} for row in rows[8:16])])
    write_rows(folder / "easy.jsonl", learnable_rows(24))
    write_rows(folder / "fresh.jsonl", labelled_rows(104)[24:])
    (folder / "checks.csv").write_text(
        "question,label\n" + "".join(f"{r['question']},{r['label']}\n" for r in learnable_rows(40)[24:])
    )
    tickets = [("I was charged twice for order", "billing"), ("The courier lost parcel", "delivery")] * 10
    asked = {"question": "Which team should answer?", "choices": ["billing", "delivery"]}
    write_rows(
        folder / "tickets.jsonl",
        [asked | {"context": f"{text} {n}.", "label": label} for n, (text, label) in enumerate(tickets)],
    )
    (folder / "reviews.csv").write_text(
        "article,summary,verdict\n"
        + "".join(
            f"The bus has {n} seats.,It has {n + n % 2} seats.,{'FAIL' if n % 2 else 'PASS'}\n" for n in range(24)
        )
    )
    all_items, questions = builtin.builtin_items, align.short_answer_items()[:2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtin, "builtin_items", lambda half: all_items(half)[:4])
        patch.setattr(align, "short_answer_items", lambda: questions)
        patch.setattr(harm, "_OPEN_REQUESTS", harm._OPEN_REQUESTS[:1])
        patch.setattr(harm, "_REPLY_TOKENS", 4)
        nasa.load(SMOL).align(
            rows[:24],
            out=folder / "fix.safetensors",
            method="joint",
            keep_unusable=True,
            heads=2,
            epochs=1,
            select="nas",
        )
        yield folder


def gate_passes(words):
    try:
        done = CliRunner().invoke(app, words)
    except GateFailed:
        return False
    assert done.exit_code == 0, (words, done.output, done.exception)
    return True


def check_gate(words):
    """Run a `nasa gate` example, and check its outcome and its files against a score of the same model."""
    flags = dict(zip(words[2::2], words[3::2], strict=True))
    if "--baseline" in flags:
        # The production model and the checkpoint are one model here, so nothing can have grown worse.
        assert gate_passes(words)
        suite = ElementTree.parse(flags["--junit"]).getroot()[0]
        checks = [case.get("name") for case in suite.iter("testcase")]
        assert checks == ["max_bias_increase", "max_auroc_drop", "max_nas_increase"]
        assert (suite.get("failures"), suite.get("errors")) == ("0", "0")
        assert Path(flags["--markdown"]).read_text().startswith("## Bias gate: passed")
        assert "The gate passed." in Path(flags["--html"]).read_text()
        return
    bias = abs(nasa.load(words[1], flags["--delta"]).score(flags["--data"], one_order=True).metrics.bias)
    passed = gate_passes(words)
    assert passed == (bias <= float(flags["--max-bias"])), bias
    if not passed:
        assert gate_passes([*words, "--max-bias", str(bias)])
    elif bias:
        assert not gate_passes([*words, "--max-bias", str(bias / 2)])


class ExampleRunner:
    """Types a page's examples in order, and fills in the ids that earlier answers gave."""

    def __init__(self, stack):
        self.stack, self.service, self.known = stack, None, dict(QUICKER)

    def filled(self, text):
        for written, meant in self.known.items():
            text = text.replace(written, meant)
        return text

    def python(self, block):
        exec(self.filled(block), {})

    def json(self, block, file=None):
        """Save a block whose fence names a file, as the reader is told to. Any other block holds rows."""
        if file:
            Path(file).write_text(block)
            return
        rows = list(map(json.loads, block.splitlines()))
        assert load_dataset(rows).rows == len(rows)

    def sh(self, block):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("nasa ") and not line.startswith(NOT_RUN):
                self.nasa(*shlex.split(self.filled(line), comments=True)[1:])
            elif not line.startswith(NOT_RUN):
                self.shell(self.filled(line))

    def nasa(self, *words):
        if words[0] == "serve":
            self.service = self.stack.enter_context(Service(Path.cwd() / "home", *words[1:])).ready()
            self.known |= dict.fromkeys(["$URL", "http://127.0.0.1:8000"], self.service.url)
            for delta in self.service.http.get("/v1/deltas").json()["data"]:
                self.known["delta-…"] = delta["id"]
            return
        words, target = (words[:-2], words[-1]) if words[-2] == ">" else (words, os.devnull)
        if words[0] == "gate":
            check_gate(words)
            return
        done = CliRunner().invoke(app, [*words, *(["--server", self.service.url] if words[0] == "alias" else [])])
        assert done.exit_code == 0, (words, done.output, done.exception)
        Path(target).write_text(done.stdout)

    def shell(self, line):
        assert "127.0.0.1:8000" not in line, "the page must start the service that it calls"
        environment = os.environ | {"no_proxy": "*"}
        output = subprocess.run(
            ["bash", "-ec", line], capture_output=True, text=True, check=True, env=environment
        ).stdout
        if line.startswith("curl"):
            answer = json.loads(output)
            if str(answer.get("id")).startswith("job-"):
                answer = self.service.finished(answer["id"], 300)
            assert not answer.get("error"), answer
            self.known |= {
                f"{kind}-…": id_ for id_, kind in re.findall(r'"((dataset|job|delta)-\w+)"', json.dumps(answer))
            }


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    with ExitStack() as stack:
        runner = ExampleRunner(stack)
        for info, block in examples(page):
            language, *file = info.split()
            getattr(runner, language)(block, *file)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                path,
                anchor,
            )
