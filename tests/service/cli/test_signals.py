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
