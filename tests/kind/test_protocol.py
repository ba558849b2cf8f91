"""A kind is an object apart from the module, and every kind's outputs are named alike."""

import numpy as np
import pytest

import keras_datamodule as kdm
from tests.kind.test_arrays import Fixed, batches

ROWS = {"text": ["a b", "c"], "prediction": ["p", "q"], "label": ["no", "yes"], "query": [1, 1]}
SCORES = np.array([[0.25, 0.75], [1, 0]], "float32")


@pytest.mark.parametrize(
    ("base", "source"),
    [
        (kdm.DataModule, {"x": np.arange(8.0)}),
        (kdm.RecordDataModule, {"a": np.arange(8.0)}),
        (kdm.TextDataModule, ROWS),
        (kdm.RankingDataModule, {"query": [1, 1], "a": [1, 2], "label": [0, 1]}),
    ],
)
def test_a_subclass_may_call_its_helpers_anything(base, source):
    assert [name for name in dir(base(source)) if name[0] == "_" and "__" not in name] == []
    names = ("_load", "_encode", "_open", "_find", "_report", "_prepared", "kind", "state")
    own = type("Own", (base,), dict.fromkeys(names, lambda self: 1 / 0))
    assert own(source).describe().splits == base(source).describe().splits


@pytest.mark.parametrize("cls", [kdm.RecordDataModule, kdm.TextDataModule])
@pytest.mark.parametrize("outputs", [SCORES, [SCORES], {"label": SCORES}])
def test_an_id_called_prediction_is_kept_beside_outputs_of_any_layout(cls, outputs):
    frame = kdm.predict(Fixed(outputs), cls(ROWS, label="label", id="prediction"), ROWS)
    assert frame.columns == ["input_prediction", "prediction", "probability"]
    assert frame.rows() == [("p", "yes", 0.75), ("q", "no", 1)]


def test_a_built_in_module_says_when_a_hook_is_bypassed():
    class Own(kdm.RecordDataModule):
        def read(self, path):
            yield from super().read(path)

        def encode_chunk(self, chunk, learnt):
            return chunk

    with pytest.warns(UserWarning) as caught:
        Own({"a": [1.0]}).prepare()
    messages = "".join(str(warning.message) for warning in caught)
    assert "doesn't pass through your `read`" in messages
    assert "`encode_chunk` is never called" in messages


def test_a_kind_that_counts_no_units_is_told_so():
    class Forgetful(kdm.Kind):
        load = encode = examples = lambda *_: None

    class Own(kdm.DataModule):
        def make_kind(self):
            return Forgetful()

    with pytest.raises(TypeError, match="Forgetful.load must call `job.count_units`"):
        Own({"a": [1]}).prepare()


class Numbers(kdm.Kind):
    """Each of the numbers from 0 to 39 is a unit and an example."""

    def load(self, job, state):
        job.count_units(40)

    def encode(self, loaded, state, job):
        job.part.append({"numbers": list(range(40))})

    def examples(self, part, state, split, units):
        return kdm.Examples(list(units), lambda chosen: kdm.Batch(part["numbers"][chosen.ids]))


def numbers(**methods):
    class Own(kdm.DataModule):
        def make_kind(self):
            return type("Mine", (Numbers,), methods)()

    return Own({"a": [1]}, eval_size=8, batch_size=8)


@pytest.mark.parametrize("keys", [[f"g{n // 4}" for n in range(40)], np.arange(40) // 4 - 10**12])
def test_a_kind_may_use_lists_and_hold_out_by_any_keys(keys):
    data = numbers(hold_out=lambda self, loaded, sizes, units: sizes.by_group(keys))
    [held] = batches(data.eval_dataset())
    assert np.unique(held // 4, return_counts=True)[1].tolist() == [4, 4]
    kdm.testing.check_datamodule(data)


def test_groups_need_not_be_numbered_from_zero():
    data = numbers(hold_out=lambda self, _, sizes, n: sizes.by_group(100 + np.arange(n) // 4))
    assert batches(data.eval_dataset())[0].tolist() == [12, 13, 14, 15, 32, 33, 34, 35]


@pytest.mark.parametrize("dtype", [bool, float])
def test_a_hold_out_may_be_a_mask_of_eval(dtype):
    data = numbers(hold_out=lambda *_: (np.arange(40) >= 37).astype(dtype))
    assert batches(data.eval_dataset())[0].tolist() == [37, 38, 39]


@pytest.mark.parametrize(
    ("method", "result", "complaint"),
    [
        ("hold_out", ["train"] * 40, "0 for train"),
        ("hold_out", np.zeros(39, int), "each of the 40 units"),
        ("examples", kdm.Examples(range(3), lambda chosen: (chosen.ids,)), "a kdm.Batch"),
    ],
)
def test_a_kind_that_returns_the_wrong_thing_is_told_what_to_return(method, result, complaint):
    with pytest.raises(TypeError, match=complaint):
        numbers(**{method: lambda *_: result}).train_dataset()


def test_the_checker_catches_a_kind_that_ignores_its_units():
    data = numbers(examples=lambda *given: Numbers.examples(*given[:-1], range(40)))
    with pytest.raises(AssertionError, match="aren't disjoint"):
        kdm.testing.check_datamodule(data)
