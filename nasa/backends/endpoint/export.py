"""An export behind an endpoint, which is known by giving the answers that its delta recorded."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from nasa.backends.endpoint.backend import EndpointBackend
from nasa.backends.endpoint.connection import Connection, Refusal
from nasa.backends.endpoint.prompts import NEEDS_TOKENS, ChatPrompter, FoldPrompter, Labels
from nasa.backends.endpoint.remote import RemoteModel
from nasa.backends.exported import compare, is_exportable, probe_prompts
from nasa.core.errors import ChangedModelError, DeltaError, PromptError
from nasa.delta.file import Delta
from nasa.prompting.export import fold_key, reply_words

_SAME_EXPORT = 0.3
_SAME_FOLD = 0.75
"""The mean gap in log-odds up to which a server runs the export. In bfloat16 a read-out moves further than a logit."""
_SAME_PRECISION = 0.03
"""The gap up to which it counts as running in the delta's own precision, which an error budget needs."""


class ExportBackend(EndpointBackend):
    is_export = True
    _delta: Delta

    def __init__(self, served: EndpointBackend, delta: Delta) -> None:
        manifest = delta.manifest
        fitted = f"The delta {delta.id} was fitted on the weights of {manifest.base.model}"
        if not is_exportable(delta):
            raise DeltaError(f"{fitted}, and has no export. Fit one through the endpoint, with --method calibrate.")
        if not manifest.probe_scores:
            raise DeltaError(
                f"{fitted}, and records no answers to know its export by. Use the nasa.delta that "
                "`nasa export` wrote beside the weights."
            )
        if not delta.readout and isinstance(served._prompter, ChatPrompter):
            raise DeltaError(f"{fitted}, so its export must be given the same tokens. {NEEDS_TOKENS}")

        self.name = served.name
        self.origin = served.origin
        self.is_folded = bool(delta.readout)
        self._delta = delta
        self._connection = Connection(served._connection.url, served.name, served._connection.settings)
        prompter = (
            FoldPrompter(manifest.template, key=fold_key(delta))
            if delta.readout
            else served._prompter.with_template(manifest.template)
        )
        self._use(prompter.with_chunk(manifest.chunk) if manifest.chunk else prompter)
        try:
            self._remote = RemoteModel(self._connection, probe_prompts(self, manifest))
        except Refusal as refusal:
            raise DeltaError(f"{fitted}, and {self.name} is not its export: it {refusal}.") from None
        self.gap = self._checked_gap()
        if self.gap <= _SAME_PRECISION:
            self.dtype = manifest.dtype
        self._connection.fails_fast = served._connection.fails_fast

    def with_words(self, words: Sequence[str]) -> NoReturn:
        raise PromptError(f"{self.name} is an export, which gives no other replies than its own.")

    def _labels_of(self, words: Sequence[str]) -> Labels:
        if self.is_folded:
            return Labels.exactly(list(reply_words(self._delta.manifest.question).values()))
        return super()._labels_of(words)

    def _require_unchanged(self) -> None:
        self._checked_gap()

    def _checked_gap(self) -> float:
        replies, listed = self._labels.log_probs(self._remote.probe())
        gap = float(compare(self._delta, np.array(self._delta.manifest.probe_scores), replies).log_odds.mean())
        most = _SAME_FOLD if self.is_folded else _SAME_EXPORT
        if gap > most or not listed.any():
            fault = f"is {gap:.2f} away in log-odds, and {most} is allowed" if listed.any() else "gives other replies"
            raise ChangedModelError(
                f"{self.name} does not answer as the export of {self._delta.id} does: on {len(replies)} fixed items it "
                f"{fault}. Serve that export, in 16 bits or more and with its own chat template. For another model, "
                "fit a delta through the endpoint, with --method calibrate."
            )
        return gap
