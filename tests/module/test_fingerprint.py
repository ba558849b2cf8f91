"""A cached store is reused exactly when nothing that decides the data has changed."""

import collections
import dataclasses
import functools
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from sklearn.preprocessing import StandardScaler

import keras_datamodule as kdm
from keras_datamodule.module.core import Core
from keras_datamodule.prepare.fingerprint import Fingerprint
from keras_datamodule.prepare.identity import Origin, store_name

pytestmark = pytest.mark.filterwarnings("ignore:.*while reading its data")

PROGRAM = """
import functools, os, numpy as np, keras_datamodule as kdm
from pathlib import Path
{above}
class Own(kdm.DataModule):
    {member}
    def read(self, path):
        yield {{"x": np.loadtxt(path) * {factor}}}
"""


@pytest.fixture(autouse=True)
def numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("n.txt").write_text("1\n2\n")


def define(factor, above="", member="pass"):
    scope = {"__name__": "program"}
    exec(PROGRAM.format(factor=factor, above=above, member=member), scope)
    return scope["Own"]


def cached(cls, source="n.txt", **options):
    data = cls(source, cache_dir="cache", shuffle=False, **options)
    return next(data.train_dataset().as_numpy_iterator())


def stores():
    return [path.name for path in Path("cache").glob("*/")]


@pytest.mark.parametrize(
    "parts",
    [
        ["@"],
        ["[v * @ for v in [1]][0]"],
        ["K", "K = @"],
        ["outer()", "K = {'k': @}\ndef inner(): return K['k']\ndef outer(): return inner()"],
        ["f()", "def f(*, k=@): return k"],
        ["f()", "f = functools.partial(max, 0, @)"],
        ["f()", "@functools.cache\ndef f(): return @"],
        ["f(2)", "def f(n): return f(n - 1) if n else @"],
        ["Config.k", "class Config: k = @"],
        ["tool()", "class Tool:\n def __call__(self): return @\ntool = Tool()"],
        ["self.k", "", "k = @"],
        ["self.k", "", "k = property(lambda self: @)"],
        ["self.k()", "", "k = staticmethod(lambda: @)"],
        ["getattr(self, 'by_' + path[-3:])()", "", "def by_txt(self): return @"],
        ["np.loadtxt('k.txt')", "Path('k.txt').write_text('@')"],
        ["np.loadtxt(D / 'k')", "(D := Path('d')).mkdir(exist_ok=True); (D / 'k').write_text('@')"],
        ["1", "", "def encode_chunk(self, chunk, learnt): return {'x': chunk['x'] * @}"],
    ],
    ids=" ".join,
)
def test_an_edit_to_whatever_a_hook_uses_rebuilds(parts):
    for k in (2, 3):
        edited = [part.replace("@f", "%").replace("@", str(k)).replace("%", "@f") for part in parts]
        assert cached(define(*edited)).tolist() == [k, 2 * k]


@pytest.mark.parametrize("above", ["import factors", ""])
def test_an_edit_to_a_helper_module_rebuilds(above, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    member = "def k(self):\n        " + ("" if above else "import factors; ") + "return factors.k()"
    for k in (2, 30):
        Path("factors.py").write_text(f"def k(): return {k}")
        assert cached(define("self.k()", above, member)).tolist() == [k, 2 * k]
        del sys.modules["factors"]


def test_a_hook_that_reads_the_seed_or_the_environment_depends_on_it(monkeypatch):
    for k in (2, 3):
        assert cached(define("self.seed"), seed=k).tolist() == [k, 2 * k]
    for k in (2, 3):
        monkeypatch.setenv("FACTOR", str(k))
        assert cached(define("int(os.environ['FACTOR'])")).tolist() == [k, 2 * k]


def test_comments_and_code_that_no_hook_reaches_reuse_the_store():
    cached(define("f()", "def f(): return 2"))
    before = stores()
    cached(define("f()", "\nK = 1\ndef f():\n 'Two.'\n return 2  # Two.", "def other(self): pass"))
    assert stores() == before


def test_a_hook_that_counts_its_calls_is_still_cached():
    calls = []

    class Counted(kdm.DataModule):
        reads = 0

        def read(self, path):
            Counted.reads += 1
            calls.append(path)
            with open("reads.log", "a") as log:
                log.write("read")
            yield {"x": np.loadtxt(path)}

    cached(Counted), cached(Counted)
    assert len(calls) == 1


def test_a_users_kind_counts_by_its_code_and_fields_but_not_by_its_view_arguments():
    def module(factor, offset):
        @dataclasses.dataclass
        class Scaled(kdm.Kind):
            offset: int
            window: int
            view_arguments = ("window",)

            def load(self, job, state):
                job.count_units([2])
                return np.loadtxt(job.sources[0].files[0])

            def encode(self, loaded, state, job):
                job.part.append({"x": loaded * factor + self.offset})

            def examples(self, part, state, split, units):
                return kdm.Examples(units, lambda ids, *_: kdm.Batch(part["x"][ids]))

        class Own(kdm.DataModule):
            def __init__(self, train, window=10, **options):
                super().__init__(train, **options)
                self.window = window

            def make_kind(self):
                return Scaled(offset, self.window)

        return Own

    def name(cls, **options):
        core = Core(cls("n.txt", **options))
        return store_name(cls, core.recipe().settings(), Origin(core.kind, {}))

    assert len({name(module(1, 0)), name(module(2, 0)), name(module(1, 5))}) == 3
    assert name(module(1, 0), window=20) == name(module(1, 0))


@pytest.mark.parametrize("given", ["v.txt", "~/v.txt", "v.*", "ram://fingerprint/v.txt"])
def test_a_vocabulary_counts_wherever_it_lives(given):
    options = {"features": {"a": kdm.Categorical(vocabulary=given)}}
    ids = []
    for words in ("a\nb\n", "b\na\n"):
        with tf.io.gfile.GFile(given if "://" in given else "v.txt", "w") as file:
            file.write(words)
        ids.append(cached(kdm.RecordDataModule, {"a": ["a", "b"]}, **options)["a"].tolist())
    assert ids[0] == ids[1][::-1] != ids[1]


def test_what_has_no_fingerprint_gets_a_warning_and_no_name():
    core = Core(define("bool(LOCK)", "import threading; LOCK = threading.Lock()")("n.txt"))
    with pytest.warns(UserWarning, match="Own is not cached.*lock"):
        assert (
            store_name(type(core.module), core.recipe().settings(), Origin(core.kind, {})) is None
        )


@dataclasses.dataclass
class Table:
    values: object


class Secretive:
    def __init__(self, value):
        self._value, self.itself = value, self

    def __repr__(self):
        return "Secretive()"


MAKERS = {
    "a long array in a dataclass": lambda k: Table(np.pad([k], 2000)),
    "a private field and a cycle": Secretive,
    "a scaler": lambda k: StandardScaler().fit([[0], [k]]),
    "a partial": lambda k: functools.partial(np.add, k),
    "a closure": lambda k: lambda: k,
    "a bound method": lambda k: Secretive(k).__repr__,
    "a mask": lambda k: np.ma.masked_equal([1, 2], k),
    "dict order": lambda k: dict.fromkeys("ab" if k == 1 else "ba"),
    "a counter": lambda k: collections.Counter(a=k),
    "a set": lambda k: {"a", "b", k},
    "big integers": lambda k: pl.DataFrame({"a": [2**60 + k, None]}),
    "nested integers": lambda k: pl.Series([{"a": [2**60 + k, None]}, {"a": []}, None]),
    "where texts end": lambda k: pl.Series(["abc"[:k], "abc"[k:]]),
    "bytes": lambda k: pl.Series([bytes(k), None]),
    "a time zone": lambda k: pl.Series([0], dtype=pl.Datetime("us", ["UTC", "Asia/Tokyo"][k - 1])),
    "nullable integers": lambda k: pd.DataFrame({"a": pd.array([2**60 + k, None])}),
    "unused categories": lambda k: pd.Series(pd.Categorical(["a"], ["a", str(k)])),
    "an index": lambda k: pd.DataFrame({"a": ["x"]}, pd.MultiIndex.from_tuples([("a", k)])),
    "a ragged tensor": lambda k: tf.RaggedTensor.from_row_lengths([1, 2, 3], [k, 3 - k]),
    "ragged rows": lambda k: kdm.Ragged.from_rows([np.ones(k), np.ones(3 - k)]),
}


def digest(value):
    fingerprint = Fingerprint()
    found = fingerprint.of(value), fingerprint.members()
    assert not fingerprint.unknown
    return found


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_digest_is_that_of_the_content(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_the_layout_in_memory_is_no_part_of_a_digest():
    array = np.arange(6).reshape(2, 3)
    assert digest(array) == digest(np.asfortranarray(array))
    whole, halves = pl.Series(["a", "b"]), pl.Series(["a"]).append(pl.Series(["b"]))
    assert digest(whole) == digest(halves)


def test_only_an_object_without_a_pickle_is_unknown():
    (fingerprint := Fingerprint()).of(Table([threading.Lock(), (i for i in "a"), 1]))
    assert fingerprint.unknown == ["lock", "generator"]


@pytest.mark.slow
def test_another_process_finds_the_same_store():
    program = PROGRAM.format(
        above="import enum, dataclasses\nWORDS = {'a', 'b', 'c'}\nE = enum.Enum('E', 'a b')\n"
        "@dataclasses.dataclass\nclass D: e: E = E.a",
        member="d = D()",
        factor="len(WORDS) * (path not in {'x', 'y', 'z'}) * self.d.e.value",
    )
    found = []
    for seed in "12":
        command = [sys.executable, "-c", program + "Own('n.txt', cache_dir='cache').prepare()"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed})
        found.append(stores())
    assert found[0] == found[1] != []
