import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from keras_datamodule.cli.config import shipped_configs
from keras_datamodule.cli.main import main
from keras_datamodule.cli.output import for_spreadsheets
from keras_datamodule.cli.overrides import parse_value, split_overrides

ROOT = Path(__file__).parents[2]

OWN_CODE = """
import keras, numpy as np, keras_datamodule as kdm

class Lines(kdm.DataModule):
    def read(self, path):
        values = np.loadtxt(path, "float32")
        yield {"x": values[:, None], "y": 2 * values}

def linear(data, rate=0.1):
    model = keras.Sequential([data.keras_inputs(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    return model
"""
OWN_CONFIG = """
from keras_datamodule.cli.config import new_config

def get_config():
    return new_config("own_code:Lines", "own_code:linear", data={"eval_size": 0.5}, epochs=2)
"""


@pytest.fixture
def table(tmp_path):
    """Flags for a table whose last rows repeat its first, and whose eval file is shifted."""
    rows = pl.DataFrame({"size": np.arange(200.0), "label": ["=cmd()", "[red]b"] * 100})
    rows.write_csv(tmp_path / "train.csv")
    rows.with_columns(pl.col("size") + 190).write_csv(tmp_path / "eval.csv")
    return [
        "--config=records",
        *(f"--config.data.{s}={tmp_path / s}.csv" for s in ("train", "eval")),
    ]


def test_a_users_own_module_and_model_train_resume_and_predict(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_code.py").write_text(OWN_CODE)
    Path("config.py").write_text(OWN_CONFIG)
    np.savetxt("values.txt", np.linspace(-1, 1, 50))
    flags = ["train", "--config=config.py", "--workdir=run", "--config.data.train=values.txt"]
    flags += [
        "--config.data.eval_size=10",
        "--config.data.batch_size",
        "4",
        "--config.model_args.rate=0.3",
    ]
    assert main(flags) == 0
    assert main([*flags, "--config.epochs=4"]) == 0
    assert "Resuming after 2 epoch(s)" in capsys.readouterr().err
    assert json.loads(Path("run/metrics.json").read_text())["eval"]["loss"] < 1e-4
    assert json.loads(Path("run/config.json").read_text())["data"]["eval_size"] == 10
    assert Path("run/curves.png").read_bytes().startswith(b"\x89PNG")

    saved = Path("run/config.json").read_text()
    assert main([*flags, "--config.seed=1"]) == 1
    assert "seed: was 0, is 1" in capsys.readouterr().err
    assert Path("run/config.json").read_text() == saved

    predict = ["predict", "--workdir=run", "--input=values.txt", "--output=out.parquet"]
    assert main(predict) == 1
    assert main([*predict, "--custom=own_code:Lines"]) == 0
    predictions = pl.read_parquet("out.parquet")["prediction"]
    np.testing.assert_allclose(predictions, np.linspace(-2, 2, 50), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(shipped_configs()) - {"etth1_dlinear"}))
def test_every_config_trains_on_its_demo_and_predicts_from_its_run_folder(name, tmp_path, capsys):
    short = [f"--config={name}", "--config.data.max_examples=64"]
    assert main(["train", *short, f"--workdir={tmp_path}", "--config.epochs=1"]) == 0
    assert np.isfinite(json.loads((tmp_path / "metrics.json").read_text())["eval"]["loss"])
    source = json.loads((tmp_path / "config.json").read_text())["data"]["train"]
    inputs = np.ravel(source)[:1]
    if isinstance(source, dict):  # An untrained translator never ends a sentence, so give it one.
        (tmp_path / "new.txt").write_text("the dog\n")
        inputs = [f"source={tmp_path / 'new.txt'}"]
    assert (
        main(
            [
                "predict",
                f"--workdir={tmp_path}",
                f"--input={inputs[0]}",
                f"--output={tmp_path}/p.csv",
            ]
        )
        == 0
    )
    assert pl.read_csv(tmp_path / "p.csv").height > 0
    capsys.readouterr()
    assert main(["inspect", *short, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["examples"] == 64


def test_inspect_warns_of_shared_examples_and_a_shift(table, capsys):
    assert main(["inspect", *table, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    shared, shifted = report["warnings"]
    assert shared.startswith("10 of 200 eval examples are shared with train")
    assert "x[size] is shifted in eval" in shifted
    assert report["statistics"]["train"]["y"] == {"mean": 0.5, "std": 0.5, "min": 0, "max": 1}
    assert main(["inspect", *table]) == 0
    assert "[red]b" in capsys.readouterr().out


def test_profile_reports_the_pipeline_its_stages_and_the_wait(table, capsys):
    assert main(["profile", *table, "--steps=5", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["pipeline"]["examples_per_second"] > 0
    assert report["stages"]["gather_ms_per_batch"] > 0
    assert 0 < report["with_the_model"]["data_wait_share"] < 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["trian"], 'Did you mean "train"'),
        (["train", "--config=records"], "needs --workdir"),
        (["inspect", "--config=recods"], 'Did you mean "records"'),
        (["inspect", "--confg=records"], 'Did you mean "config"'),
        (["inspect", "--config=records", "--steps=3"], "doesn't take --steps"),
        (["inspect", "--config=records", "--config.epoch=3"], 'Did you mean "epochs"'),
        (["inspect", "--config=records", "--config.data.batchsize=3"], 'mean "batch_size"'),
        (["inspect", "--config=records", "--config.data.batch_size=big"], "batch_size='big'"),
        (["inspect", "--config=records", "--config.data.train=absent.csv"], "absent.csv: no such"),
        (["predict", "--workdir=nowhere", "--output=out.csv"], "no model.keras"),
        (["predict", "--workdir=run", "--input=a.csv", "--output=a.csv"], "overwrite the input"),
    ],
)
def test_a_fault_is_one_message(flags, message, capsys):
    assert main(flags) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "annotation", "value"),
    [
        ("10", int | float | None, 10),
        ("0.1", int | float | None, 0.1),
        ("2020", str | None, "2020"),
        ("2020-01-01", object, "2020-01-01"),
        ("none", str, "none"),
        ("None", str | None, None),
        ("false", bool, False),
        (",", str | None, ","),
        ("a,b", str | list[str], ["a", "b"]),
        ("[a, b]", str | list[str], ["a", "b"]),
        ("('a, b', 'c')", str | list[str], ["a, b", "c"]),
    ],
)
def test_a_flag_is_read_by_its_arguments_type(text, annotation, value):
    assert repr(parse_value(text, annotation)) == repr(value)


def test_switches_need_no_value():
    words = ["--config.data.streaming", "--noconfig.data.shuffle", "--json"]
    assert split_overrides(words) == (
        ["--json"],
        {"data.streaming": "True", "data.shuffle": "False"},
    )


def test_text_stays_text_in_a_csv():
    frame = pl.DataFrame({"=name": ["=cmd()", "@x", "-5", "a=b", None], "n": [-1] * 5})
    expected = {"'=name": ["'=cmd()", "'@x", "-5", "a=b", None], "n": [-1] * 5}
    assert for_spreadsheets(frame).to_dict(as_series=False) == expected


def test_help_is_short_and_needs_no_tensorflow():
    command = [sys.executable, "-X", "importtime", "train.py", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "timeseries" in result.stdout
    assert len(result.stdout.splitlines()) < 25
    assert "tensorflow" not in result.stderr


@pytest.mark.slow
def test_a_fault_in_a_fresh_process_is_all_that_it_prints(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    flags = [
        "--config=configs/timeseries.py",
        f"--workdir={tmp_path}",
        "--config.data.train=no.csv",
    ]
    result = subprocess.run(
        [sys.executable, "train.py", *flags], cwd=ROOT, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (
        1,
        "Error: no.csv: no such file or folder. Check the path.\n",
    )


def test_a_flag_file_holds_any_flag_and_later_flags_win(table, tmp_path, capsys):
    lines = ["# A comment", *table, "--config.data.batch_size=7", "--config.data.eval_batch_size=9"]
    (tmp_path / "flags").write_text("\n".join(lines))
    flags = [f"--flagfile={tmp_path / 'flags'}", "--config.data.eval_batch_size=100"]
    assert main(["inspect", *flags, "--json"]) == 0
    splits = json.loads(capsys.readouterr().out)["splits"]
    assert (splits["train"]["batches"], splits["eval"]["batches"]) == (29, 2)
    assert main(["inspect", f"--flagfile={tmp_path / 'absent'}"]) == 1
    assert "absent" in capsys.readouterr().err


def test_a_config_takes_a_variant_after_a_colon(table, tmp_path, capsys):
    (config := tmp_path / "sized.py").write_text(
        "from keras_datamodule.cli.config import new_config\n"
        "def get_config(size):\n"
        "    data = {'batch_size': int(size.removeprefix('rows:'))}\n"
        "    return new_config('RecordDataModule', 'keras_datamodule.baselines.records:mlp',"
        " data=data, epochs=1)\n"
    )
    assert main(["inspect", f"--config={config}:rows:50", table[1], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["batches"] == 4
    for name, problem in [(config, "needs a variant"), ("records:big", "takes no variant")]:
        assert main(["inspect", f"--config={name}"]) == 1
        assert problem in capsys.readouterr().err


@pytest.mark.parametrize("ids", [[b"a", b"\xff"], [[b"a"], [b"\xff"]]])
def test_ids_that_are_not_text_are_refused_for_csv(ids):
    with pytest.raises(ValueError, match='"key" has values that aren.t UTF-8.*parquet'):
        for_spreadsheets(pl.DataFrame({"key": ids}))
