"""The worker's handle on a job's process: it starts the process, reads its messages and kills it."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from contextvars import copy_context

from pydantic import ValidationError

from nasa.schemas.jobs import JobProgress
from worker.messages import JobInput, JobMessage, failure
from worker.slots import Slot

_log = logging.getLogger(__name__)
STARTING = JobProgress(stage="Starting", done=0, total=0)


class ChildProcess:
    """Runs a job in a fresh interpreter, since CUDA does not survive a fork and only an exit frees all memory."""

    def __init__(self, job: JobInput, slot: Slot) -> None:
        self.progress = STARTING
        self.ended = threading.Event()
        self._job = job
        self.outcome: JobMessage | None = None
        """The message with the job's result or error, once the process has sent it."""
        # The process parses users' files, so it is not given the API keys or the database's password.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("NASA_") or (job.endpoints and name.startswith("NASA_ENDPOINT_"))
        }
        # A new process group shields the process from Ctrl-C, so the worker can requeue the job at no cost in attempts.
        # A new session would too, but Linux shares the CPU equally between sessions, whatever their niceness.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "worker.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", **slot.variables},
            process_group=0,
        )
        if slot.niceness:
            niceness = os.getpriority(os.PRIO_PROCESS, 0) + slot.niceness
            os.setpriority(os.PRIO_PGRP, self._process.pid, niceness)
        self._threads = [
            threading.Thread(target=copy_context().run, args=(work,), daemon=True)
            for work in (self._communicate, self._log_stderr)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._process.kill()
        for thread in self._threads:
            thread.join()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def exit_failure(self) -> JobMessage:
        """Describe why the process ended without sending a result or an error."""
        code = self._process.wait()
        if code == -signal.SIGKILL:
            message = "The job's process was killed, most likely because the machine ran out of memory."
            return failure("killed", message, retryable=True)
        how = f"ended by signal {-code}" if code < 0 else f"crashed with exit status {code}"
        return failure("crashed", f"The job's process {how}. The worker's log has the details.", retryable=True)

    def _log_stderr(self) -> None:
        for line in self._process.stderr or ():
            _log.warning("The job printed: %s", line.decode(errors="replace").rstrip())

    def _communicate(self) -> None:
        assert self._process.stdin
        assert self._process.stdout
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.write(self._job.model_dump_json().encode() + b"\n")
                self._process.stdin.flush()
            for line in self._process.stdout:
                with suppress(ValidationError):  # a line cut short by a kill
                    message = JobMessage.model_validate_json(line)
                    if message.progress is None:
                        self.outcome = message
                        return
                    self.progress = message.progress
            self._process.wait()
        finally:
            self.ended.set()
