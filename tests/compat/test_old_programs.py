"""The programs give what they gave on torchdata 0.9, as scripts/compare_torchdata.py recorded."""

import json

import pytest

from scripts import compare_torchdata

RECORDED = json.loads(compare_torchdata.RECORD.read_text())
PROGRAMS = compare_torchdata.programs()


@pytest.mark.parametrize("name", sorted(RECORDED.keys() | PROGRAMS.keys()))
def test_same_result_as_torchdata(name):
    assert compare_torchdata.run(PROGRAMS[name]) == RECORDED[name]
