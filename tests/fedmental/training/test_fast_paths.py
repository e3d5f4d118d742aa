"""Each fast path against its reference."""

import pytest

from fedmental.config.settings import DataSettings
from fedmental.data.posts import loading
from fedmental.data.posts import loading as corpus_cache
from fedmental.features import ngrams
from fedmental.training.federated import local
from tests.support import assert_same_model, made_up_posts, saved_weights, write_csv

PRIVACY = {
    "none": {},
    "central": {"privacy.epsilon": 50, "privacy.clip_norm": 0.2},
    "local": {"privacy.epsilon": 200, "privacy.clip_norm": 0.2, "privacy.trust": "local"},
    "distributed": {
        "privacy.epsilon": 50,
        "privacy.clip_norm": 0.2,
        "privacy.trust": "distributed",
    },
}


@pytest.mark.parametrize("privacy", PRIVACY)
@pytest.mark.parametrize(
    ("config", "optimizer"),
    [("fedavg", "sgd"), ("fedavg", "adam"), ("fedprox", "adam"), ("fedprox", "sgd")],
)
def test_a_block_at_once_equals_a_trainer_for_each_user(
    small_run, config, optimizer, privacy, caplog
):
    options = {"model.optimizer": optimizer, "model.learning_rate": 0.05} | PRIVACY[privacy]
    options |= {"federation.rounds": 2, "federation.local_epochs": 3, "federation.fraction": 0.2}
    with caplog.at_level("INFO", "fedmental"):
        fast, reference = (
            small_run(f"posts/{config}", options | {"federation.client_loop": loop})[0]
            for loop in ("auto", "trainer")
        )
    assert "slower" not in caplog.text
    assert saved_weights(fast)["linear.weight"].abs().max() > 1e-3
    assert_same_model(fast, reference, atol=5e-6)


@pytest.mark.parametrize(
    ("options", "is_sparse"),
    [({"federation.weighting": "examples"}, True), ({"model.weight_decay": 0.5}, False)],
)
def test_sparse_rows_are_used_only_where_the_result_is_the_same(
    small_run, tmp_path, monkeypatch, options, is_sparse
):
    rows = [[f"u{n}", f"word{n % 5} other{n % 7}", f"class{n % 3}"] for n in range(60)]
    rows += [[f"u{n}", "a second post", f"class{n % 3}"] for n in range(20)]
    rows += [[f"wordless{n}", "?!", "class0"] for n in range(6)]
    path = write_csv(tmp_path / "posts.csv", [["user_id", "text", "label"], *rows])
    options |= {"data.path": path, "federation.rounds": 2, "federation.local_epochs": 2}
    options |= {"data.classes": "all"}
    calls = []
    along = local.sparse_sgd_updates
    monkeypatch.setattr(
        local, "sparse_sgd_updates", lambda *given: calls.append(1) or along(*given)
    )
    monkeypatch.setattr(local, "USERS_IN_A_BLOCK", 4)
    fast, _ = small_run("posts/fedopt", options)
    assert bool(calls) == is_sparse
    reference, _ = small_run("posts/fedopt", options | {"federation.client_loop": "trainer"})
    assert saved_weights(fast)["linear.weight"].shape[0] == 3
    assert_same_model(fast, reference, atol=5e-6)


def test_federated_lora_equals_a_trainer_for_each_client(survey_run):
    loops = ({"federation.client_loop": loop} for loop in ("auto", "trainer"))
    assert_same_model(*(survey_run("surveys/fedavg", loop)[0] for loop in loops))


def test_caches_follow_content_and_settings(small_run, tmp_path, monkeypatch):
    path = write_csv(tmp_path / "posts.csv", made_up_posts())
    options = {"data.path": path}
    uncached, result = small_run("posts/centralized", options)
    monkeypatch.setenv("FEDMENTAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus_cache, "LEAST_BYTES", 1)
    monkeypatch.setattr(ngrams, "_LEAST_CACHED_CHARACTERS", 1)
    small_run("posts/centralized", options | {"seed": 1})
    with monkeypatch.context() as broken:
        broken.setattr(loading, "read_sources", None)
        broken.setattr(ngrams, "_hashed", lambda *_: pytest.fail("hashed again"))
        cached, again = small_run("posts/centralized", options)
    assert_same_model(uncached, cached, atol=0)
    assert again["data"] == result["data"]
    assert {one.stat().st_mode & 0o077 for one in (tmp_path / "cache").rglob("*")} == {0}

    wider, _ = small_run("posts/centralized", options | {"features.buckets": 65})
    assert saved_weights(wider)["linear.weight"].shape == (2, 65)
    write_csv(path, made_up_posts(44))
    assert len(loading.load_corpus(DataSettings(path=str(path))).users) == 44
