"""`nasa.json`, which tells a program how to get the delta's decisions from an export. docs/formats.md describes it."""

from dataclasses import replace

import numpy as np

from nasa.backends.exported import as_exported, log_probabilities
from nasa.core.arrays import Floats
from nasa.core.items import Item
from nasa.core.options import Chunk
from nasa.core.template import CANDIDATE, CONTEXT, QUESTION, Template
from nasa.core.values import FrozenModel, omitted
from nasa.delta.file import Delta
from nasa.delta.manifest import Base
from nasa.prompting.export import ChatForm, prompt_pieces, reply_words, with_marks
from nasa.prompting.prompter import Prompter
from nasa.prompting.prompts import Prompt, Spellings
from nasa.stats.calibration import Calibration

FORMAT_VERSION = 3
_UNFOLDED_VERSION = 2
"""The version of a file that has no `chat`, which programs that were written for it can read."""


class PromptLayout(FrozenModel):
    """The five parts of a prompt, in order. The context or the candidate is left out where an item has none."""

    prefix: str
    context: str = CONTEXT
    question: str = QUESTION
    candidate: str = CANDIDATE
    suffix: str


class Example(FrozenModel):
    """One item with its tokens and its answer, to check another server against."""

    question: str
    context: str | None
    candidate: str | None
    """The context and the candidate are null if the prompt does not show them."""
    fields: dict[str, str] | None = omitted(None)
    input_ids: tuple[int, ...]
    logit: float
    probability: float
    """The probability of Yes, or of the first option."""


class Reply(FrozenModel):
    answer: str
    text: str
    id: int
    probability: float
    """Its probability for the example."""


class Chat(FrozenModel):
    """How a folded read-out is asked through its chat template."""

    pieces: tuple[str, ...]
    """The user's message: fixed text, then the name of a field whose text goes there, and so on in turn."""
    example: str
    replies: tuple[Reply, ...]
    answer_above: float | None
    """For a choice or a score with an error budget, the probability that the likeliest reply must exceed."""


class ServingConfig(FrozenModel):
    format_version: int
    delta: str
    base: Base
    template: Template
    prompt: PromptLayout | None
    """It is null for a template with a layout, which has `pieces`, and for a choice or a score."""
    yes_ids: tuple[int, ...]
    no_ids: tuple[int, ...]
    pieces: tuple[str, ...] | None = omitted(None)
    """The prompt of a layout: fixed text, then the name of a field whose text goes there, and so on in turn."""
    spellings: tuple[Spellings, ...] | None = omitted(None)
    """The token sequences of Yes and of No, in place of `yes_ids` and `no_ids`, for label words of several tokens."""
    chunk: Chunk | None = omitted(None)
    calibration: Calibration
    example: Example
    chat: Chat | None = omitted(None)


def serving_config(
    delta: Delta, prompter: Prompter, item: Item, prompt: Prompt, scores: Floats, form: ChatForm | None, ids: list[int]
) -> ServingConfig:
    """Describe the export with an example: an item, its prompt and the delta's scores of it. `ids` are the replies."""
    manifest = delta.manifest
    template = manifest.template
    fit = manifest.question.fit
    values = template.values(item)
    log_probs = log_probabilities(manifest, scores)[0]
    probabilities = np.exp(log_probs)

    chat = None
    if form:
        replies = zip(reply_words(manifest.question).items(), ids, probabilities, strict=True)
        chat = Chat(
            pieces=form.pieces,
            example=form.message(values),
            replies=[Reply(answer=answer, text=text, id=id_, probability=p) for (answer, text), id_, p in replies],
            answer_above=fit.calibration.budget.answer_above if fit and fit.calibration.budget else None,
        )
        prompt = replace(prompt, yes_ids=() if fit else (ids[0],), no_ids=() if fit else (ids[1],), spellings=())

    pieces = prompt_pieces(prompter, with_marks(template, Item(""), template.fields or ["question"]), delta)
    layout = PromptLayout(prefix=pieces[0].removesuffix(QUESTION.partition("{")[0]), suffix=pieces[-1])
    return ServingConfig(
        format_version=FORMAT_VERSION if chat else _UNFOLDED_VERSION,
        delta=delta.id,
        base=manifest.base,
        template=template,
        prompt=None if template.has_layout or fit else layout,
        yes_ids=prompt.yes_ids,
        no_ids=prompt.no_ids,
        pieces=pieces if template.has_layout and not fit else None,
        spellings=prompt.spellings or None,
        chunk=manifest.chunk,
        calibration=as_exported(delta).manifest.calibration,
        example=Example(
            question=item.question,
            context=values.get("context") or None,
            candidate=values.get("candidate") or None,
            fields=values if template.has_layout else None,
            input_ids=prompt.input_ids,
            logit=log_probs[0] - log_probs[1] if chat else scores[0, 0],
            probability=probabilities[0],
        ),
        chat=chat,
    )
