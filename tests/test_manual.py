"""The README, docs/ and the notebooks run, and the reference leaves nothing out."""

import re
import subprocess
import sys
from pathlib import Path

import keras
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import keras_datamodule as kdm

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "import keras_hub" in "".join(samples(page)):
        pytest.importorskip("keras_hub", reason="`make test-oldest` has it.", exc_type=ImportError)
    namespace = {"__name__": "sample"}
    for number, sample in enumerate(samples(page), start=1):
        exec(compile(sample, f"{page.name}, sample {number}", "exec"), namespace)
    assert namespace["kdm"] is kdm


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_and_shows_a_picture(path, tmp_path, monkeypatch):
    import nbclient  # Here, since `make test-oldest` runs a guide without Jupyter.
    import nbformat

    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    assert set(kdm.__all__) <= set(re.findall(r"^::: keras_datamodule\.(\w+)", text, re.MULTILINE))


@pytest.mark.slow
def test_the_manuals_module_learns_real_digits_and_predicts_alike_in_a_new_process(
    data_dir, tmp_path
):
    first, digits = samples(ROOT / "docs" / "subclassing.md")[:2]
    program = first.partition("class Houses")[0] + digits
    namespace, folder = {"__name__": "sample"}, data_dir / "audio" / "digits"
    exec(program, namespace)
    keras.utils.set_random_seed(0)
    model, data = namespace["train_on_digits"](folder)
    frame = kdm.predict(model, data, folder / "test")
    assert (frame["id"].str.head(1) == frame["prediction"].str.tail(1)).mean() >= 0.7
    kdm.testing.check_datamodule(data)

    data.save(tmp_path / "module")
    model.save(tmp_path / "model.keras")
    program += f"""
model, data = keras.saving.load_model("model.keras"), kdm.load("module", {{"Digits": Digits}})
kdm.predict(model, data, {str(folder / "test")!r}).write_parquet("again.parquet")"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_frame_equal(pl.read_parquet(tmp_path / "again.parquet"), frame)
