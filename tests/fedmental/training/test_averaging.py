"""With weight averaging, the scores of each epoch are those of the weights that would be saved."""

import pytest

import fedmental
from fedmental.training.monitor import Monitor
from tests.support import assert_same_model, read_csv


def options(name, **arguments):
    callback = {"class_path": f"lightning.pytorch.callbacks.{name}", "init_args": arguments}
    small = {"data.synthetic_users": 60, "features.buckets": 256, "trainer.epochs": 5}
    return small | {"trainer.callbacks": [callback], "stopping.monitor": "none"}


@pytest.mark.parametrize(
    "given",
    [
        options("EMAWeightAveraging", decay=0.8),
        options("EMAWeightAveraging", decay=0.5, update_starting_at_epoch=0),
        options("StochasticWeightAveraging", swa_lrs=0.05, swa_epoch_start=2, device="cpu"),
    ],
)
def test_the_kept_row_scores_the_saved_weights(tmp_path, monkeypatch, given):
    restore, seen = Monitor.restore_best, {}

    def compare(monitor):
        seen["by Lightning"] = monitor.validate()["loss"]  # It has put the average in place.
        restore(monitor)
        seen["saved"] = monitor.validate()["loss"]

    monkeypatch.setattr(Monitor, "restore_best", compare)
    fedmental.run("posts/centralized", given, out=tmp_path)
    row = float(read_csv(tmp_path / "metrics.csv")[-1]["validation_loss"])
    assert seen == pytest.approx({"by Lightning": row, "saved": row}, abs=1e-5)


def test_a_resumed_run_keeps_its_average(tmp_path, monkeypatch):
    given, observe = options("EMAWeightAveraging", decay=0.8), Monitor.observe
    fedmental.run("posts/centralized", given, out=tmp_path / "whole")

    def stop(monitor, step, *arguments, **more):
        if step == 3:
            raise ZeroDivisionError
        return observe(monitor, step, *arguments, **more)

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "observe", stop)
        with pytest.raises(ZeroDivisionError):
            fedmental.run("posts/centralized", given, out=tmp_path / "stopped")
    fedmental.run("posts/centralized", given, out=tmp_path / "stopped", resume=True)
    assert_same_model(tmp_path / "whole", tmp_path / "stopped")
