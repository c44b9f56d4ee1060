"""Programs written for release 0.1 give the rows that they gave, and extract nothing anew.

A failure here means that a program broke. Mend the code. Do not record again.
"""

import pytest

from tests.released.programs import PROGRAMS, SERVED, build
from tests.released.workplace import (
    RECORDED,
    contents,
    for_this_python,
    input_server,
    keys_in_cache,
    read_json,
    workplace,
)

ROWS = read_json(RECORDED / "rows.json")
# The changelog says why these give something else now.
SHUFFLED = {"captured_mapped_dataset_and_view", "view_shuffle", "view_concat_shuffled"}
# An extraction's key holds its function's, and those have changed.
WITH_FILEPATH_FN = {
    "extract_packed_renamed",
    "extract_files_renamed",
    "versioned_name_fn_and_filepath_fn",
}
NAMED = {"dataset_in_a_pipe", "dataset_mapped_in_a_pipe"}


@pytest.fixture(autouse=True)
def in_workplace(root):
    with workplace(root.parent):
        yield


@pytest.fixture(scope="module")
def url():
    with input_server() as address:
        yield address


@pytest.mark.parametrize("name", [*PROGRAMS, *SERVED])
def test_program(name, url):
    found, expected = contents(build(name, url)), ROWS[name]
    assert found["columns"] == (["text", "n"] if name in NAMED else expected["columns"])
    assert (found["rows"] == expected["rows"]) == (name not in SHUFFLED)
    keys = read_json(for_this_python("keys.json"))[name]
    if keys and name not in WITH_FILEPATH_FN:
        assert keys_in_cache().get("extractions") == keys.get("extractions")
