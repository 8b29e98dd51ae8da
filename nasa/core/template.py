"""The template: the instruction, the two label words and the text that opens the answer."""

import hashlib
import json
import re
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, model_validator

from nasa.core.errors import OptionError, PromptError, explain
from nasa.core.files import FilePath
from nasa.core.values import FrozenModel


class Template(FrozenModel):
    """How a question is put to the model."""

    instruction: str = "You are given a question and you MUST answer with {yes} or {no}."
    """The instruction, which holds `{yes}` and `{no}` once each, where the label words go."""
    yes: str = Field("Yes", min_length=1)
    no: str = Field("No", min_length=1)
    opening: str = "Answer:"
    """The text that starts the model's turn. The label is read as the next token."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.instruction.count("{yes}") != 1 or self.instruction.count("{no}") != 1:
            raise ValueError("the instruction must hold {yes} and {no} once each, where the label words go")
        if not self.yes.strip() or not self.no.strip():
            raise ValueError("a label word must not be blank")
        if self.yes.strip().casefold() == self.no.strip().casefold():
            raise ValueError("the two label words must differ")
        return self

    def render(self) -> tuple[str, range, range]:
        """Return the instruction's text, and the character spans of the Yes word and the No word in it."""
        words = {"{yes}": self.yes.strip(), "{no}": self.no.strip()}
        text, spans = "", {}
        for piece in re.split(r"(\{yes\}|\{no\})", self.instruction.strip()):
            word = words.get(piece, piece)
            spans[piece] = range(len(text), len(text) + len(word))
            text += word
        return text, spans["{yes}"], spans["{no}"]

    def swapped(self) -> Self:
        """Return this template with the label words in each other's place."""
        other = {"{yes}": "{no}", "{no}": "{yes}"}
        instruction = re.sub(r"\{yes\}|\{no\}", lambda match: other[match[0]], self.instruction)
        return self.model_copy(update={"instruction": instruction})


BUILTIN_TEMPLATES = {
    "yes-no": Template(),
    "no-yes": Template().swapped(),
    "true-false": Template(yes="True", no="False"),
}


def find_template(source: Template | FilePath) -> Template:
    """Look a template up by name, or read it from a JSON file."""
    if isinstance(source, Template):
        return source
    if isinstance(source, str) and source in BUILTIN_TEMPLATES:
        return BUILTIN_TEMPLATES[source]
    try:
        return Template.model_validate_json(Path(source).read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise PromptError(f"The template file {source} is not valid: {explain(error)}.") from error
    except (OSError, ValueError) as error:
        names = ", ".join(BUILTIN_TEMPLATES)
        raise PromptError(
            f"The template {source} is neither a built-in name ({names}) nor a readable UTF-8 JSON file."
        ) from error


def choose_template(requested: Template | FilePath | None, delta_template: Template | None) -> Template:
    """Return the requested template, else the delta's, else the default. A delta allows no template but its own."""
    chosen = find_template(requested) if requested is not None else delta_template or Template()
    if delta_template and chosen != delta_template:
        raise OptionError(
            f"The delta was tuned and calibrated for its own template ({delta_template.render()[0]!r}), and this "
            "run has another. Use the delta's, or align again under the new one."
        )
    return chosen


def template_hash(template: Template) -> str:
    return hashlib.sha256(json.dumps(template.model_dump(), sort_keys=True).encode()).hexdigest()
