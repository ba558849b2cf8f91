import os
import shutil
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm

ROWS = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")


class Rows(kdm.DataModule):
    def read(self, path):
        rows = np.load(path)
        yield {"x": rows[:, :3], "y": rows[:, 3]}


class Hooked(kdm.DataModule):
    def train_dataset(self):
        examples = tf.data.Dataset.from_tensor_slices((ROWS[:20, :3], ROWS[:20, 3]))
        return self.make_batches(examples, training=True)


def jitter(batch, seed):
    return batch._replace(x=batch.x + tf.random.stateless_normal(tf.shape(batch.x), seed))


class CrashError(Exception):
    pass


class At(keras.callbacks.Callback):
    """Acts once the optimizer has taken so many steps, and notes every step."""

    def __init__(self, step=None, action=None):
        super().__init__()
        self.step, self.action, self.seen = step, action, []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append(int(self.model.optimizer.iterations))
        if self.seen[-1] == self.step:
            if self.action is None:
                raise CrashError
            self.action(self.model)


def new_model(seed=0, rate=None, units=4, **options):
    keras.utils.set_random_seed(seed)
    layers = [keras.layers.Dense(units), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    rate = rate or keras.optimizers.schedules.CosineDecay(0.05, 15)
    model.compile(keras.optimizers.Adam(rate, use_ema=True), "mse", metrics=["mae"], **options)
    return model


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)

    def run(model=None, data=None, folder="run", source="rows.npy", fit=None, **options):
        options = {"batch_size": 4, "eval_size": 4, "augment": [jitter], **options}
        fit = {"epochs": 3, "checkpoint_every": 1, "verbose": 0, **(fit or {})}
        model = model or new_model()
        kdm.fit(
            model,
            data or Rows(tmp_path / source, **options),
            checkpoint_dir=tmp_path / folder,
            **fit,
        )
        return model

    return run


def assert_same_run(one, other):
    for ours, theirs in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert one.history.history == other.history.history
    assert one.history.epoch == other.history.epoch


def test_without_checkpoints_it_is_plain_fit_with_validation():
    def module():
        return kdm.DataModule({"x": ROWS[:, :3], "y": ROWS[:, 3]}, batch_size=4, eval_size=4)

    kdm.fit(ours := new_model(), module(), epochs=2, verbose=0)
    data, plain = module(), new_model()
    plain.fit(
        data.train_dataset(),
        validation_data=data.eval_dataset(),
        epochs=2,
        shuffle=False,
        verbose=0,
    )
    assert_same_run(ours, plain)


def test_a_run_broken_again_and_again_ends_as_an_unbroken_one(run, tmp_path):
    for step in (5, 7, 12):
        with pytest.raises(CrashError):
            run(new_model(seed=0 if step == 5 else step), fit={"callbacks": [At(step)]})
    resumed = run(new_model(seed=1), fit={"callbacks": [watch := At()]})
    assert watch.seen == [12, 13, 14, 15]
    assert_same_run(resumed, run(folder="unbroken"))
    assert len(os.listdir(tmp_path / "run")) == 3


@pytest.mark.parametrize(
    ("model", "fit"), [({"steps_per_execution": 3}, {}), ({}, {"steps_per_epoch": 7})]
)
def test_resume_is_exact_with_other_step_counts(run, model, fit):
    with pytest.raises(CrashError):
        run(new_model(**model), fit={"callbacks": [At(10)], **fit})
    resumed = run(new_model(**model), fit=fit)
    assert int(resumed.optimizer.iterations) == 3 * fit.get("steps_per_epoch", 5)
    assert_same_run(resumed, run(new_model(**model), folder="unbroken", fit=fit))


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_saves_the_step_and_then_takes_effect(run, number, error):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    before = signal.getsignal(number)
    send = At(7, lambda _: signal.raise_signal(number))
    with pytest.raises(error):
        run(fit={"callbacks": [send], "checkpoint_every": None})
    assert signal.getsignal(number) is before
    run(fit={"callbacks": [watch := At()]})
    assert watch.seen == list(range(8, 16))


def test_a_callback_that_stops_mid_epoch_loses_no_step(run):
    run(fit={"callbacks": [At(7, lambda model: setattr(model, "stop_training", True))]})
    run(fit={"callbacks": [watch := At()]})
    assert watch.seen == list(range(8, 16))


def test_early_stopping_and_best_weights_carry_over(run):
    def fit(*more):
        stop = keras.callbacks.EarlyStopping(patience=3, min_delta=100, restore_best_weights=True)
        slow = keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=100)
        return {"epochs": 20, "callbacks": [stop, slow, *more]}

    unbroken = run(new_model(rate=0.1), folder="unbroken", fit=fit())
    assert unbroken.history.epoch == [0, 1, 2, 3]
    with pytest.raises(CrashError):
        run(new_model(rate=0.1), fit=fit(At(13)))
    assert_same_run(run(new_model(rate=0.1), fit=fit()), unbroken)
    assert_same_run(run(new_model(rate=0.1), fit=fit(At(21))), unbroken)


def test_another_run_is_refused_with_both_values_but_a_copy_is_not(run, tmp_path):
    run(fit={"epochs": 1})
    with pytest.raises(ValueError, match="seed: was 0, is 7"):
        run(seed=7)
    with pytest.raises(ValueError, match="batch_size: was 4, is 2"):
        run(batch_size=2)
    with pytest.raises(ValueError, match=r"another model.*\(3, 4\).*\(3, 9\)"):
        run(new_model(units=9))
    np.save(tmp_path / "other.npy", ROWS + 1)
    with pytest.raises(ValueError, match="train data: was .*other.npy"):
        run(source="other.npy")
    shutil.copy(tmp_path / "rows.npy", tmp_path / "copy.npy")
    assert run(source="copy.npy").history.epoch == [0, 1, 2]
    np.save(tmp_path / "copy.npy", ROWS + 1)
    with pytest.raises(ValueError, match="train data: was .*copy.npy"):
        run(source="copy.npy")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, tmp_path):
    unbroken = run()
    newest, *older = sorted((tmp_path / "run").iterdir(), reverse=True)
    os.truncate(newest, 500)
    with pytest.warns(UserWarning, match="damaged"):
        assert_same_run(run(), unbroken)
    for path in [newest, *older]:
        path.write_bytes(b"")
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(ValueError, match="Every"):
        run()


def test_an_overridden_hook_resumes_from_the_epochs_start_and_says_so(run):
    quiet = {"checkpoint_every": None}
    with pytest.raises(CrashError):
        run(data=Hooked(batch_size=4), fit={"callbacks": [At(8)], **quiet})
    with pytest.warns(UserWarning, match="epoch's start"):
        resumed = run(data=Hooked(batch_size=4), fit={"callbacks": [watch := At()], **quiet})
    assert watch.seen == list(range(6, 16))
    assert_same_run(resumed, run(data=Hooked(batch_size=4), folder="unbroken", fit=quiet))


def test_checkpoints_go_to_a_remote_folder():
    data = kdm.DataModule({"x": ROWS[:, :3], "y": ROWS[:, 3]})
    for epochs in (1, 2):
        options = {"checkpoint_dir": "ram://fit/run", "callbacks": [watch := At()], "verbose": 0}
        kdm.fit(new_model(), data, epochs=epochs, **options)
        assert watch.seen == [epochs]


def test_the_profiler_blames_the_data_only_for_time_spent_waiting(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(
        "keras_datamodule.training.profiling.time",
        type("T", (), {"perf_counter": lambda: clock[0]}),
    )

    def slow_batches():
        while True:
            clock[0] += 3
            yield ROWS[:4, :3], ROWS[:4, 3]

    def think(batch, logs):
        clock[0] += 1

    specs = (tf.TensorSpec((4, 3)), tf.TensorSpec((4,)))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    dataset = tf.data.Dataset.from_generator(slow_batches, output_signature=specs).with_options(
        options
    )
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_begin=think),
        kdm.DataProfiler(tmp_path),
    ]
    logs = (
        new_model()
        .fit(dataset, steps_per_epoch=5, callbacks=callbacks, shuffle=False, verbose=0)
        .history
    )
    assert (logs["data_wait_share"], logs["examples_per_second"]) == ([0.75], [1.0])
    assert b"data/data_wait_share" in next(tmp_path.iterdir()).read_bytes()


def test_the_profiler_leaves_the_model_as_it_was_even_after_an_error():
    def fail(batch, logs):
        raise KeyboardInterrupt

    data, model = kdm.DataModule({"x": ROWS[:, :3], "y": ROWS[:, 0]}), new_model()
    model.fit(data.train_dataset(), shuffle=False, verbose=0)
    step = model.train_function
    callbacks = [kdm.DataProfiler(), keras.callbacks.LambdaCallback(on_train_batch_end=fail)]
    with pytest.raises(KeyboardInterrupt):
        model.fit(data.train_dataset(), callbacks=callbacks, shuffle=False, verbose=0)
    assert model.train_function is step


def test_predictions_keep_input_order():
    data = kdm.DataModule({"x": ROWS[:, :1]}, batch_size=5)
    frame = kdm.predict(keras.Sequential([keras.layers.Identity()]), data, ROWS[:, 1:2])
    assert frame["row"].to_list() == list(range(24))
    np.testing.assert_array_equal(frame["prediction"], ROWS[:, 1])
