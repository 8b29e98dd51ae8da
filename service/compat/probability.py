"""Probabilities for clients that read a decision from the figures alone."""

from nasa.reports.answers import Answer, ChoiceAnswer, ScoreAnswer

_JUST_NO = 0.499
_JUST_YES = 0.501
_MARGIN = 0.001


def probability_on_its_side(answer: Answer) -> float:
    """Return a probability that is above one half for a yes, and below it for anything else.

    An error budget can say no at 0.75, and an abstention keeps its figures. Either would be read as a confident yes.
    """
    probability = answer.yes_probability
    if answer.decision == "yes":
        return probability if probability > 0.5 else _JUST_YES
    return probability if answer.decision == "no" and probability < 0.5 else _JUST_NO


def option_probabilities(answer: ChoiceAnswer | ScoreAnswer) -> list[float]:
    """Return each option's probability. An abstention's are even, and a score's then fall just short of the middle
    level, which clients pass."""
    shares = list(answer.by_label.values())
    if answer.abstained:
        shares = [1 / len(shares)] * len(shares)
        if answer.type == "score":
            shares[0] += _MARGIN
            shares[-1] -= _MARGIN
    return shares
