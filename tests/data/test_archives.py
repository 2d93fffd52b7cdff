"""Archives as other systems pack them, and text in their code pages."""

import gzip
import io
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import inflate64
import pytest
from published_data import OTHERS, PETS, flat, in_classes, labels_of, rows, write, zipped

from openset import Data, OpenSetError
from openset.data.archives import locate, members, tars

CODE_PAGES = {
    "cp932": ("表面傷", "表面汚れ", "良品"),  # 表 ends with the byte of a backslash
    "gbk": ("划痕", "污点", "正常"),
    "cp866": ("скол", "пятно", "норма"),
    "cp1251": ("скол", "пятно", "норма"),
    "cp1250": ("pęknięcie", "żółty", "błąd"),
}


def classes_in(encoding):
    return dict(zip(PETS, CODE_PAGES[encoding], strict=True))


def raw_zip(path, files, method=0, pack=bytes, extra=lambda name: b""):
    """`files` maps names as bytes to contents. zipfile writes no code page and no Deflate64."""
    body, directory = b"", b""
    for name, content in files.items():
        packed, more = pack(content), extra(name)
        sizes = len(packed), len(content), len(name), len(more)
        fields = struct.pack("<3H4x3I2H", 20, 0, method, zlib.crc32(content), *sizes)
        directory += b"PK\1\2\0\0" + fields + struct.pack("<10xI", len(body)) + name + more
        body += b"PK\3\4" + fields + name + more + packed
    counts = struct.pack("<4x2H2I2x", len(files), len(files), len(directory), len(body))
    path.write_bytes(body + directory + b"PK\5\6" + counts)
    return path


def tarred(path, files, mode="w:gz", links=(), **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
        for name, kind, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    return path


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_code_page_is_asked_for_and_then_read(tmp_path, encoding):
    labels = classes_in(encoding)
    names = in_classes("data", labels)
    text = rows("path,label", "{name},{label}", labels).encode(encoding)
    for data in (
        raw_zip(tmp_path / "a.zip", {name.encode(encoding): b"" for name in names}),
        tarred(tmp_path / "a.tgz", names, format=tarfile.GNU_FORMAT, encoding=encoding),
        write(tmp_path / "csv", flat("") | {"a.csv": text}) / "a.csv",
        write(tmp_path / "txt", flat("") | {"a.txt": text}),
    ):
        with pytest.raises(OpenSetError, match="--encoding"):
            labels_of(data)
        assert labels_of(Data(data, encoding=encoding)) == labels


def test_the_encoding_leaves_unicode_alone(tmp_path):
    labels = dict(zip(CODE_PAGES["cp932"], "abc", strict=True))
    files = {f"{name}.jpg".encode("cp932"): b"" for name in labels}
    files[b"a.csv"] = rows("path,label", "{name}.jpg,{label}", labels).encode()
    found = labels_of(Data(raw_zip(tmp_path / "a.zip", files), encoding="cp932"))
    assert found == {f"{name}.jpg": label for name, label in labels.items()}


def test_a_zip_that_repeats_its_names_in_unicode_needs_no_flag(tmp_path):
    def unicode_path(name):
        field = b"\1" + struct.pack("<I", zlib.crc32(name)) + name.decode("gbk").encode()
        return struct.pack("<2H", 0x7075, len(field)) + field

    files = {name.encode("gbk"): b"" for name in in_classes("", classes_in("gbk"))}
    assert labels_of(raw_zip(tmp_path / "a.zip", files, extra=unicode_path)) == classes_in("gbk")


def test_windows_1252_is_never_assumed_in_silence(tmp_path, caplog):
    write(tmp_path, flat("") | {"a.csv": "path,label\na.jpg,grøn\nb.jpg,blå".encode("cp1252")})
    assert labels_of(tmp_path) == {"a.jpg": "grøn", "b.jpg": "blå"}
    assert caplog.text.count("as Windows-1252, with å, ø") == 1


def test_the_flag_on_the_command_line(run, model_file, photos, tmp_path):
    picture = (photos / "test/red/1-0.png").read_bytes()
    raw_zip(tmp_path / "a.zip", {"表/傷.png".encode("cp932"): picture})
    command = "predict", model_file, "a.zip/表", "-o", "out.csv"
    for flags, message in (((), "--encoding"), (("--encoding", "sjiz"), "no encoding 'sjiz'")):
        outcome = run(*command, *flags)
        assert (outcome.status, message in outcome.err) == (2, True)
    assert [run(*command, "--encoding", "shift_jis").status for _ in range(2)] == [0, 0]
    assert "表/傷.png" in (tmp_path / "out.csv").read_text("utf-8").replace(os.sep, "/")


def test_deflate64(tmp_path):
    def pack(content):
        deflater = inflate64.Deflater()
        return deflater.deflate(content) + deflater.flush()

    content = os.urandom(20_000) + bytes(100_000)  # a run that is longer than Deflate allows
    path = raw_zip(tmp_path / "a.zip", {b"a": content}, method=9, pack=pack)
    assert zlib.decompress(pack(content), -15) != content
    assert locate(path / "a").read_bytes() == content
    path = raw_zip(tmp_path / "b.zip", {b"a": content}, method=9, pack=lambda c: pack(c[::-1]))
    with pytest.raises(OpenSetError, match="damaged at a"):
        locate(path / "a").read_bytes()


def test_a_method_that_cannot_be_read_is_not_called_damage(tmp_path):
    with pytest.raises(OpenSetError, match="method 98, which cannot be read; unpack"):
        locate(raw_zip(tmp_path / "a.zip", {b"a": b""}, method=98))


def test_dropbox_s_entry_for_the_top_folder(tmp_path):
    assert labels_of(zipped(tmp_path / "a.zip", {"/": "", "cat/": ""} | in_classes(""))) == PETS


def test_threads_read_one_zip(tmp_path):
    """On Python 3.12.0 to 3.12.8, `ZipFile` skips an extra field from another thread's position."""
    files = {str(number).encode(): os.urandom(3000) for number in range(300)}
    top = locate(raw_zip(tmp_path / "a.zip", files, extra=lambda name: b"UT\1\0\0"))
    with ThreadPoolExecutor(8) as pool:
        read = pool.map(lambda name: (top / name.decode()).read_bytes(), [*files] * 5)
        assert list(read) == [*files.values()] * 5


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.tar", "w"),
        ("a.tar.gz", "w:gz"),
        ("a.TGZ", "w"),
        ("a.tar.bz2", "w:bz2"),
        ("a.txz", "w:xz"),
    ],
)
def test_tars(tmp_path, name, mode):
    names = in_classes("./pets/train") | in_classes("./pets/test", OTHERS) | {"./._pets": ""}
    path = tarred(tmp_path / name, {name: name for name in names}, mode)
    assert (labels_of(path), labels_of(path, "test")) == (PETS, OTHERS)
    assert labels_of(path / "pets/test") == OTHERS
    member = pickle.loads(pickle.dumps(locate(path / "pets/test/dog/y.jpg")))
    assert member.read_bytes() == b"./pets/test/dog/y.jpg"


def test_a_compressed_tar_is_unpacked_once(tmp_path, monkeypatch):
    unpacked, unpack = [], tars._unpacked
    monkeypatch.setattr(tars, "_unpacked", lambda path: unpacked.append(path) or unpack(path))
    paths = [tarred(tmp_path / f"{n}.tgz", {name: name for name in PETS}) for n in range(3)]
    files = [locate(path / name) for name in reversed(PETS) for path in paths]
    assert all(file.read_bytes() == file.name.encode() for file in files)
    assert unpacked == paths


def test_a_tar_s_links_stay_inside_it(tmp_path, caplog):
    (tmp_path / "outside.jpg").write_text("outside")
    links = [
        ("cat/b.jpg", tarfile.LNKTYPE, "cat/a.jpg"),
        ("dog/c.jpg", tarfile.SYMTYPE, "../cat/b.jpg"),
        ("dog/d.jpg", tarfile.SYMTYPE, str(tmp_path / "outside.jpg")),
    ]
    path = tarred(tmp_path / "a.tgz", {"cat/a.jpg": "inside"}, links=links)
    assert (labels_of(path), locate(path / "dog/c.jpg").read_bytes()) == (PETS, b"inside")
    assert "dog/d.jpg" in caplog.text


def test_a_tar_that_is_cut_short_or_too_large(tmp_path, monkeypatch):
    whole = tarred(
        tmp_path / "whole.tar", in_classes(""), "w", format=tarfile.GNU_FORMAT
    ).read_bytes()
    for name, content in (
        ("a.tar", whole[:1024]),
        ("a.tgz", gzip.compress(whole)[:-9]),
        ("b.tgz", b""),
    ):
        with pytest.raises(OpenSetError, match="truncated"):
            locate(write(tmp_path, {name: content}) / name)
    monkeypatch.setattr(members, "MAX_UNPACKED", 1000)
    with pytest.raises(OpenSetError, match="the limits are"):
        locate(tarred(tmp_path / "c.tgz", in_classes("")))


def test_what_was_unpacked_outlasts_no_run(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    path = tarred(tmp_path / "a.tgz", in_classes(""))
    program = f"import os; from openset.data.archives import locate; locate({str(path)!r}); "
    for ending, left in (("os._exit(0)", 1), ("", 0)):
        environment = os.environ | {"TMPDIR": str(temporary)}
        subprocess.run([sys.executable, "-c", program + ending], env=environment, check=True)
        assert len(list(temporary.iterdir())) == left
