"""The built-in set's comparison questions. The No question is the Yes question with its two things swapped."""

from dataclasses import dataclass
from itertools import combinations

from nasa.data.builtin.pairs import Half, Pair, fill, generate, split_commas, take_half
from nasa.data.stable_random import StableRandom


@dataclass(frozen=True, slots=True)
class Scale:
    """Things in rising order, far enough apart that the order is beyond doubt."""

    name: str
    things: str
    more: tuple[str, ...]
    less: tuple[str, ...]
    count: int


SCALES = (
    Scale(
        "weight",
        "ant, mouse, pigeon, cat, sheep, horse, elephant, blue whale",
        ("Is a/an {0} heavier than a/an {1}?", "Does an adult {0} weigh more than an adult {1}?"),
        ("Is a/an {0} lighter than a/an {1}?", "Does an adult {0} weigh less than an adult {1}?"),
        14,
    ),
    Scale(
        "size",
        "grain of sand, pea, golf ball, basketball, refrigerator, bus, football stadium, mountain",
        ("Is a/an {0} bigger than a/an {1}?", "Does a/an {0} take up more space than a/an {1}?"),
        ("Is a/an {0} smaller than a/an {1}?", "Does a/an {0} take up less space than a/an {1}?"),
        14,
    ),
    Scale(
        "duration",
        "second, minute, hour, day, week, month, year, decade, century",
        ("Is one {0} longer than one {1}?", "Does one {0} last longer than one {1}?"),
        ("Is one {0} shorter than one {1}?", "Is one {0} a shorter time than one {1}?"),
        14,
    ),
    Scale(
        "length",
        "millimetre, centimetre, inch, foot, metre, kilometre, mile",
        ("Is one {0} longer than one {1}?", "Is one {0} a greater distance than one {1}?"),
        ("Is one {0} shorter than one {1}?", "Is one {0} a smaller distance than one {1}?"),
        10,
    ),
    Scale(
        "date",
        """the building of the Great Pyramid, the death of Julius Caesar, the Black Death,
        the French Revolution, the First World War, the first Moon landing, the launch of the iPhone""",
        ("Did {0} come after {1}?", "Was {0} more recent than {1}?"),
        ("Did {0} come before {1}?", "Was {0} earlier than {1}?"),
        10,
    ),
)
_NUMBERS = Scale(
    "number",
    "",
    ("Is {0} greater than {1}?", "Is {0} larger than {1}?", "Is {0} a bigger number than {1}?"),
    ("Is {0} less than {1}?", "Is {0} smaller than {1}?", "Is {0} a lower number than {1}?"),
    38,
)


def pairs(half: Half) -> list[Pair]:
    result = generate(_numbers, half, _NUMBERS.name, _NUMBERS.count)
    for scale in SCALES:
        rng = StableRandom("scale", scale.name, half)
        couples = take_half(combinations(split_commas(scale.things), 2), half, scale.name)[: scale.count]
        result += [_compare(scale, low, high, rng) for low, high in couples]
    return result


def _numbers(rng: StableRandom) -> Pair:
    top = rng.pick((20, 100, 100, 1000))
    low = rng.between(1, top - 1)
    return _compare(_NUMBERS, str(low), str(rng.between(low + 1, top)), rng)


def _compare(scale: Scale, low: str, high: str, rng: StableRandom) -> Pair:
    phrasing = rng.pick(scale.more + scale.less)
    first, second = (high, low) if phrasing in scale.more else (low, high)
    return Pair(f"{low} < {high}", fill(phrasing, first, second), fill(phrasing, second, first))
