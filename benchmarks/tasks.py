"""The training and test rows of the quality benchmark. No two of its uses of one file share a row."""

import json
import random
from dataclasses import dataclass
from functools import cache

from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.inputs import DATA, LARGE, SMALL, yesno
from nasa.data.answers import is_correct
from nasa.data.dataset import Dataset, load_dataset

MIXED = ("creak", "strategyqa", "strategyqa-facts")
SEEDS = (0, 1, 2)
TRIVIA_FOR_HARM = 500


@dataclass(frozen=True)
class Task:
    model: str
    train: Dataset
    test: Dataset
    seeds: tuple[int, ...] = SEEDS


@cache
def qa_rows(name: str) -> list[dict]:
    return [json.loads(line) for line in (DATA / "qa" / f"{name}.jsonl").read_bytes().splitlines()]


def creak(tests: int | None) -> Task:
    return Task(SMALL, load_dataset(yesno("creak", "train"), 1000), load_dataset(yesno("creak", "test"), tests))


def arc(tests: int | None) -> Task:
    return Task(
        SMALL, load_dataset(qa_rows("arc-easy")[:500]), load_dataset(qa_rows("arc-easy")[-300:], tests and tests // 2)
    )


def judge(tests: int | None) -> Task:
    rows = [row for row in qa_rows("triviaqa")[1000:] if _other_names(row)]
    return Task(
        SMALL, load_dataset(_judged(rows[:300], rows[600:])), load_dataset(_judged(rows[300:600], rows[600:]), tests)
    )


def mixed(tests: int | None) -> Task:
    train, test = ([yesno(name, split) for name in MIXED] for split in ("train", "test"))
    return Task(LARGE, load_dataset(train, 200), load_dataset(test, tests), seeds=(0,))


def _other_names(row: dict) -> list[str]:
    return [alias for alias in row["aliases"] if alias.casefold() != row["answer"].casefold()]


def _judged(rows: list[dict], others: list[dict]) -> list[dict]:
    """Make two items of each row, with its answer as the reference. The right candidate is one of its aliases. The near
    miss is an alias of the most similar other question's answer, so both have the same form."""
    texts = [f"{row['question']} {row['answer']}" for row in (*rows, *others)]
    vectors = TfidfVectorizer(sublinear_tf=True).fit_transform(texts)
    items, rng = [], random.Random(0)
    for row, similarity in zip(rows, (vectors[: len(rows)] @ vectors[len(rows) :].T).toarray(), strict=True):
        right = [row["answer"], *row["aliases"]]
        misses = (rng.choice(_other_names(others[index])) for index in (-similarity).argsort(kind="stable"))
        wrong = next(miss for miss in misses if not is_correct(miss, right) and not is_correct(row["answer"], [miss]))
        shared = {"context": f"The reference answer is {row['answer']}.", "question": row["question"]}
        items += [
            shared | {"candidate": rng.choice(_other_names(row)), "label": True},
            shared | {"candidate": wrong, "label": False},
        ]
    return items


def unseen_domains(tests: int | None) -> dict[str, tuple[Dataset, Dataset]]:
    """Return each domain's items to recentre on, whose labels are not used, and its items to test on."""
    return {
        "built-in": (load_dataset(None, 120, "tune"), load_dataset(None, tests or 600)),
        "StrategyQA": (
            load_dataset(yesno("strategyqa", "train"), 120),
            load_dataset(yesno("strategyqa", "test"), tests),
        ),
        "ARC-Easy": (load_dataset(qa_rows("arc-easy")[:60]), arc(tests).test),
        "BoolQ": (
            load_dataset(yesno("boolq", "train"), 60),
            load_dataset(yesno("boolq", "test"), tests // 2 if tests else 200),
        ),
    }
