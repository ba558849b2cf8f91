"""A program written against a release gives the batches, description and files that it gave."""

import json
from pathlib import Path

import pytest

from tests.programs.released import PROGRAMS, observe

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "behaviour-0.1.json").read_text())


def released_part(found, released):
    """`found` without the keys that later releases have added, such as a new argument's."""
    if not (isinstance(found, dict) and isinstance(released, dict)):
        return found
    return {key: released_part(found[key], released[key]) for key in found if key in released}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_released_program_behaves_as_it_did(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert released_part(observe(name), RELEASED[name]) == RELEASED[name]
