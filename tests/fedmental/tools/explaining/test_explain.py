import pytest
import torch

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.parsing import load_config
from fedmental.data.corpus import User
from fedmental.features.posts import featurise
from fedmental.tools.explaining.categories import empath_lexicon, liwc_lexicon
from fedmental.tools.explaining.encoders import encoder_attributions, token_attributions
from fedmental.tools.explaining.vectors import ngram_attributions
from fedmental.training.components import build_model
from tests.support import encoder_options, made_up_posts, write_csv

PLANTED = {"tired", "alone", "empty", "sleepless", "hopeless", "numb", "worthless", "crying"}
USER = User("", "", ("the quick brown fox jumps over the lazy dog", "and runs far far away " * 3))


def top(explained, count=8):
    return {word["word"] for word in explained["classes"]["treatment"]["words"][:count]}


def test_planted_markers_are_found_without_noise_and_lost_under_it(small_run):
    options = {"data.synthetic_users": 300, "features.buckets": 4096, "federation.rounds": 30}
    plain = fedmental.explain(small_run("posts/fedprox", options)[0])
    noisy = fedmental.explain(small_run("posts/dp-paper", options | {"privacy.epsilon": 1})[0])
    assert top(plain, 15) >= PLANTED
    assert len(top(noisy) & PLANTED) <= 2
    kinds = {word["word"]: word["categories"] for word in plain["classes"]["treatment"]["words"]}
    assert kinds["crying"] == ["negative_emotion"]
    assert plain["largest_error"] < 1e-4


def test_the_marker_model_names_words_and_markers(small_run):
    options = {"features.encoder": None, "data.synthetic_users": 300}
    explained = fedmental.explain(small_run("posts/dp", options)[0])
    markers = explained["classes"]["treatment"]["markers"]
    assert top(explained) == PLANTED
    assert max(markers, key=markers.get) == "sadness"
    assert explained["largest_error"] < 1e-4


def test_rare_words_are_withheld_and_the_output_says_what_it_is(small_run, tmp_path, capsys):
    path = write_csv(tmp_path / "posts.csv", made_up_posts())
    folder, _ = small_run("posts/centralized", {"data.path": path, "features.buckets": 4096})
    assert main(["explain", str(folder)]) == 0
    for text in (capsys.readouterr().out, (folder / "explanation.json").read_text()):
        assert "bbb" in text
        assert "xperson" not in text
        assert "outside any differential privacy guarantee" in text


def margins(model, inputs):
    logits = model(inputs)[0].detach()
    return logits - logits.mean()


def test_words_add_up_to_the_linear_models_change():
    config = load_config("posts/centralized", {"features.buckets": 16})
    inputs = featurise([USER], config)
    model = build_model(config, inputs.model_arguments | {"num_classes": 3})
    torch.nn.init.normal_(model.linear.weight)
    (found,) = ngram_attributions(model, [USER], config)
    torch.testing.assert_close(sum(found.words.values()), margins(model, inputs.take([0])))


def test_pieces_of_a_long_history_merge_into_words_that_add_up(tiny_encoder):
    config = load_config("posts/encoder", encoder_options(tiny_encoder, None))
    inputs = featurise([USER], config)
    model, tokens = (
        build_model(config, inputs.model_arguments | {"num_classes": 3}).eval(),
        inputs.take([0]),
    )
    assert tokens["input_ids"].shape[1] == 3
    torch.nn.init.normal_(model.head.weight, std=0.02)
    (found,) = encoder_attributions(model, [USER], config)
    assert set(found.words) == set(" ".join(USER.posts).split())
    padded = tokens | {"input_ids": torch.where(tokens["input_ids"] > 4, 1, tokens["input_ids"])}
    change = margins(model, tokens) - margins(model, padded)
    assert (sum(found.words.values()) - change).abs().max() == pytest.approx(found.error, abs=1e-5)
    assert found.error < 0.05 * change.abs().max()

    ids = torch.tensor([[0, 7, 8, 2, 1, 1]])
    head = model.head.weight.detach()
    pushes, _ = token_attributions(model.encoder, head, ids, torch.where(ids > 4, 1, ids))
    assert pushes.any(dim=1).tolist() == [False, True, True, False, False, False]


@pytest.mark.parametrize("config", ["posts/encoder", "posts/frozen"])
def test_encoder_runs_are_explained(small_run, tiny_encoder, tmp_path, config):
    options = encoder_options(tiny_encoder) | {
        "data.path": write_csv(tmp_path / "a.csv", made_up_posts())
    }
    explained = fedmental.explain(small_run(config, options)[0], users=12)
    words = {word["word"] for own in explained["classes"].values() for word in own["words"]}
    assert words == {"quokka", "zeppelin", "aaa", "bbb"}


def test_dictionaries(tmp_path):
    text = "%\r\n1\tposemo\r\n2 health (H)\r\n%\r\n\r\nHapp*\t1\r\nhappen\t2\r\nlike\t(1 2)2/1\r\n"
    (path := tmp_path / "own.dic").write_text(text, encoding="utf-8-sig")
    found = [liwc_lexicon(path).categories(word) for word in ("happy", "happen", "like", "hap")]
    assert found == [["posemo"], ["health"], ["posemo"], []]
    path.write_text(text + "sick\t9\n")
    with pytest.raises(InputError, match="line 9"):
        liwc_lexicon(path)
    assert "health" in empath_lexicon().categories("hospital")
    assert empath_lexicon().categories("myself") == ["first_person"]
