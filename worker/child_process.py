"""Starting a job's process, listening to it and ending it."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from typing import Self

from pydantic import ValidationError

from nasa.schemas.jobs import JobProgress
from worker.messages import JobInput, Report

_log = logging.getLogger(__name__)


class Child:
    """A fresh interpreter, since CUDA does not survive a fork and memory is surest freed by an exit."""

    def __init__(self, order: JobInput, variables: Mapping[str, str]) -> None:
        self.progress = JobProgress(stage="Starting", done=0, total=0)
        self.last: Report | None = None
        """The result or the error, once there is one."""
        self.ended = threading.Event()
        self._order = order
        # It reads what users sent, and has no need of the keys or the database's password.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("NASA_")}
        self._environment |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", **variables}

    def __enter__(self) -> Self:
        # Its own session keeps Ctrl-C from it: the supervisor hands the job back, and that costs no attempt.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "worker.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,
        )
        self._threads = [
            threading.Thread(target=copy_context().run, args=(work,), daemon=True)
            for work in (self._listen, self._relay)
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        for thread in self._threads:
            thread.join()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    @property
    def cause_of_death(self) -> tuple[str, str]:
        """An error's type and message."""
        code = self._process.wait()
        if code == -signal.SIGKILL:
            return "killed", "The job's process was killed, most likely because the machine ran out of memory."
        how = f"ended by signal {-code}" if code < 0 else f"crashed with exit status {code}"
        return "crashed", f"The job's process {how}. The worker's log has the details."

    def _relay(self) -> None:
        for line in self._process.stderr or ():
            _log.warning("The job printed: %s", line.decode(errors="replace").rstrip())

    def _listen(self) -> None:
        assert self._process.stdin
        assert self._process.stdout
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.write(self._order.model_dump_json().encode() + b"\n")
                self._process.stdin.flush()
            for line in self._process.stdout:
                with suppress(ValidationError):  # a line cut short by a kill
                    report = Report.model_validate_json(line)
                    if report.progress is None:
                        self.last = report
                        return
                    stage, done, total = report.progress
                    self.progress = JobProgress(stage=stage, done=done, total=total)
            self._process.wait()
        finally:
            self.ended.set()
