import json
import pickle
from pathlib import Path

import pyarrow
import pytest
from published_data import PETS, flat, labels_of, write, zipped
from pyarrow import parquet

from openset import Data, OpenSetError
from openset.data import parquet as reader
from openset.data.images.inputs import iterate_inputs
from openset.data.images.sources import has_test_part, lists_only_images, read_samples
from openset.data.tables.frames import read_frame


def as_parquet(columns, metadata=None):
    parquet.write_table(
        pyarrow.table(columns, metadata=metadata),
        out := pyarrow.BufferOutputStream(),
        row_group_size=2,
    )
    return out.getvalue().to_pybytes()


def shard(labels):
    """As `datasets` writes it. Each picture's bytes are its name."""
    images = [{"bytes": name.encode(), "path": f"{name}.jpg"} for name in labels]
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["dog", "cat"], "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return as_parquet({"image": images, "label": [*labels.values()]}, metadata)


def found(data, part="train"):
    return {s.source.read_bytes().decode(): s.label for s in read_samples(data, part, None)}


@pytest.mark.parametrize(
    "name", ["data/{}-0000{}-of-00002-9f3a.parquet", "default/{}/000{}.parquet", "{}{}.parquet"]
)
def test_shards_are_joined_into_parts(tmp_path, name):
    files = {
        name.format("train", 0): shard({"a": 1, "b": 1, "c": 0}),
        name.format("train", 1): shard({"d": 0}),
        name.format("validation", 0): shard({"x": 1, "y": 0}),
        name.format("test", 0): shard({"z": -1}),
        "assets/teaser.png": "",
    }
    for data in (write(tmp_path / "set", files), zipped(tmp_path / "set.zip", files)):
        assert found(data) == {"a": "cat", "b": "cat", "c": "dog", "d": "dog"}
        assert (found(data, "test"), has_test_part(data)) == ({"x": "cat", "y": "dog"}, True)


def test_one_file_as_data_and_as_inputs(tmp_path):
    path = write(tmp_path, {"a.parquet": shard({"a": 1, "b": 0})}) / "a.parquet"
    for given in (path, tmp_path):
        assert found(given) == {"a": "cat", "b": "dog"}
        assert lists_only_images(Data(given), "label")
        samples = pickle.loads(pickle.dumps(list(iterate_inputs(given, Path()))))
        read = [(sample.name, sample.source.read_bytes()) for sample in samples]
        assert read == [(str(path / "0-a.jpg"), b"a"), (str(path / "1-b.jpg"), b"b")]


def test_a_list_of_files(tmp_path):
    listed = as_parquet({"file_name": [*PETS], "label": [*PETS.values()]})
    assert labels_of(write(tmp_path, flat("train") | {"train/metadata.parquet": listed})) == PETS


def test_a_table_of_features(tmp_path):
    write(tmp_path, {"a.parquet": as_parquet({"x": [0.25, None], "kind": ["p", "q"]})})
    frame = read_frame(tmp_path / "a.parquet", ["kind"])
    assert (frame.texts("x"), frame.texts("kind")) == (["0.25", ""], ["p", "q"])


def test_what_stops_it_is_named(tmp_path, monkeypatch):
    write(tmp_path, {"data/train.parquet": shard({"a": 1})[:-9]})
    with pytest.raises(OpenSetError, match="truncated"):
        found(tmp_path)
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    with pytest.raises(OpenSetError, match=r"a Parquet file.*openset\[parquet\]"):
        found(tmp_path)
