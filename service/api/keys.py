"""The API keys: those in NASA_API_KEYS, and those in a file that may change while the service runs.

A key with no scopes has them all, so a stray word must never be taken for one. No message quotes an entry.
"""

import hashlib
import logging
import re
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import NamedTuple

from nasa.core.errors import OptionError
from nasa.core.files import cause_of
from worker.settings import Settings
from worker.timer import FAILURES

SCOPES = ("decide", "jobs", "review", "metrics", "admin")
_MAX_NAME = 30
"""A name is shown to others. This limit refuses a usual secret that was put in its place."""
_MIN_UNGUESSABLE = 16
_log = logging.getLogger(__name__)


class Key(NamedTuple):
    """A caller, as its key describes it."""

    digest: bytes
    scopes: frozenset[str]
    name: str | None

    @property
    def id(self) -> Hashable:
        """What has a share of each queue. Keys with one name are one caller."""
        return self.name or self.digest

    @property
    def may_read_log(self) -> bool:
        return self.allows("review")

    def allows(self, scope: str) -> bool:
        return scope in self.scopes or "admin" in self.scopes


ANYONE = Key(b"", frozenset(SCOPES), None)
"""The caller of a service that has no keys."""


class ApiKeys:
    def __init__(self, settings: Settings) -> None:
        self._listed = settings.api_keys.get_secret_value() if settings.api_keys else ""
        self._file = settings.api_keys_file
        self.are_required = bool(self._listed or self._file)
        """Whether callers need a key. They still do once the file has lost its last one."""
        text = self._read_file()
        self._last_read: str | None = text
        if faults := self._apply(text):
            raise OptionError(faults[0])
        if self.are_required and not self._keys:
            raise OptionError(f"NASA_API_KEYS{'_FILE' if self._file else ''} is set, but holds no key.")

    def find(self, given: str) -> Key | None:
        return self._keys.get(_digest(given))  # only digests are compared, so timing reveals no key

    def reload_keys(self) -> None:
        """Follow the file. A text counts once it has been read twice, so that a half-written one locks nobody out.

        A faulty entry is left out and the others count, so that a slip on one line keeps no withdrawn key alive.
        """
        before = self._last_read
        try:
            self._last_read = text = self._read_file()
        except OptionError as error:
            self._last_read = None
            FAILURES["reload_keys"] += 1
            if before is not None:
                _log.error("The last keys stay in use", extra={"cause": str(error)})
            return
        if before == text != self._applied:
            for fault in self._apply(text):
                FAILURES["reload_keys"] += 1
                _log.error("A key was left out", extra={"cause": fault})
            _log.info("The keys were read again", extra={"keys": len(self._keys)})

    def _read_file(self) -> str:
        try:
            return self._file.read_text("utf-8-sig", "replace") if self._file else ""
        except OSError as error:
            raise OptionError(f"Cannot read NASA_API_KEYS_FILE, {self._file}: {cause_of(error)}.") from error

    def _apply(self, file_text: str) -> list[str]:
        """Put the keys in force, and return a message for each entry that is at fault."""
        keys: dict[bytes, Key | None] = {}
        faults = []
        for place, entry, fault in chain(_in_variable(self._listed), _in_file(file_text)):
            secret, has_scopes, rest = entry.partition(":")
            scopes, has_name, name = rest.partition(":")
            key = Key(
                _digest(secret), frozenset(scopes.split("+") if has_scopes else SCOPES), name if has_name else None
            )
            if fault := fault or _fault_of(key, secret, keys.get(key.digest, key)):
                faults.append(f"{place} {fault}. An entry is KEY:SCOPE+SCOPE, with :NAME after it if it has one.")
            keys[key.digest] = None if fault else key
        self._keys = {digest: key for digest, key in keys.items() if key}
        self._applied = file_text
        return faults


def _in_variable(listed: str) -> Iterator[tuple[str, str, str | None]]:
    """Yield each entry's place, its text, and any fault that shows from where it stands."""
    before = ""
    for number, entry in enumerate(map(str.strip, listed.split(",")), 1):
        is_scope = ":" in before and set(entry.split("+")) <= set(SCOPES)
        is_name = before.count(":") == 2 and ":" not in entry and len(entry) < _MIN_UNGUESSABLE
        if entry:
            fault = "looks like more of the entry before it, and would be a key with all scopes"
            yield f"Entry {number} of NASA_API_KEYS", entry, fault if is_scope or is_name else None
            before = entry


def _in_file(text: str) -> Iterator[tuple[str, str, str | None]]:
    for number, line in enumerate(text.splitlines(), 1):
        fault = None
        if not (entry := re.sub(r"^\s*#.*|\s#.*", "", line).strip()):
            continue
        if "\0" in entry:
            fault = "is not UTF-8"
        elif re.search(r"""["',]|^NASA_API_KEYS=""", entry):
            fault = "holds a quote, a comma or a variable's name, where each line has one plain entry"
        elif ":" not in entry:
            fault = "gives no scope, which in a file every key needs. For all of them, add :admin"
        yield f"Line {number} of NASA_API_KEYS_FILE", entry, fault


def _fault_of(key: Key, secret: str, earlier: Key | None) -> str | None:
    if key != earlier:
        return "repeats a key with other scopes or another name"
    if not re.fullmatch(r"[!-~]+", secret):
        return "has a key that is empty, is not ASCII or holds a space"
    if key.scopes.difference(SCOPES):
        return f"has a scope that is none of {', '.join(SCOPES)}"
    if key.name is not None and not re.fullmatch(rf"[\w.@-]{{1,{_MAX_NAME}}}", key.name):
        return f"has a name that is not 1 to {_MAX_NAME} letters, digits and ._-@"
    return None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
