import pytest

from nasa.data.answers import is_correct


@pytest.mark.parametrize(
    ("reply", "reference"),
    [
        ("It was the BEATLES!", "The Beatles"),
        ("Beyonce", "Beyoncé"),
        ("the U.S.A.", "USA"),
        ("Darwin's", "Darwin"),
        ("Simon & Garfunkel", "Simon and Garfunkel"),
        ("Vitamin A is the one", "vitamin A"),
        ("$1,200.00", "1200"),
        ("The answer is 12.", "12"),
        ("12km", "12 km"),
        ("twenty-one", "21"),
        ("two hundred six", "206"),
        ("two thousand five hundred", "2500"),
        ("one million two hundred thousand and six", "1,200,006"),
        ("one thousand, seven hundred and nine", "1709"),
        ("two trillion", "2,000,000,000,000"),
        ("3 hundred thousand", "300000"),
        ("Slaughterhouse-Five", "Slaughterhouse 5"),
        ("2.5 million", "2,500,000"),
        ("June 2nd", "June 2"),
        ("0.5", r"\frac{1}{2}"),
        ("It is -1/2", r"-\dfrac12"),
        (r"$\boxed{90}$ degrees", r"90^\circ"),
        ("Yes, no doubt", "yes"),
        ("?", "?"),
    ],
)
def test_a_reply_that_gives_a_reference_is_correct(reply, reference):
    assert is_correct(reply, ["something else", reference])


@pytest.mark.parametrize(
    ("reply", "reference"),
    [
        *[(reply, "12") for reply in ("120", "12.5", "12.5s", "-12", "12,000", "B12", "1/12", "12 million")],
        ("twenty-one", "one"),
        ("two thousand five hundred", "200500"),
        ("millions of years", "1 million"),
        ("Mac OS X", "0"),
        ("the 1990s", "1990"),
        ("Parisian", "Paris"),
        ("York", "New York"),
        ("Vitamin C", "Vitamin A"),
        ("a dog", "A"),
        ("Yes, no doubt", "no"),
        ("", "Paris"),
        ("Paris", ""),
        pytest.param("9" * 5000, "9", id="endless digits"),
    ],
)
def test_a_reply_that_only_resembles_a_reference_is_wrong(reply, reference):
    assert not is_correct(reply, [reference])
