"""Names for heads, and for the weights of a head that a delta changes."""

import re
from typing import Literal, NamedTuple, Self


class Head(NamedTuple):
    layer: int
    head: int


class HeadSlice(NamedTuple):
    """The query rows of one head, or the key rows of one key head, which a group of heads may share."""

    layer: int
    kind: Literal["q", "k"]
    number: int

    @property
    def name(self) -> str:
        return f"layers.{self.layer}.{self.kind}.{self.number}"

    @classmethod
    def parse(cls, name: str) -> Self:
        match = re.fullmatch(r"layers\.(0|[1-9][0-9]*)\.([qk])\.(0|[1-9][0-9]*)", name)
        if not match:
            raise ValueError(f"the tensor {name} names no head")
        return cls(int(match[1]), "q" if match[2] == "q" else "k", int(match[3]))
