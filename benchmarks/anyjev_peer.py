"""AnyJev with no labels, on the model and the rows of `benchmarks.choices`. It needs `pip install anyjev==0.3.0`."""

from anyjev import Decider, Question
from anyjev.backends.hf import HFBackend
from scipy.stats import binomtest

from benchmarks.choices import BASE_ROWS
from benchmarks.inputs import DATA, SMALL, machine
from nasa.data.dataset import load_dataset


def main() -> None:
    print(machine())
    backend = HFBackend(SMALL, device="cpu", dtype="float32")
    for task in ("nli", "banking10"):
        items = load_dataset(DATA / "choice" / f"{task}.test.jsonl", BASE_ROWS, type="choice").items
        # It corrects a question's prior over a batch, so the part of a question that varies goes with the context.
        text = items[0].question.partition("?")[0] + "?"
        own = [item.question.removeprefix(text).strip() for item in items]
        states = [
            f"Context: {item.context}\nStatement: {rest}" if rest else item.context
            for item, rest in zip(items, own, strict=True)
        ]
        answers = Decider(backend, shared_prefix=True).decide_batch(states, Question.choice(text, items[0].choices))
        result = binomtest(sum(one.argmax == item.label for one, item in zip(answers, items, strict=True)), len(items))
        low, high = result.proportion_ci(method="wilson")
        print(f"{task}: accuracy {result.statistic:.2f} ({low:.2f} to {high:.2f})", flush=True)


if __name__ == "__main__":
    main()
