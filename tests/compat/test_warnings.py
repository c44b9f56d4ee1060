import pytest

from cachepipe.compat.datapipes import HttpReader, IterableWrapper
from cachepipe.errors import CachepipeWarning


def test_warnings_have_our_category(server):
    with pytest.warns(CachepipeWarning, match="takes its limit"):
        len(IterableWrapper(["ab"]).flatmap().header(1))
    with pytest.warns(CachepipeWarning, match="repeats"):
        len(IterableWrapper([(1, 2), (1, 3)]).to_map_datapipe())
    with pytest.warns(CachepipeWarning, match="skipped"):
        list(HttpReader(IterableWrapper([f"{server.url}/absent"]), skip_on_error=True))
