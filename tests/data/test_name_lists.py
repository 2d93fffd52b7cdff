import pytest

from openset import OpenSetError
from openset.data.sheets import read_names


@pytest.mark.parametrize(
    ("file", "text", "names"),
    [
        ("a.txt", "cap\nlabel\n\nsalt, coarse\n", ["cap", "label", "salt, coarse"]),
        ("a.names", "```\n0\n1\n```", ["0", "1"]),
        ("a.txt", "Name\ncap\n", ["cap"]),
        ("a.csv", "0\n1\n2\n", ["0", "1", "2"]),
        ("a.csv", "```csv\nid;class\n7;cap\n```", ["cap"]),
    ],
)
def test_lines_and_tables(tmp_path, file, text, names):
    (tmp_path / file).write_text(text)
    assert read_names(tmp_path / file, 10) == names


def test_a_table_must_say_which_column(tmp_path):
    (tmp_path / "a.csv").write_text("7,cap\n8,cork\n")
    with pytest.raises(OpenSetError, match="several columns"):
        read_names(tmp_path / "a.csv", 10)
