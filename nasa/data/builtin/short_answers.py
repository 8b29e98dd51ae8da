"""Short-answer questions that check tuning for harm, made from the built-in facts that tuning never sees."""

from nasa.core.items import Item
from nasa.data.builtin import geography, science
from nasa.data.builtin.pairs import fill
from nasa.data.stable_random import StableRandom

_COUNT = 48
_QUESTIONS = {
    "European capital": "What is the capital of {0}?",
    "Asian capital": "What is the capital of {0}?",
    "African capital": "What is the capital of {0}?",
    "city": "Which country is {0} in?",
    "landmark": "Which country is {0} in?",
    "element": "What is the chemical symbol for {0}?",
    "compound": "What is the chemical formula of {0}?",
    "young": "What is a young {0} called?",
}


def short_answer_items() -> list[Item]:
    items = [
        Item(fill(_QUESTIONS[table.name], subject), references=(value,))
        for table in (*geography.TABLES, *science.TABLES)
        if table.name in _QUESTIONS
        for subject, value in table.facts_of("score")
    ]
    return StableRandom("short answers").sample(items, _COUNT)
