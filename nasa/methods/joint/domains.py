"""Bringing every domain of mixed data to one threshold.

A domain that sits too far towards No costs cross-entropy little, so plain tuning corrects it slowly. Training it as if
it sat several times further out makes the push that much stronger, and this logit offset fades as the gap closes.
"""

from collections.abc import Sequence

import numpy as np

from nasa.core.arrays import Floats
from nasa.prompting.examples import Examples

_GAIN = 4
"""The multiple of a domain's gap that is added to its items' logits in the loss."""
_DOMAIN_WINDOW = 1000
"""The number of recent training items in which the domains are counted."""
_WINDOW = 32
"""The number of recent training items that are remembered for each domain."""
_PRIOR_ITEMS = 8
"""A domain's gap is shrunk as if this many more of its items had shown none."""


class DomainGaps:
    def __init__(self, recent: Sequence[tuple[str | None, bool, float]] = ()) -> None:
        self.recent = [(domain, label, logit) for domain, label, logit in recent]

    def logit_offsets(self, batch: Examples) -> Floats:
        """Return the offset to add to each item's logit in the loss. With one domain it is zero."""
        gaps: dict[str | None, list[float]] = {}
        for side in (False, True):  # label by label, or a domain with many Yes items would seem to be too high
            same_label = [(domain, logit) for domain, label, logit in self.recent if label is side]
            mean = sum(logit for _, logit in same_label) / max(len(same_label), 1)
            for domain, logit in same_label:
                gaps.setdefault(domain, []).append(logit - mean)
        shrunk = {name: sum(gap) / (len(gap) + _PRIOR_ITEMS) for name, gap in gaps.items()} if len(gaps) > 1 else {}
        return np.array([_GAIN * shrunk.get(item.domain, 0.0) for item in batch.items])

    def observe(self, batch: Examples, logit: Floats) -> None:
        self.recent += zip((item.domain for item in batch.items), batch.labels.tolist(), logit.tolist(), strict=True)
        self.recent = self.recent[-_WINDOW * len({domain for domain, _, _ in self.recent[-_DOMAIN_WINDOW:]}) :]
