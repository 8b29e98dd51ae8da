import json
import sys
from dataclasses import dataclass

import pytest

from service.cli.main import main


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capfd):
    """Run the command in this process, which spares each test the import of torch."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["nasa", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return Run(end.value.code, *capfd.readouterr())

    return run
