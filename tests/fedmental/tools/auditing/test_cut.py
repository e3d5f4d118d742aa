"""The audit of a split client is not fooled by depth or by a disguise."""

import pytest
import torch

import fedmental
from fedmental.tools.auditing import cut
from lightning_modules import SplitLanguageModel
from lightning_modules.split_client import SplitClient
from tests import outside_heads as heads

FEW = {"data.train_samples": 6, "data.validation_samples": 2, "data.test_samples": 6}
FEW |= {"shards.clients": 2}


@pytest.fixture
def audited(survey_run, monkeypatch):
    monkeypatch.setattr(cut, "_MOST_SLOW", 2)

    def audit(options, **more):
        folder, _ = survey_run("surveys/split", FEW | options)
        return folder, fedmental.audit(folder, **more)

    return audit


class OffsetClient(SplitClient):
    def forward(self, input_ids):
        return heads.ByPosition(0)(super().forward(input_ids))


class Swapped(SplitLanguageModel):
    def __init__(self, checkpoint: str, num_clients: int = 1, **kwargs):
        super().__init__(checkpoint, num_clients, **kwargs)
        for client in (self.client, *self.copies):
            client.__class__ = OffsetClient


@pytest.mark.parametrize(
    "options",
    [
        {"model.client_layers": 1},
        {"model.head": heads.ByPosition},
        {"model.head": heads.RunningSum, "split.labels": "client"},
        {"model.head": heads.Rotated, "model.client_layers": 1},
        {"model.head": heads.Noisy},
        {"model.head": heads.LoudInFewDirections},
        {"model.head": heads.LoudAtRandomPlaces},
        {"model": Swapped},
    ],
    ids=[
        "deep",
        "offsets",
        "sums",
        "rotated",
        "faint noise",
        "few directions",
        "few places",
        "subclass",
    ],
)
def test_what_can_be_undone_hides_nothing(audited, options):
    _, audit = audited(options)
    assert [audit[f"{what}_recovery"] for what in ("token", "answer", "label")] == [1, 1, 1]


def test_loud_noise_of_ones_own_is_measured(audited):
    head = {"class_path": heads.Noisy, "init_args": {"deviation": 5}}
    _, audit = audited({"model.head": head})
    assert audit["token_recovery"] < 0.1


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (heads.OneOffsetARow, "no independent noise"),
        (heads.RandomSign, "no independent noise"),
        (heads.DelayedAndNoisy, "later positions"),
    ],
)
def test_randomness_that_a_better_attack_would_undo_is_not_attacked(audited, head, cause):
    _, audit = audited({"model.head": head})
    assert (audit["token_recovery"], audit["answer_recovery"]) == (None, None)
    assert cause in audit["token_not_attacked"]


def test_a_client_that_the_attack_does_not_suit_takes_an_attack_of_ones_own(audited, monkeypatch):
    monkeypatch.setattr("fedmental.tools.auditing.inversion._MOST_TRIED", 3000)
    folder, audit = audited({"model.head": heads.Backwards})
    assert audit["token_recovery"] is None
    assert "Tokens and answers were not attacked" in fedmental.report(folder).read_text()
    audit = fedmental.audit(folder, attack="tests.outside_heads.TurnBack")
    assert (audit["token_recovery"], audit["token_attack"]) == (1, "TurnBack")


def test_a_deep_client_with_its_own_head_is_exported_whole(survey_run, tmp_path, tiny_llama):
    options = FEW | {"model.client_layers": 1, "model.head": heads.Rotated}
    folder, result = survey_run("surveys/split", options)
    fedmental.export(folder, out=tmp_path / "export", no_guarantee=True)
    model = fedmental.load(folder)
    handed = fedmental.load(tmp_path / "export", {"prompts.model": tiny_llama})
    torch.testing.assert_close(handed.state_dict(), model.state_dict())
    assert "names Python classes" in (tmp_path / "export/model-card.md").read_text()
    held = sum(weight.numel() for weight in model.client.parameters())
    assert result["cost"]["client_parameters"] == held
    assert f"<td>{held:,}</td>" in fedmental.report(folder).read_text()
