"""A request's questions, divided among the models that they name, and the response that joins their answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nasa.backends.base import Backend
from nasa.core.errors import NasaError
from nasa.core.items import Item, Orders
from nasa.predictor import Encoded, Predictor
from nasa.prompting.prompts import Prompt, all_parts, truncation_warnings, unshared_tokens
from nasa.reports.answers import AnyAnswer
from nasa.schemas.decisions import DecisionRequest, invalid_field
from nasa.schemas.responses import DecisionResponse, OutputDetails, Usage, named_answer

_CHARACTERS_PER_TOKEN = 4


@dataclass(eq=False)
class Share:
    """The questions that one model answers. It is filled in as they are tokenised, answered and logged."""

    name: str
    model: Predictor
    backend: Backend
    """The model's back end, with the request's way of splitting a long input."""
    items: Sequence[Item]
    orders: Orders
    numbers: Sequence[int] = ()
    """The places of its questions in the request."""
    prefix: str = ""
    """The words that begin an error or a warning about it."""
    unused: Sequence[str] = ()
    reads_fields: bool = False
    encoded: list[Encoded] = field(default_factory=list)
    answers: Sequence[AnyAnswer] = ()
    decision_ids: Sequence[str | None] = ()
    fallback: Predictor | None = None
    warnings: list[str] = field(default_factory=list)


def share_of(request: DecisionRequest, name: str, numbers: Sequence[int], model: Predictor, prefix: str) -> Share:
    backend = model.backend.with_chunk(request.chunk) if request.chunk else model.backend
    recipe = model.delta and model.delta.manifest.recipe
    template = backend.template
    fields = request.input_fields(template, recipe.columns if recipe else {})
    return Share(
        name,
        model,
        backend,
        request.items(template, numbers, fields),
        model.orders(request.orders),
        numbers=numbers,
        prefix=prefix,
        unused=request.unused(template, numbers, fields),
        reads_fields=fields is not None,
    )


def require_one_reading(shares: Sequence[Share]) -> None:
    """Refuse an input that is fields to one model, where another would judge all of them as one text of JSON."""
    whole = [share.name for share in shares if not share.reads_fields]
    if 0 < len(whole) < len(shares):
        raise invalid_field(
            "input",
            f"{whole[0]} has no layout, and would read the other models' fields as JSON. Ask it in another request.",
        )


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Put some words before the message of an error from this block."""
    try:
        yield
    except NasaError as error:
        error.args = (f"{prefix}{error}",)
        raise


def response(request: DecisionRequest, model: Predictor, shares: Sequence[Share]) -> DecisionResponse:
    answers = {}
    for share in shares:
        for number, answer, id_ in zip(share.numbers, share.answers, share.decision_ids, strict=True):
            giver = share.fallback if share.fallback and answer.answered_by == "fallback" else share.model
            answers[number] = named_answer(
                request.questions[number],
                answer,
                model=share.name,
                delta=giver.delta_id,
                fingerprint=giver.base.origin.fingerprint,
                decision_id=id_,
            )

    encoded = [one for share in shares for one in share.encoded]
    tokens = sum((shared_count if one.item.options else token_count)(one.prompts) for one in encoded)
    generated = sum(answer.get("reasoning_tokens", 0) for answer in answers.values())
    return DecisionResponse(
        model=request.model,
        delta=model.delta_id,
        fingerprint=model.base.origin.fingerprint,
        answers=[answers[number] for number in range(len(answers))],
        usage=Usage(
            input_tokens=tokens,
            output_tokens=generated,
            total_tokens=tokens + generated,
            output_tokens_details=OutputDetails(reasoning_tokens=generated),
        ),
        warnings=[share.prefix + warning for share in shares for warning in _warnings(share, shares)],
    )


def _warnings(share: Share, shares: Sequence[Share]) -> Iterator[str]:
    yield from share.model.answer_warnings(share.answers)
    yield from share.warnings
    yield from truncation_warnings(one.cut for one in share.encoded)
    # A key of the input that one model shows was sent for that one.
    unused = [name for name in share.unused if name == "instructions" or all(name in one.unused for one in shares)]
    if unused:
        yield f"The model's template does not show {', '.join(unused[:10])}, so that played no part."


def token_count(prompts: Sequence[Prompt]) -> int:
    """Count the tokens. Those of chat messages for an endpoint are estimated from their length."""
    return sum(len(part.input_ids) or len(part.text) // _CHARACTERS_PER_TOKEN for part in all_parts(prompts))


def shared_count(prompts: Sequence[Prompt]) -> int:
    """Count the prompts' tokens, with those that they share counted once."""
    return unshared_tokens([part.input_ids for part in all_parts(prompts)]) or token_count(prompts)
