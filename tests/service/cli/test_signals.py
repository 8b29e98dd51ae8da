"""How a signal ends a command that would run for ever."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal
from service.cli.serve import until_signalled

class Field:
    def __set_name__(self, owner, name):
        {action}

with until_signalled():
    class Request:
        payload = Field()
"""


@pytest.mark.parametrize(("action", "status"), [("signal.raise_signal(signal.SIGTERM)", 0), ("raise ValueError", 1)])
def test_a_signal_while_a_class_is_made_is_an_ordinary_end_and_a_fault_is_not(action, status):
    ended = subprocess.run([sys.executable, "-c", PROGRAM.format(action=action)], capture_output=True, check=False)
    assert ended.returncode == status, ended.stderr


SWALLOWING = """
import signal
from contextlib import suppress
from service.cli.main import main
from worker.store import Store

def swallow(*arguments, opened=Store.__init__):
    with suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    opened(*arguments)

Store.__init__ = swallow
main()
"""


@pytest.mark.parametrize("command", [["worker"], ["serve", "--port", "0"]])
def test_a_signal_that_an_import_swallows_still_ends_the_command(tmp_path, monkeypatch, command):
    monkeypatch.setenv("NASA_HOME", str(tmp_path))
    ended = subprocess.run([sys.executable, "-c", SWALLOWING, *command], capture_output=True, check=False, timeout=120)
    assert ended.returncode == 0, ended.stderr
