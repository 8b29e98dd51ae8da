"""The surface check fails on removals and changes, and passes additions."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pytest
import typer
from pydantic import create_model
from pydantic_settings import BaseSettings

from tests.releases.surface import breaks, command_facts, json_facts, module_facts, route_facts, settings_facts

SPEC = (Path(__file__).parents[2] / "openapi/openapi.json").read_text(encoding="utf-8")


def function_surface(function):
    return set(module_facts(SimpleNamespace(__name__="module", __all__=["run"], run=function)))


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda data, limit=1, *, seed=0, added=None: None, False),
        (lambda data=None, limit=1, added=None, *, seed=0: None, False),
        (lambda data, limit=1: None, True),
        (lambda rows, limit=1, *, seed=0: None, True),
        (lambda data, limit=2, *, seed=0: None, True),
        (lambda data, *, limit=1, seed=0: None, True),
        (lambda data, added=None, limit=1, *, seed=0: None, True),
        (lambda data, limit=1, *, seed=0, added: None, True),
    ],
)
def test_parameters(changed, is_break):
    old = function_surface(lambda data, limit=1, *, seed=0: None)
    assert bool(breaks(old, function_surface(changed))) == is_break


def test_a_result_may_be_renamed_but_must_keep_its_attributes():
    def returning(name, **fields):
        def run() -> list[create_model(name, __module__="nasa.reports", **fields)]: ...

        return function_surface(run)

    old = returning("Report", bias=float)
    assert not breaks(old, returning("Renamed", bias=float, added=int))
    assert breaks(old, returning("Report", other=float)) == ["python module.run() result: lost `bias`"]


def test_flags_and_their_choices():
    def command(choices, default="a"):
        app = typer.Typer(add_completion=False)

        @app.command()
        def run(method: choices = default): ...

        return set(command_facts("run", typer.main.get_command(app)))

    old = command(Literal["a", "b"])
    assert not breaks(old, command(Literal["a", "b", "c"]))
    assert breaks(old, command(Literal["a", "c"])) == ["command run: lost `--method takes b`"]
    assert breaks(old, command(Literal["a", "b"], "b")) == ["command run: lost `--method=a`"]


def test_settings():
    def settings(**fields):
        return set(settings_facts(create_model("Settings", __base__=BaseSettings, **fields)))

    old = settings(rows=(int, 1))
    assert not breaks(old, settings(rows=(int, 1), added=(int, 1)))
    assert breaks(old, settings(renamed=(int, 1)))
    assert breaks(old, settings(rows=(int, 2)))
    assert breaks(old, settings(rows=(int, 1), added=int))


def test_printed_json():
    old = set(json_facts("$", {"items": [{"bias": 0.5}]}))
    assert not breaks(old, set(json_facts("$", {"items": [{"bias": 1, "added": 1}]})))
    assert breaks(old, set(json_facts("$", {"items": [{"bias": "0.5"}]}))) == ["$.items[]: lost `bias number`"]


def schema(spec, content):
    return spec["components"]["schemas"][content["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]


@pytest.mark.parametrize(
    ("change", "is_break"),
    [
        (lambda paths, request, response: request["properties"].update(added={"type": "string"}), False),
        (lambda paths, request, response: request["required"].remove("model"), False),
        (lambda paths, request, response: response["properties"].update(added={"type": "string"}), False),
        (lambda paths, request, response: paths.update({"/v1/added": paths["/v1/jobs"]}), False),
        (lambda paths, request, response: paths["/v1/jobs/{id}"].pop("delete"), True),
        (lambda paths, request, response: request["properties"].pop("input"), True),
        (lambda paths, request, response: request["required"].append("added"), True),
        (lambda paths, request, response: response["properties"].pop("answers"), True),
        (lambda paths, request, response: response["properties"].update(model={"type": "integer"}), True),
    ],
)
def test_routes(change, is_break):
    spec = json.loads(SPEC)
    old, decide = set(route_facts(spec)), spec["paths"]["/v1/decisions"]["post"]
    change(spec["paths"], schema(spec, decide["requestBody"]), schema(spec, decide["responses"]["200"]))
    assert bool(breaks(old, set(route_facts(spec)))) == is_break


def test_a_request_must_keep_its_enum_values():
    old, new = (set(route_facts(json.loads(text))) for text in (SPEC, SPEC.replace('"merged"', '"whole"')))
    assert breaks(old, new) == ['route POST /v1/jobs body(export).options.format: lost `"merged"`']


def test_schemas_may_be_renamed():
    renamed = json.loads(SPEC.replace("#/components/schemas/", "#/components/schemas/New"))
    renamed["components"]["schemas"] = {f"New{name}": own for name, own in renamed["components"]["schemas"].items()}
    assert set(route_facts(renamed)) == set(route_facts(json.loads(SPEC)))
