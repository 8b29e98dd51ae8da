"""The API keys: those in NASA_API_KEYS, and those in a file that may change while the service runs."""

import hashlib
import hmac
import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

from nasa.core.errors import OptionError
from nasa.core.files import cause_of
from worker.settings import Settings
from worker.timer import FAILURES

SCOPES = ("decide", "jobs", "review", "metrics", "admin")
_SCOPE = f"(?:{'|'.join(SCOPES)})"
_ENTRY = re.compile(rf"(?P<key>[!-9;-~]+)(?::(?P<scopes>{_SCOPE}(?:\+{_SCOPE})*)(?::(?P<name>[\w.@-]{{1,64}}))?)?")
_log = logging.getLogger(__name__)


class Key(NamedTuple):
    digest: bytes
    scopes: frozenset[str]
    name: str | None


class ApiKeys:
    """Entries of `KEY`, which has all scopes, `KEY:SCOPE+SCOPE` or `KEY:SCOPE+SCOPE:NAME`."""

    def __init__(self, settings: Settings) -> None:
        self._listed = settings.api_keys.get_secret_value() if settings.api_keys else ""
        self._file = settings.api_keys_file
        self.are_required = bool(self._listed or self._file)
        """Whether callers need a key. They still do once the file has lost its last one."""
        try:
            self._applied = self._last_read = self._read_file()
        except OSError as error:
            raise OptionError(f"Cannot read NASA_API_KEYS_FILE, {self._file}: {cause_of(error)}.") from error
        self._keys, faults = self._parse(self._applied)
        if faults:
            raise OptionError(faults[0])
        if self.are_required and not self._keys:
            raise OptionError(f"NASA_API_KEYS{'_FILE' * bool(self._file)} is set, but holds no key.")

    def find(self, given: str) -> Key | None:
        digest = _digest(given)
        # Every stored digest is compared in constant time, so timing reveals no key.
        matches = [key for key in self._keys if hmac.compare_digest(key.digest, digest)]
        return matches[0] if matches else None

    def reload_keys(self) -> None:
        """Follow the file. A text counts once it has been read twice, since a half-written entry could lack its scopes.

        A faulty entry is left out and the others count, so that a slip on one line keeps no withdrawn key alive.
        """
        before, self._last_read = self._last_read, self._read_file()
        if before == self._last_read != self._applied:
            self._applied = before
            self._keys, faults = self._parse(before)
            _log.info("The keys were read again", extra={"keys": len(self._keys)})
            for fault in faults:
                FAILURES["reload_keys"] += 1
                _log.error("A key was left out", extra={"cause": fault})

    def _read_file(self) -> str:
        return self._file.read_text("utf-8-sig", "replace") if self._file else ""

    def _parse(self, file_text: str) -> tuple[list[Key], list[str]]:
        """Return the keys, and a message for each entry that is at fault. No message quotes its entry."""
        keys: dict[bytes, Key] = {}
        faults = []
        for place, entry in self._entries(file_text):
            if not (match := _ENTRY.fullmatch(entry)):
                faults.append(
                    f"{place} is not KEY, KEY:SCOPE+SCOPE or KEY:SCOPE+SCOPE:NAME. A key is ASCII with no space, comma "
                    f"or colon, the scopes are {', '.join(SCOPES)}, and a name has up to 64 letters, digits and ._-@."
                )
                continue
            key = Key(
                _digest(match["key"]),
                frozenset(match["scopes"].split("+") if match["scopes"] else SCOPES),
                match["name"],
            )
            earlier = keys.get(key.digest, key)
            if earlier.name == key.name:
                keys[key.digest] = key._replace(scopes=key.scopes | earlier.scopes)
            else:
                faults.append(f"{place} repeats a key under another name.")
        return list(keys.values()), faults

    def _entries(self, file_text: str) -> Iterator[tuple[str, str]]:
        entries = [(f"Entry {n} of NASA_API_KEYS", entry) for n, entry in enumerate(self._listed.split(","), 1)]
        for number, line in enumerate(file_text.splitlines(), 1):
            uncommented = re.sub(r"^\s*#.*|\s#.*", "", line)
            entries += [(f"Line {number} of NASA_API_KEYS_FILE", entry) for entry in uncommented.split(",")]
        return ((place, entry.strip()) for place, entry in entries if entry.strip())


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
