"""A job's changes as server-sent events."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import Response
from fastapi.responses import StreamingResponse
from sqlalchemy.exc import SQLAlchemyError

from worker.errors import NotFoundError
from worker.store.jobs import Jobs

EVENT_STREAM = "text/event-stream"
_POLL_SECONDS = 0.25
_POLLS_BETWEEN_PINGS = 40


def event_response(jobs: Jobs, id_: str, after: int, closing: threading.Event) -> Response:
    if jobs.events(id_, after) == ([], True):
        return Response(status_code=204)  # this is what stops a browser's EventSource from asking again
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream(jobs, id_, after, closing), media_type=EVENT_STREAM, headers=headers)


async def _stream(jobs: Jobs, id_: str, after: int, closing: threading.Event) -> AsyncIterator[str]:
    """Yield the job's events until it ends. If the stream breaks off early, the client resumes from the last id."""
    polls = 0
    with suppress(SQLAlchemyError, NotFoundError):
        while not closing.is_set():
            events, ended = await asyncio.to_thread(jobs.events, id_, after)
            for number, state in events:
                yield f"id: {(after := number)}\ndata: {state.model_dump_json()}\n\n"
            if ended:
                return
            if (polls := polls + 1) % _POLLS_BETWEEN_PINGS == 0:
                yield ": waiting\n\n"
            await asyncio.sleep(_POLL_SECONDS)
