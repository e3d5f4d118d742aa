import os

import pytest

from fedmental.system.patching import environment_variables


def test_the_whole_environment_is_restored_after_an_error(monkeypatch):
    monkeypatch.setenv("FEDMENTAL_TEST_OLD", "before")
    before = dict(os.environ)
    given = {"FEDMENTAL_TEST_OLD": "inside", "FEDMENTAL_TEST_NEW": "inside"}
    with pytest.raises(KeyError, match="on purpose"), environment_variables(**given):
        assert given.items() <= os.environ.items()
        os.environ["FEDMENTAL_TEST_LIBRARY"] = "inside"
        raise KeyError("on purpose")
    assert dict(os.environ) == before
