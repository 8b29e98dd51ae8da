"""Making the built-in set's Yes and No questions from a table that gives each subject one value."""

from dataclasses import dataclass

from nasa.data.builtin.pairs import HALVES, Half, Pair, fill, split_commas
from nasa.data.stable_random import StableRandom


@dataclass(frozen=True, slots=True)
class Table:
    """Facts of one kind. No value in the table may be true, even arguably, of another value's subject."""

    name: str
    phrasings: tuple[str, ...]
    """Questions with the subject as {0} and the value as {1}."""
    rows: str
    """Entries of the form "subject | subject = value", with commas between them."""

    def facts(self) -> list[tuple[str, str]]:
        entries = (entry.split(" = ") for entry in split_commas(self.rows))
        return [(subject, value) for subjects, value in entries for subject in subjects.split(" | ")]

    def facts_of(self, half: Half) -> list[tuple[str, str]]:
        rng = StableRandom("table", self.name)
        # Alternating in order of value gives each half its part of every value.
        values = rng.shuffled(dict.fromkeys(value for _, value in self.facts()))
        ordered = sorted(rng.shuffled(self.facts()), key=lambda fact: values.index(fact[1]))
        return ordered[HALVES.index(half) :: 2]

    def pairs(self, half: Half) -> list[Pair]:
        facts, rng = self.facts_of(half), StableRandom("table", self.name, half)
        pairs = []
        for (subject, right), wrong in zip(facts, _deranged([v for _, v in facts], rng), strict=True):
            phrasing = rng.pick(self.phrasings)
            yes, no = fill(phrasing, subject, right), fill(phrasing, subject, wrong)
            pairs.append(Pair(f"{self.name}: {subject}", yes, no))
        return pairs


def _deranged(right: list[str], rng: StableRandom) -> list[str]:
    """Move every value to another value's place, so that each is asked as often wrongly as rightly.

    Equal values must be adjacent, and none may fill more than half of the list.
    """
    shift = max(map(right.count, right))
    if 2 * shift > len(right):
        raise AssertionError(f"One value fills more than half of {right}.")
    wrong = right[shift:] + right[:shift]
    for _ in range(4 * len(right)):
        a, b = rng.below(len(right)), rng.below(len(right))
        if wrong[a] != right[b] and wrong[b] != right[a]:
            wrong[a], wrong[b] = wrong[b], wrong[a]
    return wrong
