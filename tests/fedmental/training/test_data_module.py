import ast
import pickle
import re

import pyarrow
import pytest
import torch
from lightning import Trainer
from torch.utils.data import DataLoader, random_split

import fedmental
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import split_users
from fedmental.data.surveys.loading import load_surveys
from fedmental.features.posts import make_examples
from fedmental.features.prepared import prepare, split_surveys
from lightning_modules import Classifier, EncoderClassifier, LinearClassifier
from tests.support import encoder_options, read_csv, saved_weights, survey_prompts

SMALL = {"data.synthetic_users": 60, "features.buckets": 64}


class NeverBuilt(Classifier):
    def __init__(self, num_features: int, num_classes: int, width: int = 3):
        raise AssertionError("a DataModule builds no model")


def test_it_holds_the_runs_own_people(small_run):
    folder, result = small_run("posts/centralized", {"seed": 3})
    data = fedmental.datamodule("posts/centralized", SMALL | {"seed": 3})
    sizes = [len(one) for one in (data.train_dataset, data.val_dataset, data.test_dataset)]
    assert sizes == [result["counts"][side] for side in ("train", "validation", "test")]
    labels = [data.classes[label] for _, batch in data.predict_dataloader() for label in batch]
    assert sorted(labels) == sorted(row["label"] for row in read_csv(folder / "predictions.csv"))
    model = LinearClassifier(**data.model_arguments)
    model.load_state_dict(saved_weights(folder))
    (scores,) = Trainer("cpu", logger=False).test(model, data, verbose=False)
    assert scores["test_macro_f1"] == pytest.approx(result["test"]["macro_f1"])
    (scores,) = Trainer("cpu", logger=False).validate(model, data, verbose=False)
    assert scores["validation_loss"] == pytest.approx(result["validation"]["loss"], rel=1e-5)


def test_model_arguments_are_what_the_data_decides():
    options = SMALL | {"model": f"{__name__}.NeverBuilt", "model.width": 5}
    data = fedmental.datamodule("posts/linear", options | {"features.encoder": None})
    assert data.model_arguments == {"num_features": len(data.val_dataset[0][0]), "num_classes": 2}


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/dp", {"features.encoder": None}),
        ("posts/dp-paper", SMALL | {"privacy.noise": "seeded"}),
        ("posts/centralized", SMALL | {"privacy.epsilon": 1}),
        ("surveys/dp", {"privacy.trust": "distributed"}),
    ],
)
def test_an_epsilon_that_it_would_not_apply_is_refused_and_the_remedy_works(config, options):
    with pytest.raises(fedmental.InputError, match="would add none") as refusal:
        fedmental.datamodule(config, options)
    remedy = ast.literal_eval(re.search("{.*}", str(refusal.value))[0])
    assert fedmental.datamodule(config, options | remedy).config.privacy.epsilon is None


@pytest.mark.parametrize("mechanism", ["randomised-response", "synthetic"])
def test_answers_are_replaced_in_secret_for_every_training_loader(mechanism):
    options = {"privacy.epsilon": 1, "privacy.mechanism": mechanism, "data.train_samples": 60}
    first, second = (fedmental.datamodule("surveys/ft-transformer", options) for _ in range(2))

    def labels(*datasets):
        return [int(label) for dataset in datasets for _, label in dataset]

    assert labels(first.train_dataset) != labels(second.train_dataset)
    assert labels(first.test_dataset) == labels(second.test_dataset)
    at_clients = labels(*(loader.dataset for loader in first.client_dataloaders(3)))
    assert sorted(at_clients) == sorted(labels(first.train_dataset))


def test_padded_users_give_the_logits_of_a_runs_batches(tiny_encoder):
    data = fedmental.datamodule("posts/encoder", SMALL | encoder_options(tiny_encoder, None))
    corpus = load_corpus(data.config.data)
    users = split_users(corpus, data.config.data, 0).test
    part, _ = random_split(data.test_dataset, [0.5, 0.5], torch.Generator().manual_seed(0))
    assert len({inputs["input_ids"].shape for inputs, _ in part}) > 1
    ((inputs, labels),) = DataLoader(part, 100, collate_fn=data.collate)
    expected = make_examples(users, corpus.classes, data.config)[part.indices]
    model = EncoderClassifier(**data.model_arguments).eval()
    torch.testing.assert_close((model(inputs), labels), (model(expected[0]), expected[1]))


def test_prompts_are_a_runs_also_in_another_process(tiny_llama):
    options = {"prompts.model": tiny_llama, "data.train_samples": 24, "shards.clients": 1}
    data = pickle.loads(pickle.dumps(fedmental.datamodule("surveys/split", options)))
    prompts = survey_prompts(tiny_llama)
    torch.testing.assert_close(data.collate(list(data.train_dataset)), prompts[range(24)])
    assert data.decode(prompts.chat.answer("yes")) == "yes"


@pytest.mark.parametrize("clients", [1, 3, 7])
def test_clients_share_out_everyone_and_split_nobody(clients):
    posts = fedmental.datamodule("posts/fedavg", SMALL)
    surveys = fedmental.datamodule("surveys/ft-transformer", {"data.train_samples": 60})
    for data in (posts, surveys):
        shares = [one.dataset.indices for one in data.client_dataloaders(clients)]
        assert len(shares) == clients
        assert sorted(row for own in shares for row in own) == list(range(len(data.train_dataset)))
    samples = split_surveys(load_surveys(surveys.config.data), surveys.config).train
    people = [{samples[row].respondent.person for row in own} for own in shares]
    assert sum(map(len, people)) == len(set().union(*people))
    with pytest.raises(fedmental.InputError, match="among 99 clients"):
        posts.client_dataloaders(99, "validation")


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/fedavg", SMALL | {"sites.count": 3, "sites.label_skew": 0.1}),
        ("surveys/ft-transformer-fedavg", {"sites.count": 3, "sites.size_skew": 1}),
        ("surveys/ft-transformer-fedavg", {"sites.as_clients": True}),
    ],
)
def test_clients_are_a_runs_sites_on_every_side(config, options):
    data = fedmental.datamodule(config, options)
    split = prepare(data.config).split
    for side in ("train", "validation", "test"):
        loaders = data.client_dataloaders(side=side)
        site_of = {
            row: site
            for site, loader in zip(data.sites, loaders, strict=True)
            for row in loader.dataset.indices
        }
        assert site_of == {at: row.site for at, row in enumerate(getattr(split, side))}
    with pytest.raises(fedmental.InputError, match="Leave the number out"):
        data.client_dataloaders(7)


def test_sites_of_one_class_stay_so_by_column_or_by_table():
    rows = [
        {"user_id": n, "text": f"words{n}", "label": n % 2, "clinic": "ab"[n % 2]}
        for n in range(60)
    ]
    whole, *halves = map(pyarrow.Table.from_pylist, (rows, rows[::2], rows[1::2]))
    for options in (
        {"data.path": whole, "data.site_column": "clinic"},
        {"data.path": halves, "sites.as_clients": True},
    ):
        loaders = fedmental.datamodule("posts/fedavg", options).client_dataloaders(2)
        assert [{int(label) for _, label in own.dataset} for own in loaders] == [{0}, {1}]
    siteless = fedmental.datamodule("posts/fedavg", {"data.path": whole, "sites.as_clients": True})
    with pytest.raises(fedmental.InputError, match="has no sites"):
        siteless.client_dataloaders()
