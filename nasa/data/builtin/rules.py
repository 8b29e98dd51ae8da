"""The built-in set's questions that are made by rule: arithmetic, comparisons, deduction and reading."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from nasa.data.builtin.pairs import HALVES, Half, Pair, ask, fill, split_commas
from nasa.data.stable_random import StableRandom

_NAMES = split_commas(
    """Anna, Ben, Carla, David, Elena, Felix, Grace, Hassan, Irene, Jack, Keiko, Leo, Maria, Noah, Olga,
    Pablo, Rosa, Sam, Tara, Victor, Wei, Yusuf, Zoe, Priya"""
)
"""The made-up people of the logic and context items."""


@dataclass(frozen=True, slots=True)
class Rule:
    """A way to draw pairs. A fact's hash fixes its half, whichever rule made it."""

    name: str
    draw: Callable[[StableRandom], Pair]
    count: int

    def pairs(self, half: Half) -> list[Pair]:
        rng = StableRandom("generate", self.name, half)
        by_fact: dict[str, Pair] = {}
        while len(by_fact) < self.count:
            pair = self.draw(rng)
            if StableRandom("half", pair.fact).pick(HALVES) == half:
                by_fact.setdefault(pair.fact, pair)
        return list(by_fact.values())


# Arithmetic. 3 + 4, 4 + 3 and 7 - 4 are one fact, so they fall in the same half.

_PLUS = (
    "Is {0} + {1} equal to {2}?",
    "Does {0} plus {1} equal {2}?",
    "Is the sum of {0} and {1} equal to {2}?",
    "If you add {0} and {1}, do you get {2}?",
)
_MINUS = (
    "Is {0} - {1} equal to {2}?",
    "Does {0} minus {1} equal {2}?",
    "If you start with {0} and take away {1}, are you left with {2}?",
)
_TIMES = (
    "Is {0} times {1} equal to {2}?",
    "Does {0} multiplied by {1} equal {2}?",
    "Is the product of {0} and {1} equal to {2}?",
)
_DIVIDED = ("Is {0} divided by {1} equal to {2}?", "If you divide {0} by {1}, do you get {2}?")
_EVEN = ("Is {0} an even number?", "Is the number {0} even?")
_ODD = ("Is {0} an odd number?", "Is the number {0} odd?")


def _sum(rng: StableRandom) -> Pair:
    a, b = rng.shuffled((rng.between(4, 40), rng.between(4, 12)))
    fact = _in_order(a, " + ", b)
    error = rng.pick((-3, -2, -1, 1, 2, 3))
    if rng.below(2):
        return ask(fact, rng.pick(_PLUS), a, b, yes=a + b, no=a + b + error)
    return ask(fact, rng.pick(_MINUS), a + b, b, yes=a, no=a + error)


def _product(rng: StableRandom) -> Pair:
    a = rng.between(2, 12)
    b = rng.between(2, 12)
    fact = _in_order(a, " * ", b)
    # A wrong product is also in the times table. An arbitrary number would often be a tell-tale prime.
    other = rng.pick([near for near in (a - 2, a - 1, a + 1, a + 2) if near > 1])
    if rng.below(3):
        return ask(fact, rng.pick(_TIMES), a, b, yes=a * b, no=other * b)
    return ask(fact, rng.pick(_DIVIDED), a * b, b, yes=a, no=other)


def _parity(rng: StableRandom) -> Pair:
    even = 2 * rng.between(1, 49)
    phrasing = rng.pick(_EVEN + _ODD)
    return ask(f"{even} is even", phrasing, yes=even, no=even + 1, inverts=phrasing in _ODD)


def _in_order(first: Any, link: str, second: Any) -> str:
    return link.join(map(str, sorted([first, second])))


ARITHMETIC = (Rule("sum", _sum, 58), Rule("product", _product, 28), Rule("parity", _parity, 14))


# Comparisons. The No question is the Yes question with its two things swapped.


@dataclass(frozen=True, slots=True)
class Scale:
    """Things in rising order, far enough apart that the order is beyond doubt."""

    name: str
    things: str
    more: tuple[str, ...]
    less: tuple[str, ...]
    count: int

    def pairs(self, half: Half) -> list[Pair]:
        couples = StableRandom("share", self.name).shuffled(combinations(split_commas(self.things), 2))
        rng = StableRandom("scale", self.name, half)
        return [self.compare(low, high, rng) for low, high in couples[HALVES.index(half) :: 2][: self.count]]

    def compare(self, low: object, high: object, rng: StableRandom) -> Pair:
        phrasing = rng.pick(self.more + self.less)
        return ask(f"{low} < {high}", phrasing, yes=high, no=low, inverts=phrasing in self.less)


_NUMBERS = Scale(
    "number",
    "",
    ("Is {0} greater than {1}?", "Is {0} larger than {1}?", "Is {0} a bigger number than {1}?"),
    ("Is {0} less than {1}?", "Is {0} smaller than {1}?", "Is {0} a lower number than {1}?"),
    38,
)


def _numbers(rng: StableRandom) -> Pair:
    top = rng.pick((20, 100, 100, 1000))
    low = rng.between(1, top - 1)
    return _NUMBERS.compare(low, rng.between(low + 1, top), rng)


COMPARISON = (
    Rule(_NUMBERS.name, _numbers, _NUMBERS.count),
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


# Deduction. Every No is refuted by the premises, and not merely left open.

_OPPOSITES = (
    ("taller", "shorter"),
    ("older", "younger"),
    ("faster", "slower"),
    ("richer", "poorer"),
    ("stronger", "weaker"),
)
_CHAINS = (
    "{a} is {up} than {b}, and {b} is {up} than {c}. Is {0} {asked} than {1}?",
    "If {a} is {up} than {b} and {b} is {up} than {c}, is {0} {asked} than {1}?",
)
_CONVERSES = (
    "{a} is {up} than {c}. Is {0} {asked} than {1}?",
    "Given that {a} is {up} than {c}, is {0} {asked} than {1}?",
)
_GROUPS = split_commas("choir, chess club, rowing team, book club, band, drama class, garden club, film society")
_TRAITS = split_commas("left-handed, a student, a vegetarian, over thirty, a good swimmer, married, an early riser")
_SYLLOGISMS = (
    "{premises} {name} is in the {0}. Is {name} {trait}?",
    "{name} belongs to the {0}. {premises} Does that mean {name} is {trait}?",
)
_THINGS = split_commas("key, coin, ring, letter, ticket, map, photo, passport")
_PLACES = split_commas("drawer, box, bag, cupboard, basket, suitcase")
_ELIMINATIONS = (
    "The {thing} is in either the {a} or the {b}. It is not in the {empty}. Is it in the {0}?",
    "The {thing} is in the {a} or in the {b}. If it is not in the {empty}, is it in the {0}?",
)
# Here the place that the premise names gets the Yes, so a repeated word does not signal No.
_EXCLUSIONS = (
    "The {thing} is in either the {a} or the {b}. It is not in the {empty}. Can we rule out the {0}?",
    "The {thing} is in the {a} or in the {b}. If it is not in the {empty}, is the {0} the wrong place?",
)
_DAYS = split_commas("Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday")
_ACTIONS = (
    ("wears a hat", "wear a hat"),
    ("takes the bus", "take the bus"),
    ("stays at home", "stay at home"),
    ("drinks tea", "drink tea"),
    ("walks to work", "walk to work"),
)
_HABITS = (
    "{name} {habits}. Today is {0}. Will {name} {do} today?",
    "{name} {habits}. If it is {0}, does {name} {do}?",
)


def _ordering(rng: StableRandom) -> Pair:
    a, b, c = rng.sample(_NAMES, 3)
    scale = rng.pick(_OPPOSITES)
    up = rng.pick(scale)
    asked = rng.pick(scale)
    phrasing = rng.pick(_CHAINS + _CONVERSES)
    fact = f"{_in_order(a, ' and ', c)}: {scale[0]}"
    return ask(fact, phrasing, yes=a, no=c, a=a, b=b, c=c, up=up, asked=asked, inverts=asked != up)


def _syllogism(rng: StableRandom) -> Pair:
    name = rng.pick(_NAMES)
    trait = rng.pick(_TRAITS)
    group, other = rng.sample(_GROUPS, 2)
    # Both questions hold the same "everyone" and "nobody", so that neither word signals the label.
    premises = " ".join(rng.shuffled([f"Everyone in the {group} is {trait}.", f"Nobody in the {other} is {trait}."]))
    fact = f"{_in_order(group, ' and ', other)}: {trait}"
    return ask(fact, rng.pick(_SYLLOGISMS), yes=group, no=other, premises=premises, name=name, trait=trait)


def _elimination(rng: StableRandom) -> Pair:
    thing = rng.pick(_THINGS)
    a, b = rng.sample(_PLACES, 2)
    empty, full = rng.shuffled((a, b))
    phrasing = rng.pick(_ELIMINATIONS + _EXCLUSIONS)
    fact = f"{thing}: {_in_order(a, ' or ', b)}"
    return ask(fact, phrasing, yes=full, no=empty, inverts=phrasing in _EXCLUSIONS, thing=thing, a=a, b=b, empty=empty)


def _habit(rng: StableRandom) -> Pair:
    name = rng.pick(_NAMES)
    does, do = rng.pick(_ACTIONS)
    always, never = rng.sample(_DAYS, 2)
    habits = " and ".join(rng.shuffled([f"always {does} on {always}s", f"never {does} on {never}s"]))
    fact = f"{do}: {_in_order(always, ' and ', never)}"
    return ask(fact, rng.pick(_HABITS), yes=always, no=never, name=name, habits=habits, do=do)


LOGIC = (
    Rule("order", _ordering, 40),
    Rule("syllogism", _syllogism, 20),
    Rule("elimination", _elimination, 20),
    Rule("rule", _habit, 20),
)


# Reading. The wrong value is in the context too, so spotting a word is not enough.


@dataclass(frozen=True, slots=True)
class Scene:
    """A setting in which each person has exactly one value. In the phrasings {0} is who and {1} is what."""

    opening: str
    statement: str
    questions: tuple[str, ...]
    values: str


_SCENES = (
    Scene(
        "Some friends each bought one thing at the market.",
        "{0} bought {1}.",
        ("Did {0} buy {1}?", "Was it {0} who bought {1}?"),
        "a melon, a scarf, a basket, a candle, a teapot, a notebook, a lamp, a hat",
    ),
    Scene(
        "The cousins have all settled in different cities.",
        "{0} lives in {1}.",
        ("Does {0} live in {1}?", "Is {1} where {0} lives?"),
        "Lisbon, Toronto, Nairobi, Oslo, Sydney, Lima, Seoul, Dublin",
    ),
    Scene(
        "Each of the neighbours has a single pet.",
        "{0} has a/an {1}.",
        ("Does {0} have a/an {1}?", "Is {0}'s pet a/an {1}?"),
        "cat, dog, rabbit, parrot, hamster, turtle, goldfish, pony",
    ),
    Scene(
        "At the reunion, old classmates talked about their jobs.",
        "{0} works as a/an {1}.",
        ("Is {0} a/an {1}?", "Does {0} work as a/an {1}?"),
        "nurse, pilot, baker, lawyer, farmer, plumber, architect, librarian",
    ),
    Scene(
        "The guests reached the hotel on different days.",
        "{0} arrived on {1}.",
        ("Did {0} arrive on {1}?", "Was {1} the day that {0} arrived?"),
        "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday",
    ),
    Scene(
        "Everyone in the band plays just one instrument.",
        "{0} plays the {1}.",
        ("Does {0} play the {1}?", "Is the {1} played by {0}?"),
        "piano, violin, guitar, flute, trumpet, cello, clarinet, saxophone",
    ),
    Scene(
        "The final scores of the quiz were read out.",
        "{0} scored {1} points.",
        ("Did {0} score {1} points?", "Was {0}'s score {1}?"),
        "12, 15, 18, 21, 24, 27, 33, 40",
    ),
    Scene(
        "Each cyclist painted a bicycle in one colour.",
        "{0} chose {1}.",
        ("Did {0} choose {1}?", "Is {0}'s bicycle {1}?"),
        "red, blue, green, yellow, black, white, orange, purple",
    ),
    Scene(
        "At lunch, everybody ordered one dish.",
        "{0} had the {1}.",
        ("Did {0} order the {1}?", "Was the {1} for {0}?"),
        "soup, salad, pizza, curry, omelette, steak, lasagne, burger",
    ),
    Scene(
        "The new staff were each given an office.",
        "{0} is on the {1} floor.",
        ("Is {0}'s office on the {1} floor?", "Was {0} given an office on the {1} floor?"),
        "second, third, fourth, fifth, sixth, seventh, eighth, ninth",
    ),
)


def _story(rng: StableRandom) -> Pair:
    scene = rng.pick(_SCENES)
    size = rng.between(2, 3)
    names = rng.sample(_NAMES, size)
    values = rng.sample(split_commas(scene.values), size)
    statements = [fill(scene.statement, *assignment) for assignment in zip(names, values, strict=True)]
    context = " ".join([scene.opening, *rng.shuffled(statements)])
    pair = ask(statements[0], rng.pick(scene.questions), names[0], yes=values[0], no=values[1])
    return replace(pair, context=context)


CONTEXT = (Rule("story", _story, 100),)
