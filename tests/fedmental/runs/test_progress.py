import pytest
import torch

from fedmental.config.parsing import load_config
from fedmental.runs import progress
from fedmental.system.hardware import threads, threads_by_size


@pytest.mark.parametrize(
    ("seconds", "done", "said"),
    [
        (600, 0, ["At 10 minutes for each round, the 99 left will take about 16 hours"]),
        (600, 2, ["At 10 minutes for each round, the 97 left will take about 16 hours"]),
        (1.5, 0, ["At 1.5 seconds for each round, the 98 left will take about 2 minutes"]),
        (0.5, 0, []),
    ],
)
def test_a_long_run_says_how_long_it_has_left(tmp_path, monkeypatch, caplog, seconds, done, said):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with (
        caplog.at_level("INFO", "fedmental"),
        progress.recording(tmp_path, load_config("paper/fedavg"), print, done=done) as record,
    ):
        for step in range(1, 7):
            clock[0] += seconds * (step > done)
            record(step, {})
    assert [message.partition(", unless")[0] for message in caplog.messages] == said


@pytest.mark.parametrize(("width", "expected"), [(10, 1), (10**6, 2)])
def test_only_a_large_model_gets_several_threads(width, expected):
    with threads(2):
        with threads_by_size(torch.nn.Linear(width, 1)):
            assert torch.get_num_threads() == expected
        assert torch.get_num_threads() == 2
