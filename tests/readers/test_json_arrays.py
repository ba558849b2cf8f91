import json

import pytest

from keras_datamodule.errors import DataError
from keras_datamodule.readers.limits import Limits

RECORDS = [
    {"id": 1, "m": {"k": "a]\n,"}, "chat": [{"role": "user", "content": 'é "x"'}], "v": [1, 2.5]},
    {"id": 2**53 + 1, "chat": [{"role": "user", "content": "}"}, {"role": "bot", "content": ""}]},
]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_gives_what_json_lines_give(table, indent):
    result = table(json.dumps(RECORDS, indent=indent))
    assert result.frame.equals(table("\n".join(map(json.dumps, RECORDS))).frame)
    assert result.columns["chat"] == [record["chat"] for record in RECORDS]
    assert result.columns["id"] == [1, 2**53 + 1]


def test_an_item_is_placed_by_its_line_or_else_by_its_position(table):
    result = table(['[\n{"a":\n1},\n\n{"a": 2}]', '[{"a": 3}, {"a": 4}]\n', "[]"])
    assert result.columns["a"] == [1, 2, 3, 4]
    assert result.lines == [2, 5, 1, 2]
    assert [origin[-4:] for origin in result.places["origin"]] == ["line", "line", "item", "item"]
    with pytest.raises(DataError, match="file1, item 2: .* is not a JSON object"):
        table('[{"a": 1}, null, {"a": 2}]')
    assert table('[{"a": 1}, 7, {"a": 2}]', skip=True).columns["a"] == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a": 2}', "line 2, character 9: .*Expecting ',' or ']'"),
        ('[{"a": 1},\n]', "line 2, character 1: .*Expecting value"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2, character 1: .*More follows"),
        ('[{"a": ' + "[" * 40 + "]" * 40 + "}]", "item 1: .*nesting="),
        ('[{"a": ' + "[" * 100_000, "item 1: .*nesting="),
        ("[]", "no rows of data|no column"),
    ],
    ids=range(6),
)
def test_a_broken_array_is_refused_with_its_place(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


def test_the_limit_on_lines_bounds_an_item(table):
    limits = Limits(line_bytes=20)
    assert len(table(json.dumps([{"a": 1}] * 50), limits=limits).lines) == 50
    with pytest.raises(DataError, match="item 2: .*line_bytes="):
        table(json.dumps([{"a": "x"}, {"a": "x" * 20}]), limits=limits)


@pytest.mark.parametrize("above", ["// exported today", "```json"])
def test_a_line_above_the_array_is_refused(table, tmp_path, above):
    (tmp_path / "a.json").write_text(above + '\n[\n{"a": 1}\n]')
    with pytest.raises(DataError, match="a.json, line 1, character 1: the JSON array is broken"):
        table(tmp_path / "a.json")
