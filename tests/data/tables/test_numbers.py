import math

import pytest

from openset.data.tables.numbers import decimal_mark, parse_number


def column(cells, delimiter):
    mark = decimal_mark(cells, delimiter)
    return [parse_number(cell, mark) for cell in cells]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.5", "-2e3", ".5", "3.750"], ",", [1.5, -2000, 0.5, 3.75]),
        (["3.750", "12"], ",", [3.75, 12]),
        (["39,1", "3.750", "1.234,5", "1,234", "1,5E-3"], ";", [39.1, 3750, 1234.5, 1.234, 0.0015]),
        (["3,750", "39.1", "1,234,567", "1 234"], ",", [3750, 39.1, 1234567, 1234]),
        (["0,125", "\N{MINUS SIGN}4"], "\t", [0.125, -4]),
    ],
)
def test_the_file_says_which_mark_is_decimal(cells, delimiter, expected):
    assert column(cells, delimiter) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["3,750", "12"], ",", "decimal or a thousands separator"),
        (["3.750", "12"], ";", "decimal or a thousands separator"),
        (["1,5", "2.5"], ";", "'2.5' is not a number with a decimal comma"),
        (["2.5", "1,5"], ";", "'1,5' is not a number with a decimal point"),
        (["1,2", "0.123"], ";", "'0.123' is not a number with a decimal comma"),
        (["12%"], ",", "not a number"),
        (["inf"], ",", "not a number"),
        (["1e999"], ",", "not a number"),
    ],
)
def test_what_is_ambiguous_is_refused(cells, delimiter, message):
    with pytest.raises(ValueError, match=message):
        column(cells, delimiter)


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "#N/A", "NaN", "?"])
def test_missing_values(cell):
    assert math.isnan(parse_number(cell, "."))
