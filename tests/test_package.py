"""The distribution: what it exports, what it imports, and that it works away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import nasa

ROOT = Path(__file__).parents[1]
PROCESS_STATE = """
import csv, ctypes, gc, json, os, sys
import peft, scipy.stats, torch, transformers.modeling_utils  # what these set on import is not ours to keep

called, find = [], ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda library, name: called.append(name) or find(library, name)
collector = lambda: [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()]
state = lambda: [dict(os.environ), csv.field_size_limit(), called.count("mallopt"), collector()]
before = state()
import nasa
nasa.load(sys.argv[1]).decide(sys.argv[2])
print(json.dumps([before, state()]))
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_public_surface_is_the_promised_one():
    errors = {
        "NasaError",
        "DataError",
        "DeltaError",
        "EndpointError",
        "HarmError",
        "ModelError",
        "OptionError",
        "PromptError",
        "UnusableError",
    }
    assert set(nasa.__all__) == {"gate", "load", "Model", "Item", "Template", "BiasCallback"} | errors
    assert all(getattr(nasa, name).__doc__ for name in nasa.__all__)


def test_importing_the_library_and_loading_a_model_leave_the_process_as_it_was(tiny, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("question,label\nIs ice cold?,yes\n")
    before, after = json.loads(run(sys.executable, "-c", PROCESS_STATE, tiny, rows))
    assert after == before


def test_the_command_and_the_service_import_no_torch():
    code = "import sys, nasa, service.cli.main, service.server; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).strip() == "False"


def test_the_worker_and_the_service_import_only_what_is_installed_with_them():
    installed = set()

    def install(requirements):
        for one in map(Requirement, requirements or ()):
            name = canonicalize_name(one.name)
            if name not in installed and (not one.marker or one.marker.evaluate({"extra": ""})):
                installed.add(name)
                install(requires(name))

    install(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    code = "".join(path.read_text() for package in ("worker", "service") for path in (ROOT / package).rglob("*.py"))
    imported = set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE)) - {"nasa", "worker", "service"}
    owners = packages_distributions()
    others = imported - sys.stdlib_module_names
    assert [name for name in others if installed.isdisjoint(map(canonicalize_name, owners[name]))] == []


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_scores_a_model_and_opens_its_store(source, tmp_path, tiny):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        target = next(tmp_path.glob("*.whl"))
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *step)
        target = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-t", site, target)
    shutil.rmtree(copy)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "NASA_HOME": str(tmp_path / "home")}}
    code = (
        "import nasa, service, worker.store as store, worker.settings as settings; "
        "store.Store(settings.read_settings()); print(nasa.__file__, service.__file__, store.__file__)"
    )
    assert run(sys.executable, "-c", code, **away).count(str(site)) == 3
    assert json.loads(run(site / "bin/nasa", "score", tiny, "--limit", "6", "--json", **away))["items"] == 6
