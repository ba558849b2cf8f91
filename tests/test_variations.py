"""Each ordinary variation of a file gives its clean twin's batches, in every module."""

import csv
import datetime
import gzip
import io
import json
import zlib
from zoneinfo import ZoneInfo

import keras
import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm


def batches(module, source, /, **options):
    data = module(source, shuffle=False, batch_size=64, **options)
    return keras.tree.flatten(list(data.train_dataset().as_numpy_iterator()))


def assert_same(actual, expected):
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def write(folder, content, name="data"):
    """Writes one file or, for a list, several. No name has a suffix to go by."""
    if isinstance(content, list):
        return [write(folder, part, f"{name}{i}") for i, part in enumerate(content)]
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


# Tables

NAMES = ["date", "shop", "note", "kind", "grade", "price", "units"]
ROWS = [
    [
        f"2020-01-{10 + day}",
        shop,
        f'café "{shop}", day\n{day}',
        ["low", "high"][day % 2],
        day % 3,
        None if (shop, day) == ("007", 5) else 998.25 + 700 * day,
        None if (shop, day) == ("7", 5) else 1500 * day + len(shop),
    ]
    for shop in ("007", "7")  # One series, query or category, if they were read as numbers.
    for day in range(6)
]
TABLE_MODULES = {
    "time series": (kdm.TimeSeriesDataModule, {"time": "date", "series": "shop", "window": 2}),
    "records": (kdm.RecordDataModule, {"label": "kind", "features": ["shop", "price", "units"]}),
    "ranking": (
        kdm.RankingDataModule,
        {"query": "shop", "label": "grade", "features": ["price", "units"]},
    ),
    "text": (kdm.TextDataModule, {"text": "note", "label": "kind"}),
    "translation": (kdm.ParallelTextDataModule, {"source": "note", "target": "kind"}),
    "language model": (
        kdm.LanguageModelDataModule,
        {"text": "note", "sequence_length": 8, "pack": True},
    ),
}


def table(names=NAMES, rows=ROWS, number=str, missing="", **dialect):
    def spell(cell):
        return missing if cell is None else cell if isinstance(cell, str) else number(cell)

    text = io.StringIO()
    lines = [names, *([spell(cell) for cell in row] for row in rows)]
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(lines)
    return text.getvalue()


def typed(method):
    file = io.BytesIO()
    getattr(pl.DataFrame(ROWS, NAMES, orient="row"), method)(file)
    return file.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


TABLES = {
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "semicolons, decimal commas and thousands": table(delimiter=";", number=german),
    "thousands commas": table(number="{:,}".format),
    "BOM and CRLF": table(lineterminator="\r\n").encode("utf-8-sig"),
    "CR": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "UTF-16": table().encode("utf-16"),
    "Windows-1252": table().encode("cp1252"),
    "gzip": gzip.compress(table().encode()),
    "title": "Sales, by shop\n\n" + table(),
    "empty rows": table(rows=[[], *ROWS[:3], [None] * 7, *ROWS[3:], []]),
    "empty trailing columns": table(lineterminator=",,\n"),
    "omitted trailing cells": table().replace(",\n", "\n"),
    "spaces around cells": table(number=" {} ".format).replace(",007,", ", 007 ,"),
    "names in another case": table(names=[f" {name.title()} " for name in NAMES]),
    "missing spelled out": table(missing="N/A"),
    "files in different column orders": [
        table(rows=ROWS[:4]),
        table(NAMES[::-1], [row[::-1] for row in ROWS[4:]]),
    ],
    "JSON Lines": "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS),
    "Parquet": typed("write_parquet"),
    "xlsx": typed("write_excel"),
}


@pytest.fixture(scope="module", params=TABLE_MODULES)
def reader(request, tmp_path_factory):
    """A module, its arguments, and its batches of the clean table."""
    module, options = TABLE_MODULES[request.param]
    return (
        module,
        options,
        batches(module, write(tmp_path_factory.mktemp("clean"), table()), **options),
    )


@pytest.mark.parametrize("content", TABLES.values(), ids=TABLES)
def test_tables(reader, content, tmp_path):
    module, options, clean = reader
    assert_same(batches(module, write(tmp_path, content), **options), clean)


def test_a_table_without_a_header(reader, tmp_path):
    module, options, clean = reader
    places = {name: f"column_{i}" for i, name in enumerate(NAMES)}
    by_place = keras.tree.map_structure(lambda value: places.get(value, value), options)
    source = write(tmp_path, table().partition("\n")[2])
    found = batches(module, source, **by_place)
    assert_same(sorted(found, key=np.ndarray.tobytes), sorted(clean, key=np.ndarray.tobytes))


def test_a_footer_is_refused_and_can_be_skipped(reader, tmp_path):
    module, options, clean = reader
    source = write(tmp_path, table() + "Source: the tills\n")
    with pytest.raises(kdm.DataError, match=r"data, line 26: .*skip_footer=1"):
        batches(module, source, **options)
    assert_same(batches(module, source, skip_footer=1, **options), clean)


def test_a_row_with_too_many_cells_is_refused(reader, tmp_path):
    module, options, _ = reader
    with pytest.raises(kdm.DataError, match="data, line 4: the row has too many cells"):
        batches(module, write(tmp_path, table(rows=[ROWS[0], [*ROWS[1], 5], *ROWS[2:]])), **options)


@pytest.mark.parametrize("name", ["time series", "records", "ranking"])
@pytest.mark.parametrize("cell", ["12.5*", "inf", "1e39"])
def test_a_bad_number_is_refused(name, cell, tmp_path):
    module, options = TABLE_MODULES[name]
    with pytest.raises(kdm.DataError, match='data, line 4, column "price"'):
        batches(module, write(tmp_path, table().replace("1698.25", cell, 1)), **options)


def renamed(old, new, options):
    """The table and a module's arguments, with another name for one column."""
    names = [new if name == old else name for name in NAMES]
    return table(names), keras.tree.map_structure(lambda v: new if v == old else v, options)


@pytest.mark.parametrize("column", ["date", "shop", "note", "kind", "price"])
def test_a_column_named_with_a_star(reader, column, tmp_path):
    module, options, clean = reader
    content, options = renamed(column, "*", options)
    found = batches(module, write(tmp_path, content), **options)
    assert_same(sorted(found, key=np.ndarray.tobytes), sorted(clean, key=np.ndarray.tobytes))


def test_a_column_named_like_a_regular_expression_is_refused_if_in_use(reader, tmp_path):
    module, options, _ = reader
    content, options = renamed("note" if "note" in options.values() else "shop", "^t$", options)
    with pytest.raises(kdm.DataError, match=r'column "\^t\$": .* Rename'):
        batches(module, write(tmp_path, content), **options)


@pytest.mark.parametrize("name", ["*", "^t$"])
@pytest.mark.parametrize("role", ["time", "series", "targets"])
def test_typed_numbers_may_have_any_name_in_a_time_series(role, name):
    names = {"time": "t", "series": "s", "targets": "v"} | {role: name}
    frame = pl.DataFrame(
        [[1, 2, 1, 2], [7, 7, 8, 8], [1, 2, 3, 4]], list(names.values()), orient="col"
    )
    found = batches(kdm.TimeSeriesDataModule, frame, window=1, static=names["series"], **names)
    assert found[-1].tolist() == [[2], [4]]


SAVED_MODULES = {
    "time series": (kdm.TimeSeriesDataModule, {"targets": "v", "window": 1}),
    "records": (kdm.RecordDataModule, {"features": {"v": kdm.Numeric()}, "label": "y"}),
    "ranking": (kdm.RankingDataModule, {"features": ["v"], "label": "y", "query": "q"}),
}


@pytest.mark.parametrize(("module", "options"), SAVED_MODULES.values(), ids=SAVED_MODULES)
def test_a_saved_module_keeps_the_decimal_mark_of_train(module, options, tmp_path):
    train = write(tmp_path, "q\ty\tv\n1\t0\t2,5\n1\t1\t1.000,25\n")
    for _ in range(2):  # The second comes from the cache.
        module(train, cache_dir=tmp_path / "cache", **options).save(tmp_path / "saved")
    data = kdm.load(tmp_path / "saved")
    for cell, number in [("1,250", 1.25), ("1.250", 1250)]:
        x = next(iter(data.predict_dataset(write(tmp_path, f"q\tv\n1\t{cell}\n", "later"))))
        assert keras.tree.flatten(x)[0].numpy().ravel().tolist() == [number]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "name those that are in `targets`"),
        ({"targets": "units", "past": "price"}, "a column of strings"),
        ({"targets": "price"}, r'na_values=\["12.5\*"\]'),
    ],
)
def test_a_stray_mark_in_a_time_series_gets_only_remedies_that_apply(options, remedy, tmp_path):
    source = write(tmp_path, table().replace("1698.25", "12.5*", 1))
    with pytest.raises(kdm.DataError, match=rf"{remedy}\.$") as caught:
        batches(kdm.TimeSeriesDataModule, source, **TABLE_MODULES["time series"][1], **options)
    assert "Categorical" not in str(caught.value)


# Times

HOURS = [datetime.datetime(2020, 1, 12, 21) + datetime.timedelta(hours=i) for i in range(8)]
MONTHS = [datetime.datetime(2019, month, 1) for month in range(3, 11)]
QUARTERS = [datetime.datetime(1998 + i // 4, 1 + 3 * (i % 4), 1) for i in range(8)]
YEARS = [datetime.datetime(year, 1, 1) for year in range(1998, 2006)]
TIMES = {
    "ISO with T": (HOURS, "{:%Y-%m-%dT%H:%M}".format),
    "ISO with a zone": (HOURS, "{:%Y-%m-%dT%H:%M:%SZ}".format),
    "day first": (HOURS, "{:%d.%m.%Y %H:%M}".format),
    "month first, unpadded": (HOURS, lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:00"),
    "month names": (HOURS, "{:%d %b %Y %H:%M}".format),
    "epoch seconds": (HOURS, lambda t: f"{t.replace(tzinfo=datetime.UTC).timestamp():.0f}"),
    "date and time": (HOURS, "{0:%Y-%m-%d},{0:%H:%M:%S}".format),
    "date and time with dots": (HOURS, "{0:%d/%m/%Y},{0:%H.%M.%S}".format),
    "date and short time with a dot": (HOURS, "{0:%d/%m/%Y},{0:%H.%M}".format),
    "year, month, day and hour": (HOURS, "{0:%Y},{0:%m},{0:%d},{0:%H}".format),
    "year and month": (MONTHS, "{:%Y-%m}".format),
    "month and year": (MONTHS, "{:%m.%Y}".format),
    "quarters": (QUARTERS, lambda t: f"{t.year} Q{t.month // 3 + 1}"),
    "years": (YEARS, "{:%Y}".format),
}


def series_batches(folder, cells, order=1, **options):
    """Leaves out the fifth time, so that the windows show whether the gap was seen."""
    names = [f"t{i}" for i in range(cells[0].count(",") + 1)]
    lines = [f"{cell},{i}\n" for i, cell in enumerate(cells) if i != 4][::order]
    source = write(folder, ",".join(names) + ",v\n" + "".join(lines))
    return batches(kdm.TimeSeriesDataModule, source, time=names, window=2, **options)


WINDOWS = [np.float32([[[0], [1]], [[1], [2]], [[5], [6]]]), np.float32([[2], [3], [7]])]


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(("times", "spell"), TIMES.values(), ids=TIMES)
def test_times(times, spell, order, tmp_path):
    assert_same(series_batches(tmp_path, list(map(spell, times)), order), WINDOWS)


@pytest.mark.parametrize("start", ["2021-03-27T23:00Z", "2021-10-30T23:00Z"])
def test_daylight_saving_makes_no_gap_and_no_duplicate(start, tmp_path):
    instants = [
        datetime.datetime.fromisoformat(start) + datetime.timedelta(hours=i) for i in range(8)
    ]
    times = [instant.astimezone(ZoneInfo("Europe/Berlin")) for instant in instants]
    assert_same(series_batches(tmp_path, [time.isoformat() for time in times]), WINDOWS)
    local = [f"{time:%Y-%m-%d %H:%M}" for time in times]
    assert_same(series_batches(tmp_path, local, timezone="Europe/Berlin"), WINDOWS)


def test_dates_that_fit_both_orders_are_refused_until_told(tmp_path):
    cells = [f"0{day}/02/2020" for day in range(1, 9)]
    with pytest.raises(kdm.DataError, match=r'data, line \d, column "t0": .*time_format='):
        series_batches(tmp_path, cells)
    assert_same(series_batches(tmp_path, cells, time_format="%d/%m/%Y"), WINDOWS)


# LibSVM and line files

SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "no final newline": lambda text: text.removesuffix("\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zlib": lambda text: zlib.compress(text.encode()),
}
LIBSVM = "2 qid:1 1:0.5 3:1\n0 qid:1 2:1.5\n1 qid:2 1:-1 2:2\n"
LIBSVM_SAVED = SAVED | {
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "comments": lambda text: "# three documents\n" + text.replace("\n", " # a note\n# more\n"),
}


@pytest.mark.parametrize("save", LIBSVM_SAVED.values(), ids=LIBSVM_SAVED)
def test_libsvm(save, tmp_path):
    clean = batches(kdm.RankingDataModule, write(tmp_path, LIBSVM, "clean"))
    assert_same(batches(kdm.RankingDataModule, write(tmp_path, save(LIBSVM))), clean)


TEXT, NUMBERS = "a café\n# no comment\nb, c\n", "1\n0\n2\n"
LINE_MODULES = {
    "records": (kdm.RecordDataModule, {"x": "1.5\n\n2\n", "y": NUMBERS}, {"label": "y"}),
    "time series": (kdm.TimeSeriesDataModule, {"v": NUMBERS}, {"window": 1}),
    "text": (kdm.TextDataModule, {"text": TEXT, "label": NUMBERS}, {}),
    "translation": (kdm.ParallelTextDataModule, {"source": TEXT, "target": TEXT.upper()}, {}),
    "packed": (kdm.LanguageModelDataModule, {"text": TEXT}, {"sequence_length": 3, "pack": True}),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(("module", "files", "options"), LINE_MODULES.values(), ids=LINE_MODULES)
def test_line_files(module, files, options, save, tmp_path):
    clean = {key: write(tmp_path, text, f"clean {key}") for key, text in files.items()}
    saved = {key: write(tmp_path, save(text), key) for key, text in files.items()}
    assert_same(batches(module, saved, **options), batches(module, clean, **options))


@pytest.mark.parametrize("name", SAVED)
def test_a_running_text_where_line_ends_are_tokens(name, tmp_path):
    text = TEXT.removesuffix("\n") if name == "no final newline" else TEXT
    options = {"sequence_length": 3, "tokenizer": "char", "shuffle": False}
    data = kdm.LanguageModelDataModule(write(tmp_path, SAVED[name](TEXT)), **options)
    targets = [y[weights > 0] for _, y, weights in data.train_dataset().as_numpy_iterator()]
    assert data.decode(np.concatenate(targets).tolist()) == text[1:]
