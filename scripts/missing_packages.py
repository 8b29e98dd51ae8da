"""Print the packages that `scripts/gpu` needs and a machine lacks, at the versions that are installed here.

The argument is a file of what the machine has: the output of `pip freeze` or `pip list`, or names with commas between.
"""

import re
import sys
import tomllib
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_TEST_RUNNER = ("pytest", "hypothesis")
_NEVER = ("torch", "s3fs")
_OFTEN_TOO_OLD = ("transformers", "huggingface-hub")
"""These are taken along unless the list shows a version that fits."""


def parse(listing: str) -> dict[str, str]:
    """Return each package's version, which is empty if the list gives none."""
    entries = (re.match(r"\s*(\w[\w.-]*)(?:(?:==|\s+)(\d\S*))?", entry) for entry in re.split(r"[,\n]", listing))
    return {canonicalize_name(entry[1].rstrip(".")): entry[2] or "" for entry in entries if entry}


def missing(present: dict[str, str]) -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    wanted = list(map(Requirement, [*project["dependencies"], *_TEST_RUNNER]))
    taken: set[tuple[str, str]] = set()
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        has = present.get(name)
        fits = requirement.specifier.contains(has, True) if has else has == "" and name not in _OFTEN_TOO_OLD
        if name in _NEVER or (fits and not requirement.extras):
            continue
        for extra in {"", *requirement.extras}:
            if (name, extra) not in taken:
                taken.add((name, extra))
                needs = map(Requirement, requires(name) or ())
                wanted += [one for one in needs if not one.marker or one.marker.evaluate({"extra": extra})]
    return sorted({f"{name}=={version(name)}" for name, _ in taken})


if __name__ == "__main__":
    print(*missing(parse(Path(sys.argv[1]).read_text("utf-8-sig"))), sep="\n")
