import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.data.corpus import User
from fedmental.features.markers import measure_markers

MARKERS = """
pronouns_and_negation:
  self: {typical: 0.04, words: [I, me, no]}
sentences: {first: red fox, second: blue whale, third: green tea}
"""


@pytest.fixture
def measure(tmp_path):
    def measure(histories, text=MARKERS, **features):
        (tmp_path / "markers.yaml").write_text(text)
        features = {"markers": tmp_path / "markers.yaml", "encoder": None} | features
        config = load_config(
            "posts/dp-closed-form", {f"features.{k}": v for k, v in features.items()}
        )
        return measure_markers(
            [User("", "", posts) for posts in histories], config.features, config.trainer
        )

    return measure


def test_word_rates_on_paper(measure):
    rates = measure([("I told ME", "no way"), ("",)]).vectors
    assert rates[:, 0].tolist() == pytest.approx([((3 + 0.8) / 25) ** 0.5 - 0.2, 0], abs=1e-7)


def test_sentences_by_the_nearest_post_and_nothing_of_other_users(measure, tiny_encoder):
    posts = ("a red box", "whale", "some quite other words")
    options = {"encoder": tiny_encoder, "chunk_tokens": 32, "projection": 16}
    rows = measure([posts, ("another person",)], **options)
    assert rows.model_arguments["feature_groups"] == [1, 0, 3, 16]
    torch.testing.assert_close(measure([posts], **options).vectors[0], rows.vectors[0])

    model, tokenizer = (auto.from_pretrained(tiny_encoder) for auto in (AutoModel, AutoTokenizer))
    texts = [*posts, "red fox", "blue whale", "green tea"]
    states = [model(**tokenizer(text, return_tensors="pt"))[0].mean(dim=1) for text in texts]
    own, anchors = torch.nn.functional.normalize(torch.cat(states)).detach().split(3)
    nearest = (own @ anchors.T).amax(dim=0)
    torch.testing.assert_close(rows.vectors[0, 1:4], nearest - nearest.mean())
    torch.testing.assert_close(rows.vectors[0, 4:].norm(), own.mean(dim=0).norm())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("vocabulary: {a: {typical: 0.1, words: [two words]}}", "vocabulary, a, words, 0"),
        ("sentences: {a: only one}", "none or several"),
        ("format: 1", "nothing to measure"),
    ],
)
def test_a_faulty_file_is_refused(measure, text, cause):
    with pytest.raises(InputError, match=cause):
        measure([("a",)], text)
