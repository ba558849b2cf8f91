"""Values that can be read, but are probably not what the user meant."""

import pytest

import keras_datamodule as kdm


def notes(data, split="train"):
    return "; ".join(data.describe().splits[split]["notes"])


@pytest.mark.parametrize("odd", ["north", "North.", "Ｎｏｒｔｈ", "Nor\u200bth"])
def test_near_identical_spellings_stay_apart_and_are_named(odd):
    rows = {"a": ["North"] * 4 + [odd] * 2, "v": [1.0, 2, 3, 4, 5, 6]}
    classes = kdm.RecordDataModule(rows, label="a")
    assert classes.num_classes == 2
    for data in (
        classes,
        kdm.RecordDataModule(rows),
        kdm.TimeSeriesDataModule(rows, series="a", window=1),
        kdm.TimeSeriesDataModule(rows, past="a", window=1),
    ):
        assert notes(data).count("near-identical") == 1
        assert '"North"' in notes(data) and repr(odd)[1:-1] in notes(data)


def test_two_unicode_forms_are_shown_as_escapes():
    assert r"e\u0301" in notes(kdm.RecordDataModule({"a": ["caf\xe9", "cafe\u0301"]}))


def test_a_spelling_that_only_eval_has_is_named():
    data = kdm.RecordDataModule({"a": ["North"]}, eval={"a": ["north"]})
    assert '"north" from "North"' in notes(data, "eval")


def test_signs_and_listed_spellings_are_meant():
    assert not notes(kdm.RecordDataModule({"a": ["C", "C++", "C-", ".", ","]}))
    features = {"a": kdm.Categorical(vocabulary=["a", "A"])}
    assert not notes(kdm.RecordDataModule({"a": ["a", "A"]}, features=features))


@pytest.mark.parametrize(
    ("labels", "is_stray"),
    [
        ([0, 1, 2] * 10 + [-1], True),
        ([0, 1] * 10 + [-100], True),
        ([-1, 1] * 10, False),
        ([-1, 0, 1] * 10, False),
        ([-2, -1, 0, 1, 2, 3], False),
        ([0.5, 1, 2, 3, -1], False),
    ],
)
def test_a_stray_negative_among_class_ids_is_counted(labels, is_stray):
    data = kdm.RecordDataModule({"a": [0.5] * len(labels), "y": labels}, label="y")
    assert ("could be class ids" in notes(data)) == is_stray


@pytest.mark.parametrize(
    ("cell", "is_date"),
    [("2021-03-{}", True), ("{}/03/2021", True), ("2021-03-{} 10:30", True), ("AB-1{}0", False)],
)
def test_dates_taken_for_categories_are_counted(tmp_path, cell, is_date):
    (path := tmp_path / "a.csv").write_text("day\n" + "\n".join(map(cell.format, range(10, 20))))
    assert ("dates taken for categories" in notes(kdm.RecordDataModule(path))) == is_date
    assert not notes(kdm.RecordDataModule(path, features={"day": kdm.Categorical()}))


def test_a_class_called_na_gets_the_remedy_that_keeps_it(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label\nx,EU\ny,NA\n")
    with pytest.raises(kdm.DataError, match=r"na_values=\[\]"):
        kdm.TextDataModule(path).prepare()
    assert kdm.TextDataModule(path, na_values=[]).class_names == ["EU", "NA"]


def test_a_duplicate_in_a_vocabulary_is_named():
    with pytest.raises(ValueError, match=r'^.{,80}repeats "w7"\.$'):
        kdm.Text(vocabulary=[f"w{n}" for n in range(2000)] + ["w7"])
