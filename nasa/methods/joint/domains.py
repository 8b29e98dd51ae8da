"""Bringing every domain of mixed data to one threshold.

A domain that sits too far towards No costs cross-entropy little, so plain tuning corrects it slowly. Training it as if
it sat several times further out makes the push that much stronger, and the handicap fades as the gap closes.
"""

from collections.abc import Sequence

import numpy as np

from nasa.core.arrays import Floats
from nasa.prompting.examples import Examples

_GAIN = 4
_REMEMBERED = 32
"""Training items, for each domain."""
_DOUBT = 8
"""A domain's gap is shrunk as if this many more of its items had shown none."""


class DomainGaps:
    def __init__(self, recent: Sequence[tuple[str | None, bool, float]] = ()) -> None:
        self.recent = [(domain, label, logit) for domain, label, logit in recent]

    def handicaps(self, batch: Examples) -> Floats:
        """What to add to each item's logit in the loss. With one domain it is zero."""
        gaps: dict[str | None, list[float]] = {}
        for side in (False, True):  # against items of the same label, so that a domain's share of Yes is no gap
            own = [(domain, logit) for domain, label, logit in self.recent if label is side]
            usual = sum(logit for _, logit in own) / max(len(own), 1)
            for domain, logit in own:
                gaps.setdefault(domain, []).append(logit - usual)
        found = {domain: sum(own) / (len(own) + _DOUBT) for domain, own in gaps.items()} if len(gaps) > 1 else {}
        return np.array([_GAIN * found.get(item.domain, 0.0) for item in batch.items])

    def observe(self, batch: Examples, logit: Floats) -> None:
        self.recent += zip((item.domain for item in batch.items), batch.labels.tolist(), logit.tolist(), strict=True)
        self.recent = self.recent[-_REMEMBERED * len({domain for domain, _, _ in self.recent[-1000:]}) :]
