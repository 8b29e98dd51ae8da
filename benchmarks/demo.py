"""The time and memory that `nasa demo` takes until it prints its curl line, with the model already downloaded."""

import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.inputs import LARGE, machine
from benchmarks.targets import Targets
from nasa.checkpoints.checkpoint import find_checkpoint
from tests.processes import Service


def main() -> None:
    print(machine())
    find_checkpoint(LARGE)
    start, peak = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as home, Service(home, command="demo") as demo:
        parent = psutil.Process(demo.process.pid)
        while "curl " not in demo.log.read_text() and demo.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(process.memory_info().rss for process in [parent, *parent.children()]))
            time.sleep(0.2)
        demo.wait_for_log("curl ")
        minutes = (time.monotonic() - start) / 60
        print(demo.log.read_text())
    targets = Targets()
    targets.check("minutes", minutes, maximum=10)
    targets.check("peak resident GiB, over all its processes", peak / 2**30, maximum=10)
    targets.exit()


if __name__ == "__main__":
    main()
