"""Names for the NumPy array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Bools = NDArray[np.bool_]
Ints = NDArray[np.integer]
Texts = NDArray[Any]
"""Strings, and None where there is none."""
