"""Weights that LightGBM and XGBoost keep with LibSVM data are refused, never ignored."""

import pytest

import keras_datamodule as kdm


@pytest.mark.parametrize("source", ["a.txt", "*"])
def test_a_weight_file_is_refused(tmp_path, source):
    (tmp_path / "a.txt").write_text("1 qid:1 1:0.5\n0 qid:1 1:0.25\n")
    (tmp_path / "a.txt.weight").write_text("2\n1\n")
    with pytest.raises(kdm.DataError, match=r"a\.txt\.weight: this holds weights"):
        kdm.RankingDataModule(tmp_path / source).prepare()


@pytest.mark.parametrize("query", ["", "qid:1 "])
def test_a_weight_after_the_label_is_refused(tmp_path, query):
    (tmp_path / "a.txt").write_text(f"0:2.5 {query}1:0.5\n1:2.5 {query}1:0.25\n")
    if not query:
        (tmp_path / "a.txt.group").write_text("2\n")
    with pytest.raises(kdm.DataError, match="label:weight"):
        kdm.RankingDataModule(tmp_path / "a.txt").prepare()
