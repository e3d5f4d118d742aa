import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics
from torch.utils.data import DataLoader, TensorDataset

from fedmental.config.settings import TrainerSettings
from fedmental.training.trainers import quiet_trainer
from lightning_modules import EncoderClassifier, LinearClassifier
from lightning_modules.pretrained import PretrainedError
from tests.support import save_tiny_encoder


def two_users():
    """The first has chunks of 12 and 5 tokens; the second has one of 7."""
    mask = (torch.arange(12) < torch.tensor([[12, 5], [7, 0]])[..., None]).long()
    ids = torch.randint(5, 50, mask.shape, generator=torch.Generator().manual_seed(0))
    return {"input_ids": ids.where(mask.bool(), 1), "attention_mask": mask}


def test_a_lifted_module_logs_scikit_learns_scores_under_a_plain_trainer():
    torch.manual_seed(0)
    inputs, labels = torch.randn(50, 4), torch.randint(3, (50,))
    loader = DataLoader(TensorDataset(inputs, labels), batch_size=16)
    model = LinearClassifier(4, 3)
    trainer = quiet_trainer(TrainerSettings(), 2, [])
    trainer.fit(model, loader)
    (logged,) = trainer.test(model, loader, verbose=False)
    probabilities = torch.cat(trainer.predict(model, loader))
    guesses = probabilities.argmax(dim=1)
    assert logged["test_macro_f1"] == pytest.approx(
        metrics.f1_score(labels, guesses, average="macro")
    )
    assert logged["test_macro_recall"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, guesses)
    )
    assert logged["test_loss"] == pytest.approx(metrics.log_loss(labels, probabilities), rel=1e-5)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "longformer"])
@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_each_of_the_papers_architectures_trains(architecture, tuning, tmp_path):
    model = EncoderClassifier(save_tiny_encoder(tmp_path, architecture), 3, tuning=tuning)
    assert all(module.training for module in model.modules())
    model.training_step((two_users(), torch.tensor([0, 2])), 0).backward()
    trained = {name for name, weight in model.named_parameters() if weight.grad is not None}
    in_encoder = {name for name in trained if name.startswith("encoder.")}
    assert "head.weight" in trained
    assert in_encoder
    assert all("lora_" in name for name in in_encoder) == (tuning == "lora")
    assert not any("pooler" in name for name, _ in model.named_parameters())


def test_pooling_is_the_mean_over_a_users_own_tokens(tiny_encoder):
    model, inputs = EncoderClassifier(tiny_encoder, 2).eval(), two_users()
    ids = inputs["input_ids"]
    expected = [
        model.head(torch.cat([model.encoder(chunk[None])[0][0] for chunk in chunks]).mean(dim=0))
        for chunks in ([ids[0, 0], ids[0, 1, :5]], [ids[1, 0, :7]])
    ]
    torch.testing.assert_close(model(inputs), torch.stack(expected))


def test_a_checkpoint_with_missing_weights_is_refused(tiny_encoder, tmp_path):
    path = shutil.copytree(tiny_encoder, tmp_path / "model") / "model.safetensors"
    save_file(
        {k: v for k, v in load_file(path).items() if "query" not in k}, path, {"format": "pt"}
    )
    with pytest.raises(PretrainedError, match="lacks 2 of the encoder's weights"):
        EncoderClassifier(str(path.parent), 2)
