import pytest
import torch

from fedmental import predict
from fedmental.data.posts.loading import load_corpus
from fedmental.runs.predictions import pseudonym
from tests.fedmental.training.test_settings_agree import rebuild
from tests.support import encoder_options, made_up_posts, read_csv, saved_weights, write_csv


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/encoder", {}),
        ("posts/encoder", {"model.tuning": "lora", "privacy.epsilon": 8}),
        ("posts/encoder", {"trainer.precision": "bf16-mixed", "trainer.batch_size": 1}),
        ("posts/encoder-fedopt", {}),
        ("posts/encoder-fedopt", {"trainer.precision": "bf16-mixed", "trainer.batch_size": 1}),
        ("posts/encoder-dp", {}),
        ("posts/frozen", {}),
        ("posts/frozen", {"setting": "federated"}),
        ("paper/dp", {"federation.local_epochs": 2}),
    ],
)
def test_a_reloaded_model_gives_the_live_scores(small_run, tiny_encoder, tmp_path, config, options):
    path = write_csv(tmp_path / "posts.csv", made_up_posts(20))
    folder, _ = small_run(config, encoder_options(tiny_encoder) | options | {"data.path": path})
    settings, _, untrained = rebuild(folder)
    assert any(
        not torch.equal(weight, saved_weights(folder)[name])
        for name, weight in untrained.named_parameters()
    )
    corpus = load_corpus(settings.data)
    alias = {user.id: pseudonym([user.source, user.id], corpus.secret) for user in corpus.users}
    reloaded = {alias[row["id"]]: row["score_control"] for row in predict(folder, path)}
    live = read_csv(folder / "predictions.csv")
    assert [float(row["score_control"]) for row in live] == pytest.approx(
        [reloaded[row["id"]] for row in live], abs=1e-4
    )


def test_only_adapters_and_head_travel_or_get_noise(small_run, tiny_encoder):
    folder, result = small_run("posts/encoder-dp", encoder_options(tiny_encoder))
    saved, initial = saved_weights(folder), rebuild(folder)[2].state_dict()
    changed = {name for name in initial if not torch.equal(saved[name], initial[name])}
    assert changed == {name for name in initial if "lora_B" in name or name.startswith("head.")}
    # A is frozen. B has rank 8, on five layers of 16 outputs and one of 32. The head is 16x2.
    numbers = 8 * (5 * 16 + 32) + 16 * 2 + 2
    assert result["cost"]["bytes_up"] == result["cost"]["client_updates"] * numbers * 4
