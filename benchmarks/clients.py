"""Run each recipe of docs/service.md with the real client, in its own environment, and the jevcompat suite."""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
import venv
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from benchmarks.inputs import SMALL
from benchmarks.targets import Targets
from nasa.client import Client
from nasa.delta.file import write_delta
from nasa.stats.budget import Budget
from nasa.stats.calibration import Calibration
from tests.nasa.delta.factories import delta_of
from tests.processes import Service

PAGE = Path(__file__).parents[1] / "docs/service.md"
KEY = "unused"
"""The key that the recipes send."""
RECIPES = {
    "openai": (r"^(yes|no) (billing|delivery)\n(Yes|No)$", r"^yes |^Yes$", "pip freeze | grep ^openai=="),
    "promptfoo": (r"1 passed", r"1 passed", "npx promptfoo --version"),
    "LangChain": (r"^(Yes|No)\nteam='(billing|delivery)'$", r"^Yes$", "pip freeze | grep ^langchain"),
    "LiteLLM": (r"^(Yes|No)$", r"^Yes$", "pip freeze | grep ^litellm=="),
    "DeepEval": (r"score 0\.\d+", r"score 0\.[5-9]", "pip freeze | grep -E '^(deepeval|typesafe.sdk)=='"),
    "Inspect": (r"^success (Yes|No)$", r"^success Yes$", "pip freeze | grep ^inspect.ai=="),
}
"""What each recipe must print, what it prints only for a yes, and the command that gives its client's version."""
THRESHOLDS = {"yes": (-99, -99), "no": (99, 99), "abstain": (99, -99)}
"""The thresholds of an error budget under which a delta gives one decision to every item."""
OFFLINE = dict.fromkeys(("PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE", "DEEPEVAL_TELEMETRY_OPT_OUT"), "1")
OFFLINE |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "PIP_COMPILE": "0", "no_proxy": "127.0.0.1"}
OFFLINE |= {"PROMPTFOO_CACHE_ENABLED": "false"}


def blocks(name: str) -> Iterator[tuple[list[str], str]]:
    """Yield the words after each fence of the section that names a client, and the fence's text."""
    title = ""
    for before, token in pairwise(MarkdownIt().parse(PAGE.read_text())):
        title = token.content if before.type == "heading_open" else title
        if token.type == "fence" and name in title:
            yield token.info.split(), token.content


def run(name: str, url: str, folder: Path) -> str:
    """Run a recipe. The first run in a folder installs the client there."""
    if is_first := not folder.exists():
        venv.create(folder / "venv", with_pip=True)
    environment = os.environ | OFFLINE | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
    environment["PROMPTFOO_CONFIG_DIR"], commands = str(folder / "promptfoo"), []
    for (language, *file), text in blocks(name):
        text = text if is_first else re.sub(r"(pip|npm) install .*", "", text)
        (path := folder / (file[0] if file else f"step{len(commands)}")).write_text(
            text.replace("http://127.0.0.1:8000", url)
        )
        commands += [] if file else [f"{'python' if language == 'py' else '.'} {path}"]
    script = "\n".join([*commands, *[RECIPES[name][2]] * is_first])
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    return f"FAILED\n{done.stderr[-1400:]}\n" * bool(done.returncode) + done.stdout


def store_deltas(client: Client, folder: Path) -> dict[str, str]:
    """Store a delta for each decision. Each gives every item that decision, and a probability of 0.9 for Yes."""
    fingerprint, ids = client.models()[0].fingerprint, {}
    for decision, (accept, reject) in THRESHOLDS.items():
        limits = {"max_false_accept": 0.05, "max_false_reject": 0.05, "no_items": 59, "yes_items": 59}
        budget = Budget(accept_above=accept, reject_up_to=reject, **limits)
        calibration = Calibration(slope=1e-9, offset=math.log(9), budget=budget)
        write_delta(delta_of(fingerprint, {}, calibration=calibration), folder / "delta")
        ids[decision] = client.import_delta(folder / "delta").id
    return ids


def conformance(url: str, folder: Path, targets: Targets) -> None:
    """Run jevcompat with its defaults. The key lets it check the refusals too."""
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "jevcompat"], check=True)
    status = subprocess.run(
        [folder / "bin/jevcompat", "test", url, "--key", KEY, "--json", folder / "report"]
    ).returncode
    statuses = {one["id"]: one for one in json.loads((folder / "report").read_text())["results"]}
    targets.check("jevcompat's exit status", status, maximum=0)
    failed = [name for name, one in statuses.items() if one["level"] == "MUST" and one["status"] == "fail"]
    targets.check(f"MUST checks that fail {failed}", len(failed), maximum=0)
    targets.check("confidence formula", statuses["confidence.formula"]["status"] == "pass", minimum=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", default=[*RECIPES, "jevcompat"])
    names, targets = parser.parse_args().clients, Targets()
    with (
        tempfile.TemporaryDirectory() as home,
        Service(home, "--model", SMALL, "--dtype", "float32", api_keys=KEY) as service,
        Client(service.ready().url, KEY) as client,
    ):
        deltas = store_deltas(client, Path(home))
        for name in names:
            if name == "jevcompat":
                conformance(service.url, Path(home, name), targets)
                continue
            client.move_alias("verifier", SMALL)
            output = run(name, service.url, Path(home, name))
            works = not output.startswith("FAILED") and re.search(RECIPES[name][0], output, re.MULTILINE)
            print(*output.splitlines()[-3:] if works else [output[:1500], output[1500:][-1500:]], sep="\n")
            targets.check(f"{name} works", bool(works), minimum=1)
            for decision, delta in deltas.items():
                client.move_alias("verifier", delta)
                output = run(name, service.url, Path(home, name))
                print(f"  {decision}: {output[-300:]!r}")
                reads_yes = bool(re.search(RECIPES[name][1], output, re.MULTILINE))
                targets.check(f"{name} reads {decision} rightly", reads_yes == (decision == "yes"), minimum=1)
    targets.exit()


if __name__ == "__main__":
    main()
