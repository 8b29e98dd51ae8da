"""Celery over Redis. A message carries nothing: it wakes a worker, which takes what the database has queued."""

import logging
import queue
import threading
from contextlib import suppress

from celery import Celery

from worker.runner import Runner

_log = logging.getLogger(__name__)
_TASK = "nasa.drain"
_SOCKET_SECONDS = 2
_MAX_UNSENT = 100
_MESSAGE_SECONDS = 60


def _app(url: str) -> Celery:
    if url.startswith("rediss://") and "ssl_cert_reqs=" not in url:  # kombu would trust any certificate
        url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    app = Celery("nasa", broker=url, set_as_current=False)
    app.conf.update(
        broker_read_url=url,  # these two win over another program's CELERY_BROKER_URL
        broker_write_url=url,
        task_acks_late=False,  # a late one would run a long job again after Redis's visibility timeout
        task_ignore_result=True,
        task_publish_retry=False,
        accept_content=["json"],
        worker_disable_prefetch=True,  # a busy worker must leave the message to an idle one
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={"socket_timeout": _SOCKET_SECONDS, "socket_connect_timeout": _SOCKET_SECONDS},
    )
    return app


def _queue(job_type: str) -> str:
    return f"nasa.{job_type}"


class WakeSignal:
    """Publishes from a thread of its own, so that no request waits for a Redis that is frozen."""

    def __init__(self, url: str) -> None:
        self._app, self._unsent = _app(url), queue.Queue[str](_MAX_UNSENT)
        threading.Thread(target=self._publish, name="doorbell", daemon=True).start()

    def ring(self, job_type: str) -> None:
        with suppress(queue.Full):
            self._unsent.put_nowait(job_type)

    def _publish(self) -> None:
        for job_type in iter(self._unsent.get, None):
            try:
                with self._app.connection_for_write() as connection:
                    connection.ensure_connection(max_retries=0)
                    self._app.send_task(_TASK, queue=_queue(job_type), expires=_MESSAGE_SECONDS, connection=connection)
            except Exception as error:  # kombu and redis have no base class in common
                _log.warning(
                    "No worker was woken, so one will find the job at its next sweep", extra={"cause": str(error)}
                )


def listen(url: str, runner: Runner) -> None:
    """Start a Celery worker on a thread that ends with the process. The caller keeps the signals."""
    app = _app(url)
    app.set_default()  # the pool's threads look their task up there

    @app.task(name=_TASK, shared=False)
    def drain() -> None:
        runner.drain()

    worker = app.WorkController(
        pool_cls="threads",
        concurrency=runner.slots,
        queues=[_queue(job_type) for job_type in runner.types],
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    threading.Thread(target=worker.start, name="celery", daemon=True).start()
