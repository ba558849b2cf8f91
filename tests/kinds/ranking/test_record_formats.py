"""ELWC, SequenceExample, example-in-example and DeText."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import report

LISTS = [
    (
        {"qid": 2**53 + 1, "words": "red shoe", "weight": 2.0},
        [
            {"label": 1, "dense": [1.0, 2.0], "title": "red", "shop": "a", "doc_id": "x"},
            {"label": 0, "dense": [3.0, 4.0], "title": "old red hat", "shop": "b", "doc_id": "y"},
        ],
    ),
    (
        {"qid": 5, "words": "hat", "weight": 0.5},
        [{"label": 2, "dense": [5.0, 6.0], "title": "hat", "shop": "a", "doc_id": "z"}],
    ),
]
WORDS = kdm.Text(vocabulary=["[PAD]", "[UNK]", "red", "shoe", "hat", "old"])
SPECS = {
    "features": {"dense": kdm.Numeric((2,)), "title": WORDS, "shop": kdm.Categorical(["a", "b"])},
    "context": {"words": WORDS},
}
DENSE = [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]


def first(dataset):
    def plain(part):
        return (
            (tf.sparse.to_dense(part) if isinstance(part, tf.SparseTensor) else part)
            .numpy()
            .tolist()
        )

    return tf.nest.map_structure(plain, next(iter(dataset)))


def changed(**fields):
    """`LISTS`, and then a third record whose last document has other values."""
    context, documents = LISTS[0]
    last = {name: value for name, value in (documents[1] | fields).items() if value is not None}
    return [*LISTS, (context, [documents[0], last])]


def summed(data):
    inputs = data.keras_inputs()
    return keras.Model(inputs, keras.ops.sum(inputs["dense"], axis=-1))


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_every_format_is_detected_and_gives_the_same_batch(write_lists, record_format, compression):
    path = write_lists(record_format, LISTS, options=compression)
    data = kdm.RankingDataModule(path, weight="weight", shuffle=False, **SPECS)

    x, y, weight = first(data.train_dataset())

    assert data.describe().detected["train"]["format"] == record_format
    assert x == {
        "dense": DENSE,
        "title": [[[2, 0, 0], [5, 2, 4]], [[4, 0, 0], [0, 0, 0]]],
        "shop": [[2, 3], [2, 0]],
        "words": [[2, 3], [4, 0]],
        "mask": [[True, True], [True, False]],
    }
    assert (y, weight) == ([[1, 0], [2, -1]], [[2], [0.5]])


def test_inspecting_shows_words_for_ids(write_lists):
    data = kdm.RankingDataModule(write_lists("elwc", LISTS), **SPECS).prepare()
    x = report(Core(data)).decode(Core(data).stored().examples["train"].sample(2)).x
    assert x["title"].tolist() == [["red", "old red hat"], ["hat", ""]]
    assert (x["shop"][0].tolist(), x["words"].tolist()) == (["a", "b"], ["red shoe", "hat"])


def test_without_specs_each_field_finds_its_side(write_lists, record_format):
    data = kdm.RankingDataModule(write_lists(record_format, LISTS), weight="weight")
    shapes = {name: tuple(spec.shape[1:]) for name, spec in data.element_spec[0].items()}
    assert shapes == {"dense": (2, 2), "title": (2,), "shop": (2,), "words": (), "mask": (2,)}


@pytest.mark.parametrize("specs", [SPECS, {}], ids=["given", "inferred"])
def test_prediction_needs_no_labels_and_returns_the_ids(write_lists, record_format, specs):
    unlabelled = [
        (context, [{name: one[name] for name in one if name != "label"} for one in documents])
        for context, documents in LISTS
    ]
    data = kdm.RankingDataModule(write_lists(record_format, LISTS), weight="weight", **specs)

    frame = kdm.predict(summed(data), data, write_lists(record_format, unlabelled, "new"))

    assert frame.columns == ["qid", "doc_id", "document", "score", "rank"]
    assert frame.rows() == [
        (2**53 + 1, "x", 0, 3, 2),
        (2**53 + 1, "y", 1, 7, 1),
        (5, "z", 0, 11, 1),
    ]


def test_a_module_trained_on_records_predicts_from_a_table(write_lists):
    data = kdm.RankingDataModule(write_lists("elwc", LISTS), features={"dense": kdm.Numeric((2,))})
    table = {"qid": ["a", "b", "a"], "dense": np.array([[1, 2], [5, 6], [3, 4]])}
    assert first(data.predict_dataset(table))["dense"] == DENSE


def test_tensorflow_specs_work_and_the_label_stays_out_of_x(write_lists):
    features = {
        "dense": tf.io.FixedLenFeature([2], tf.float32),
        "absent": tf.io.FixedLenFeature([1], tf.float32, default_value=[7.0]),
        "label": tf.io.FixedLenFeature([1], tf.int64, default_value=[-1]),
    }
    data = kdm.RankingDataModule(write_lists("elwc", LISTS), features=features, shuffle=False)
    x, _ = first(data.train_dataset())
    assert x.keys() == {"dense", "absent", "mask"}
    assert x["absent"] == [[[7], [7]], [[7], [0]]]


def test_examples_of_one_document_each_are_grouped_by_query(write_lists):
    rows = [({"q": q}, [{"label": 1, "f": float(f)}]) for f, q in enumerate("aba")]
    data = kdm.RankingDataModule(write_lists("detext", rows), query="q", shuffle=False)
    assert first(data.train_dataset())[0]["f"] == [[0, 2], [1, 0]]


def test_a_query_without_documents_is_counted(write_lists, record_format):
    data = kdm.RankingDataModule(write_lists(record_format, [(LISTS[0][0], []), *LISTS]), **SPECS)
    assert data.num_examples("train") == 2
    assert data.describe().splits["train"]["notes"]["queries with no documents"] == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": -1}, 'record 3, feature "label": "-1" is a negative label'),
        ({"dense": [1.0]}, 'record 3, feature "dense": has'),
        ({"dense": None}, 'record 3, feature "dense"'),
        ({"label": None}, "record 3, feature"),
    ],
)
def test_a_bad_document_is_refused_with_its_record(write_lists, record_format, fields, message):
    path = write_lists(record_format, changed(**fields))
    with pytest.raises(kdm.DataError, match=f"lists.tfrecord, {message}"):
        kdm.RankingDataModule(path, **SPECS).prepare()


def test_a_field_of_another_type_or_a_foreign_record_is_refused_or_skipped(
    write_lists, record_format
):
    odd = (LISTS[1][0], [LISTS[1][1][0] | {"dense": ["a", "b"]}])
    for bad in (odd, b"\xff\xff"):
        path = write_lists(record_format, [LISTS[0], bad, LISTS[1]])
        with pytest.raises(kdm.DataError, match="record 2"):
            kdm.RankingDataModule(path, **SPECS).prepare()
        data = kdm.RankingDataModule(path, shuffle=False, on_error="skip", **SPECS)
        with pytest.warns(UserWarning, match="Skipped 1 bad"):
            assert first(data.train_dataset())[0]["dense"] == DENSE


def test_a_misspelt_feature_is_named(write_lists, record_format):
    with pytest.raises(kdm.DataError, match='"titel".*Did you mean "title"'):
        kdm.RankingDataModule(
            write_lists(record_format, LISTS), features={"titel": WORDS}
        ).prepare()


def test_feature_lists_of_unequal_length_are_refused(write_lists):
    frames = [{"float_list": {"value": [1.0]}}] * 3
    lists = {"label": {"feature": frames}, "f": {"feature": frames[:2]}}
    record = tf.train.SequenceExample(feature_lists={"feature_list": lists}).SerializeToString()
    with pytest.raises(
        kdm.DataError, match='record 1, feature "f": has 2 frames, but "label" has 3'
    ):
        kdm.RankingDataModule(write_lists("sequence_example", [record])).prepare()


def test_a_name_on_both_sides_must_be_given_one(write_lists):
    path = write_lists("elwc", [({"f": 9.0}, [{"label": 1, "f": 1.0}])])
    with pytest.raises(kdm.DataError, match="both the query and its documents"):
        kdm.RankingDataModule(path).prepare()
    assert first(kdm.RankingDataModule(path, features=["f"]).train_dataset())[0]["f"] == [[1]]


def sparse_record(documents=(1, 0, 1), indices=(3, 2, 0), values=(0.5, 1.5, 2.5), **fields):
    triple = {"s_indices0": documents, "s_indices1": indices, "s_values": values}
    return ({"label": [1.0, 0.0, 0.0], **triple, **fields}, [])


@pytest.mark.parametrize("layout", ["sparse", "dense"])
def test_detext_entries_go_to_their_documents_in_any_order(write_lists, layout):
    path = write_lists("detext", [sparse_record()])
    data = kdm.RankingDataModule(path, features={"s": kdm.Sparse(4, layout)})
    assert first(data.train_dataset())[0]["s"] == [[[0, 0, 1.5, 0], [2.5, 0, 0, 0.5], [0] * 4]]


def test_the_padded_layout_gives_indices_and_values(write_lists):
    path = write_lists("detext", [sparse_record()])
    data = kdm.RankingDataModule(path, features={"s": kdm.Sparse(4, "padded")})
    assert first(data.train_dataset())[0]["s"] == {
        "indices": [[[2, 0], [0, 3], [0, 0]]],
        "values": [[[1.5, 0], [2.5, 0.5], [0, 0]]],
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"indices": (3, 4, 0)}, '"s_indices1": "4" is not an index from 0 to 3'),
        ({"documents": (1, 3, 1)}, '"s_indices0": "3" is not a document from 0 to 2'),
        ({"values": (1.0, 2.0)}, '"s_values": has 2 values, but "s_indices0" has 3'),
        ({"title": ["a", "b"]}, '"title": has 2 values, but the record\'s 3 documents'),
    ],
)
def test_a_broken_detext_record_is_refused(write_lists, fields, message):
    titles = {"title": ["a", "b", "c"]}
    path = write_lists("detext", [sparse_record(**titles), sparse_record(**titles | fields)])
    with pytest.raises(kdm.DataError, match=f"record 2, feature {message}"):
        kdm.RankingDataModule(path, features={"s": kdm.Sparse(4), "title": kdm.Text()}).prepare()


def test_a_short_document_field_is_not_inferred_to_be_context(write_lists):
    with pytest.raises(kdm.DataError, match='record 1, feature "f": has 2 values'):
        kdm.RankingDataModule(write_lists("detext", [sparse_record(f=[1.0, 2.0])])).prepare()


def test_mutated_records_give_batches_or_a_data_error(write_lists, record_format):
    """The checksums are right, so the damage reaches the parsers."""
    good, other = (r.numpy() for r in tf.data.TFRecordDataset(write_lists(record_format, LISTS)))
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(25):
        mutated = bytearray(good)
        at = rng.integers(len(good))
        mutated[at : at + rng.integers(3)] = rng.bytes(rng.integers(3))
        path = write_lists(record_format, [other, bytes(mutated)])
        data = kdm.RankingDataModule(path, format=record_format, **SPECS)
        try:
            batch = Core(data).stored().examples["train"].sample(2)
        except kdm.DataError:
            refused += 1
        else:
            assert batch.x["dense"][0, 0].tolist() == [5, 6]
            assert (batch.x["mask"] == (batch.y >= 0)).all()
    assert refused


def test_libsvm_and_elwc_files_of_the_same_data_agree(data_dir):
    folder = data_dir / "ranking" / "tf_ranking"
    text = kdm.RankingDataModule(folder / "train.txt", shuffle=False)
    records = kdm.RankingDataModule(
        folder / "train_numerical_elwc.tfrecord", label="utility", shuffle=False
    )

    (x, y), (by_name, labels) = first(text.train_dataset()), first(records.train_dataset())

    assert (len(y), np.sum(x["mask"])) == (27, 119)
    assert (labels, by_name["mask"]) == (y, x["mask"])
    columns = [by_name[f"custom_features_{index}"] for index in range(1, 137)]
    np.testing.assert_array_equal(np.stack(columns, -1), x["features"])


def test_elwc_token_lists_are_texts(data_dir):
    folder = data_dir / "ranking" / "tf_ranking"
    text = kdm.Text("whitespace", vocabulary=folder / "vocab.txt")
    data = kdm.RankingDataModule(
        folder / "train_elwc.tfrecord",
        features={"document_tokens": text},
        context={"query_tokens": kdm.Raw()},
    )
    x, y = first(data.train_dataset())
    assert np.shape(x["document_tokens"]) == (10, 2, 5)
    assert x["query_tokens"][0] == [b"this", b"is", b"a", b"relevant", b"question"]
    assert sorted(y[0]) == [0, 1]


def detext_module(data_dir, layout="sparse", **options):
    path = data_dir / "ranking" / "detext" / "ranking.tfrecord"
    features = {
        "dense_ftrs": kdm.Numeric((2,)),
        "sparse_ftrs": kdm.Sparse(20, layout),
        "sparse_ftrs1": kdm.Sparse(20, layout),
        "doc_title": kdm.Text(),
    }
    context = {"query": kdm.Text(), "task_id_field": kdm.Numeric(dtype="int32")}
    return kdm.RankingDataModule(
        path, eval=path, features=features, context=context, weight="weight", **options
    )


def test_the_first_eval_batch_of_detexts_sample(data_dir):
    x, y, weight = next(iter(detext_module(data_dir, batch_size=2).eval_dataset()))

    assert y.numpy().tolist() == [[1, 0, 0, 0], [1, 0, 0, -1]]
    assert weight.numpy().tolist() == [[3], [3]]
    assert x["dense_ftrs"].numpy().tolist() == [
        [[23, 14], [44, -1], [22, 19], [22, 19]],
        [[23, 14], [44, -1], [22, 19], [0, 0]],
    ]
    sparse = x["sparse_ftrs"]
    assert sparse.dense_shape.numpy().tolist() == [2, 4, 20]
    assert np.column_stack([sparse.indices, sparse.values]).tolist() == [
        *([0, 0, 1, 1], [0, 0, 5, 5], [0, 1, 0, 7], [0, 2, 2, 12], [0, 3, 8, -8]),
        *([1, 0, 1, 1], [1, 0, 5, 5], [1, 1, 0, 7], [1, 2, 2, 12]),
    ]


def test_detexts_other_samples_need_no_specs(data_dir):
    folder = data_dir / "ranking" / "detext"
    x, _ = kdm.RankingDataModule(folder / "multitask.tfrecord", batch_size=5).element_spec
    assert (x["wide_ftrs"].shape, x["task_id"].shape) == ([5, 10, 10], [5])
    older = kdm.RankingDataModule(
        folder / "hc_examples.tfrecord", features={"wide_ftrs_sp": kdm.Sparse(30)}
    )
    assert older.element_spec[0]["wide_ftrs_sp"].shape == [2, 4, 30]


@pytest.mark.slow
def test_a_model_learns_from_dense_sparse_and_text_features_together(data_dir):
    from keras_datamodule.baselines.ranking import scorer

    keras.utils.set_random_seed(0)
    data = detext_module(data_dir, "padded", batch_size=8, scale="standard")
    model = scorer(data, learning_rate=0.02, decay_epochs=10)
    embeddings = [layer for layer in model.layers if isinstance(layer, keras.layers.Embedding)]
    before = [layer.get_weights()[0] for layer in embeddings]

    history = kdm.fit(model, data, epochs=10, verbose=0).history

    assert history["val_loss"][-1] < history["val_loss"][0]
    assert history["val_ndcg_at_10"][-1] > 0.99
    assert len(embeddings) == 4
    for layer, weights in zip(embeddings, before, strict=True):
        assert not np.allclose(layer.get_weights()[0], weights)
