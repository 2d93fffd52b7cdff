import pytest

from openset.config.merging import make_config, parse_assignments
from openset.errors import OpenSetError


@pytest.fixture
def from_yaml(tmp_path):
    def read(text, *later, encoding="utf-8"):
        (tmp_path / "config.yaml").write_text(text, encoding)
        return make_config(tmp_path / "config.yaml", *later)

    return read


def test_all_mistakes_are_named_at_once(from_yaml):
    with pytest.raises(OpenSetError) as error:
        from_yaml("haed: doc\nreject_rate: 5\nepochs: 3\ntraining: {batch_size: many}\nfilter: x")
    for expected in (
        "haed: unknown key; did you mean head?",
        "epochs: unknown key; did you mean training.epochs?",
        "reject_rate: should be less than 1",
        "training.batch_size: should be a valid integer",
        "filter: should be one of lof",
    ):
        assert expected in str(error.value)


def test_class_names_stay_text(from_yaml):
    assert from_yaml("known: [007, no, 1.10, None, NA]").known == [
        "007",
        "no",
        "1.10",
        "None",
        "NA",
    ]


def test_later_layers_win_key_by_key(from_yaml):
    later = parse_assignments(["training.epochs=2", "training.learning_rate=1e-3", "mode=null"])
    config = from_yaml("mode: scratch\ntraining: {epochs: 9, batch_size: 4}", later)
    assert (config.training.epochs, config.training.batch_size) == (2, 4)
    assert (config.training.learning_rate, config.mode) == (0.001, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(from_yaml, encoding):
    assert from_yaml("known: [été]\r\nhead: doc\r\n", encoding=encoding).known == ["été"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("head: doc\nhead: softmax", "line 2.*'head' appears twice"),
        ("head: [", "not valid YAML"),
        ("- head", "key: value"),
        ("threshold: published", "blend head has no published rule"),
        ("{threshold: published, head: doc, filter: lof}", "published rules use none"),
        ("threshold: 7", "between 0 and 1"),
        ("reject_rate: .nan", "reject_rate"),
        ("{known: [a], hold_out: 1}", "not both"),
    ],
)
def test_refusals(from_yaml, text, message):
    with pytest.raises(OpenSetError, match=message):
        from_yaml(text)


def test_a_fixed_threshold_has_no_filter_unless_one_is_named():
    assert make_config({"threshold": 0.9}).filter == "none"
    assert make_config({"threshold": 0.9, "filter": "lof"}).filter == "lof"
    assert make_config({"filter": None}).filter == "none"
