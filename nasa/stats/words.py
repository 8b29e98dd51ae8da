"""How alike texts are in their words alone."""

import re
from collections.abc import Sequence

import numpy as np
import scipy  # loads a submodule on first use

from nasa.core.arrays import Floats

_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")
"""A word or a mark. In Thai, Japanese and Chinese, which have no spaces, each character counts as a word."""
_MAX_CHARACTERS = 5000


def word_kernel(texts: Sequence[str]) -> Floats:  # [texts, texts]
    """Return the cosines between the texts' sets of words, in which a rarer word weighs more."""
    numbers: dict[str, int] = {}
    words = [
        {numbers.setdefault(word, len(numbers)) for word in _WORD.findall(text[:_MAX_CHARACTERS].casefold())}
        for text in texts
    ]
    columns = np.array([number for own in words for number in own], int)
    weights = np.log((len(texts) + 1) / np.bincount(columns))[columns]
    vectors = scipy.sparse.csr_array((weights, columns, np.cumsum([0, *map(len, words)])), (len(texts), len(numbers)))
    products = (vectors @ vectors.T).toarray()
    lengths = np.sqrt(products.diagonal()).clip(min=1e-12)
    return np.asarray(products / np.outer(lengths, lengths))
