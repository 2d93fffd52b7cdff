import re
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from openset.data.names import clean, folded, in_order, match_classes

NAME = st.text("aAbBéÉ猫 ,017", min_size=1, max_size=5).map(clean).filter(bool)


@given(st.lists(NAME, unique=True, max_size=8), st.randoms())
def test_names_match_whatever_their_order_or_composition(classes, random):
    given_names = [unicodedata.normalize("NFD", name) for name in classes]
    random.shuffle(given_names)
    matches = match_classes(given_names, classes)
    assert [classes[matches[name]] for name in given_names] == [clean(name) for name in given_names]


@given(st.lists(NAME, unique_by=folded, max_size=8), NAME)
def test_only_letter_case_is_forgiven(classes, name):
    expected = [index for index, known in enumerate(classes) if folded(known) == folded(name)]
    assert list(match_classes([name.swapcase()], classes).values()) == expected


@given(st.lists(st.integers(0, 10**6), unique=True))
def test_numbers_sort_as_numbers(numbers):
    assert in_order(f"class {n}" for n in numbers) == [f"class {n}" for n in sorted(numbers)]


@given(st.lists(st.text("aB0019 !._é", max_size=5) | st.from_regex(r"\Aa[0-9]{17,20}b?\Z")))
def test_the_order_is_by_each_text_and_the_number_after_it(names):
    def key(name):
        parts = re.findall(r"([^0-9]*)([0-9]{0,18})", folded(name))
        return [(text, int(digits or -1)) for text, digits in parts], name

    assert in_order(names) == sorted(set(names), key=key)


def test_a_twin_that_was_held_out_stays_unknown():
    assert match_classes(["a", "A"], ["a"], distinct=["A"]) == {"a": 0}


def test_an_ambiguous_name_is_reported(caplog):
    assert match_classes(["CAT"], ["Cat", "cat"]) == {}
    assert "'CAT' could be any of Cat, cat" in caplog.text
