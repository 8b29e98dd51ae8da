"""`nasa.json`: what another server needs, beside the weights, to reach the same decisions."""

from nasa.core.items import Item
from nasa.core.template import Template
from nasa.core.values import FrozenModel
from nasa.delta.file import Delta
from nasa.delta.manifest import Base
from nasa.prompting.chat import ChatTokenizer
from nasa.prompting.prompts import CANDIDATE, CONTEXT, QUESTION
from nasa.stats.calibration import Calibration
from nasa.workflows.predictor import Predictor

FORMAT_VERSION = 1
_EXAMPLE = Item("What do two teas cost?", "Tea costs 3 euros.", "6 euros")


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
    input_ids: tuple[int, ...]
    logit: float
    probability: float


class ServingConfig(FrozenModel):
    format_version: int = FORMAT_VERSION
    delta: str
    base: Base
    template: Template
    prompt: PromptLayout
    yes_ids: tuple[int, ...]
    no_ids: tuple[int, ...]
    calibration: Calibration
    example: Example


def serving_config_of(model: Predictor, chat: ChatTokenizer, delta: Delta) -> ServingConfig:
    [prompt], template = model.backend.encode([_EXAMPLE]), delta.manifest.template
    [answer] = model.answer([prompt])
    texts = {name: getattr(_EXAMPLE, name) for name in ("question", "context", "candidate")}
    return ServingConfig(
        delta=delta.id,
        base=delta.manifest.base,
        template=template,
        prompt=PromptLayout(prefix=f"{chat.head}{template.render()[0]}\n", suffix=chat.ending(template.opening)),
        yes_ids=prompt.yes_ids,
        no_ids=prompt.no_ids,
        calibration=delta.manifest.calibration,
        example=Example(**texts, input_ids=prompt.input_ids, logit=answer.logit, probability=answer.probability),
    )
