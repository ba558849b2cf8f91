"""What isn't text is never tokenised in silence."""

import gzip
import json
import tarfile

import pytest

import keras_datamodule as kdm

MODULES = {
    "packed": lambda path: kdm.LanguageModelDataModule(path, sequence_length=2, pack=True),
    "running": lambda path: kdm.LanguageModelDataModule(path, sequence_length=2),
    "classes": kdm.TextDataModule,
    "records": lambda path: kdm.RecordDataModule(path, features={"text": kdm.Text()}),
}


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
@pytest.mark.parametrize(
    "cells",
    [
        [[{"role": "user", "content": "ping"}, {"role": "assistant", "content": None}]],
        [[0.5, 1.5, 2.5]],
        ["a b c", [{"role": "user"}]],
        [[["a", "b"], ["c"]]],
    ],
)
def test_a_column_that_is_not_text_is_refused(tmp_path, make, cells):
    path = tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps({"text": cell, "label": 0}) + "\n" for cell in cells))
    with pytest.raises(kdm.DataError, match="text"):
        make(path).prepare()


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("corpus", "w"), ("a.gz", "w:gz")])
def test_a_tar_archive_is_refused(tmp_path, name, mode):
    (tmp_path / "a.txt").write_text("a b c\n")
    with tarfile.open(tmp_path / name, mode) as archive:
        archive.add(tmp_path / "a.txt", "a.txt")
    with pytest.raises(kdm.DataError, match="tar archive"):
        MODULES["running"](tmp_path / name).prepare()


@pytest.mark.parametrize(("last", "count"), [(b"", 1), (b"Prose, after all.\n", 0)])
def test_json_lines_under_another_name_are_counted(tmp_path, last, count):
    (path := tmp_path / "part-00000.gz").write_bytes(gzip.compress(b'{"text": "a b"}\n' * 9 + last))
    notes = MODULES["running"](path).describe().splits["train"]["notes"]
    assert sum(n for note, n in notes.items() if "JSON objects" in note) == count
