"""The fork server's program: it imports the slow libraries once, then forks a process for each request.

It imports nothing of ours, so each process imports our code afresh. A request is three file descriptors and a line of
JSON. The answer is a line with the process's id, or an empty line for a refusal, and then a line with its exit status.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress

PRELOADED = """
    torch transformers.modeling_utils transformers.models.auto.tokenization_auto transformers.generation.utils
    transformers.models.llama.modeling_llama transformers.tokenization_utils_tokenizers accelerate peft jinja2.sandbox
    scipy.stats scipy.optimize numpy chardet httpx httpcore typer rich.console rich.progress rich.table
    fastapi uvicorn uvloop pydantic_settings prometheus_client structlog psycopg
    sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite celery.app.base kombu.transport.redis
    pydantic.v1 httptools sqlite3
""".split()  # noqa: SIM905
READ_AFTER_IMPORT = ("NASA_", "AWS_", "PYTEST_", "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
"""Prefixes of the variables that no preloaded library reads while it is imported."""
HUB_VARIABLES = ("HF_ASSETS_CACHE", "HF_HUB_DISABLE_PROGRESS_BARS")
"""Variables that are read during the imports, and that `reread_hub_variables` applies again."""


def fixed_part(environment):
    """Return the variables that a request must share with the server, since a library may have read them already."""
    return {
        name: value for name, value in environment.items() if not name.startswith(READ_AFTER_IMPORT + HUB_VARIABLES)
    }


def reread_hub_variables():
    constants = importlib.reload(sys.modules["huggingface_hub.constants"])
    importlib.import_module("huggingface_hub.utils._cache_assets").HF_ASSETS_CACHE = constants.HF_ASSETS_CACHE
    bars = sys.modules["huggingface_hub.utils.tqdm"]
    bars.HF_HUB_DISABLE_PROGRESS_BARS = constants.HF_HUB_DISABLE_PROGRESS_BARS
    sys.modules["transformers.utils.logging"]._tqdm_active = not bars.are_progress_bars_disabled()


def accept(listener):
    """Return a connection, in a new process. The server itself stays here until its stdin closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([listener, 0], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def supervise(connection, pid):
    """Report the process's id and then its exit status. Kill the process if the client goes away first."""

    def kill_with_client():
        with suppress(OSError):
            connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    try:
        threading.Thread(target=kill_with_client, daemon=True).start()
        with suppress(OSError):
            connection.sendall(b"%d\n" % pid)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def receive(connection, can_serve):
    """Return the request, in the process that is to run it, with its standard streams in place."""
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as lines:
        line = lines.readline()
    if not line or not can_serve((request := json.loads(line))["env"]):
        with suppress(OSError):
            connection.sendall(b"\n")
        os._exit(0)
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if pid:
        supervise(connection, pid)
    connection.close()
    return request


def run(request):
    """Run a script, or `-P -m MODULE`, as the interpreter would."""
    os.chdir(request["cwd"])
    os.setpriority(os.PRIO_PROCESS, 0, request["niceness"])
    reread_hub_variables()
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    match request["arguments"]:
        case ["-P", "-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case arguments:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")


def main():
    listener, launcher, before = socket.socket(fileno=int(sys.argv[1])), sys.argv[2], dict(os.environ)
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    sys.modules["transformers.conversion_mapping"].get_checkpoint_conversion_mapping("llama")  # compiles 1,000 patterns
    gc.freeze()  # a collection in a forked process would otherwise copy every page
    gc.enable()
    added = {name: value for name, value in os.environ.items() if name not in before}  # by the libraries
    request = receive(accept(listener), lambda wanted: fixed_part(added | wanted) == fixed_part(added | before))
    os.environ.clear()
    os.environ.update(added | request["env"])
    sys.executable = launcher
    run(request)


if __name__ == "__main__":
    main()
