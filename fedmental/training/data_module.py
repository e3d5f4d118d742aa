"""A config's data as a LightningDataModule, for a Trainer or a Flower app of your own."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, cast

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from fedmental.config.classes import supplied_to
from fedmental.config.parsing import Overrides, load_config
from fedmental.config.privacy import PrivacySettings
from fedmental.config.settings import Config, PathLike
from fedmental.data.files import with_tables_saved
from fedmental.data.sites import rows_by_site
from fedmental.data.surveys.clients import deal_shards
from fedmental.errors import InputError
from fedmental.features.prepared import Prepared, prepare
from fedmental.features.prompts import Chat, Prompts
from fedmental.privacy.mechanism import mechanism_of
from lightning_modules.segments import IGNORED

log = logging.getLogger(__name__)

Side = Literal["train", "validation", "test"]
Example = tuple[Any, torch.Tensor]

SIDES: tuple[Side, ...] = ("train", "validation", "test")

_chat = cache(Chat)  # Kept outside the DataModule, which Ray must be able to pickle.


def datamodule(config: PathLike, overrides: Overrides = ()) -> "DataModule":
    """The people, partition and features that `fedmental.run` would use. It builds no model.

    Raises InputError for an epsilon that only noise in training would give.
    """
    loaded = load_config(config, with_tables_saved(overrides))
    if loaded.privacy.epsilon is not None and not mechanism_of(loaded).replaces_answers:
        raise InputError(_unapplied_epsilon(loaded))
    if loaded.data.path is None:
        log.warning("No data.path was given: this DataModule holds synthetic data.")
    return DataModule(loaded, prepare(loaded))


def _unapplied_epsilon(config: Config) -> str:
    without: dict[str, Any] = {"privacy.epsilon": None}
    for name in ("trust", "noise_decay"):  # These need an epsilon.
        if getattr(config.privacy, name) != (default := getattr(PrivacySettings, name)):
            without[f"privacy.{name}"] = default
    return (
        f"datamodule: {config.name} gets its epsilon from noise in training. A DataModule holds "
        "true data, and a plain Trainer would add none. Train with fedmental.run, or give the "
        f"overrides {without} for this data with no privacy."
    )


def collate(examples: Sequence[Example]) -> Example:
    """A batch of examples, padded to the longest: inputs with 0, and token labels with -100."""
    inputs = _stacked([example[0] for example in examples], 0)
    labels = _stacked([example[1] for example in examples], IGNORED)
    return inputs, labels


class DataModule(LightningDataModule):
    """An item of `train_dataset`, `val_dataset` or `test_dataset` is one `(inputs, label)`.

    An example of posts is a user, and its label a position in `classes`. An example of surveys is
    one outcome of one respondent, and training's may be randomised or synthetic.
    `model_arguments` are those of the config's model class that the data decides. `sites` names
    the training sites, if they are the clients.
    """

    collate = staticmethod(collate)

    def __init__(self, config: Config, data: Prepared) -> None:
        super().__init__()
        self.config = config
        self.batch_size = config.trainer.batch_size
        datasets: list[Any] = [_OneByOne(getattr(data, s).without_silent()) for s in SIDES]
        offered = data.model_arguments
        self._rows_at = {
            side: rows_by_site(row.site for row in rows) for side, rows in data.sides.items()
        }
        has_sites = config.data.site_column or config.sites.count or config.sites.as_clients
        self.sites = list(self._rows_at["train"]) if has_sites else []
        if data.surveys:
            for warning in mechanism_of(config).warnings(data.surveys):
                log.warning("Warning: %s", warning)
            clients = len(self.sites) if config.sites.as_clients else config.shards.clients
            offered |= {"num_clients": clients, "label_holder": config.split.labels}
            # Made once: unlike a tokenizer's caches, examples can go to another process.
            datasets = [Subset(cast(Any, list(one)), range(len(one))) for one in datasets]
        else:
            self.classes = list(data.records.classes)
        self.train_dataset, self.val_dataset, self.test_dataset = datasets
        self.model_arguments = supplied_to(config.model.resolve(), config, offered)
        self._samples: Mapping[str, Any] = data.sides if data.surveys else {}
        self._shards = data.split.shards
        tested = data.test.inputs
        self._limits = _answer_limits(tested, config) if isinstance(tested, Prompts) else {}

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train_dataset, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.val_dataset)

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.test_dataset)

    def predict_dataloader(self) -> DataLoader:
        """The test people, in order. A language model's inputs also say where an answer ends."""
        if not self._limits:
            return self.test_dataloader()
        with_limits: Callable[..., Any] = partial(_collate_with, self._limits)
        size = self.config.prompts.answer_batch_size
        return DataLoader(self.test_dataset, batch_size=size, collate_fn=with_limits)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of an answer that a language model has predicted."""
        return _chat(self.config.prompts).decode(tokens).strip()

    def client_dataloaders(
        self, clients: int | None = None, side: Side = "train"
    ) -> list[DataLoader]:
        """A loader for each client. All of a person's examples are at one client.

        With `data.site_column`, `sites.count` or `sites.as_clients`, the clients are the `sites`,
        in that order on every side, and `clients` may be left out. Sites that only test come last.
        """
        if side not in SIDES:
            raise InputError(f"client_dataloaders: side is {side!r}. Give {' or '.join(SIDES)}.")
        dataset: Any = (self.train_dataset, self.val_dataset, self.test_dataset)[SIDES.index(side)]
        shares = (
            self._at_sites(clients, side)
            if self.sites
            else self._dealt(clients, side, len(dataset))
        )
        return [self._loader(Subset(dataset, rows), side == "train") for rows in shares]

    def _at_sites(self, clients: int | None, side: Side) -> list[list[int]]:
        if self.sites == [""]:
            raise InputError(
                "sites.as_clients: the data has no sites. Give several paths, data.site_column or "
                "sites.count."
            )
        if clients not in (None, len(self.sites)):
            raise InputError(
                f"client_dataloaders: {clients} clients were asked for, and the data has "
                f"{len(self.sites)} training sites, each of which is one. Leave the number out."
            )
        return list(({name: [] for name in self.sites} | self._rows_at[side]).values())

    def _dealt(self, clients: int | None, side: Side, examples: int) -> list[list[int]]:
        if clients is None and not self._samples:
            raise InputError(
                "client_dataloaders: give a number of clients, or make the sites clients with "
                "data.site_column, sites.count or sites.as_clients."
            )
        clients = self.config.shards.clients if clients is None else clients
        if not 1 <= clients <= examples:
            raise InputError(
                f"client_dataloaders: cannot share {examples} {side} examples among {clients} "
                "clients. Give at least one client, and no more than there are examples."
            )
        if not self._samples:
            return [list(range(client, examples, clients)) for client in range(clients)]
        if side == "train" and clients == len(self._shards):
            return self._shards
        return deal_shards(self._samples[side], replace(self.config.shards, clients=clients))

    def _loader(self, dataset: Dataset, shuffle: bool = False) -> DataLoader:
        return DataLoader(dataset, batch_size=self.batch_size, shuffle=shuffle, collate_fn=collate)


class _OneByOne(Dataset):
    """Features come a batch at a time, and PyTorch's tools expect an example at a time."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Example:
        row = range(len(self))[index]
        inputs, labels = self._batches[[row]]
        return _first(inputs), labels[0]


def _answer_limits(prompts: Prompts, config: Config) -> dict[str, torch.Tensor]:
    allowed = {answer for sample in prompts.samples for answer in sample.topic.answers}
    longest = max(len(prompts.chat.answer(answer)) for answer in allowed)
    return {
        "stop_ids": torch.tensor(sorted(prompts.chat.stop_ids)),
        "max_tokens": torch.tensor(max(config.prompts.max_new_tokens, longest)),
    }


def _collate_with(extra: dict[str, torch.Tensor], examples: Sequence[Example]) -> Example:
    inputs, labels = collate(examples)
    return inputs | extra, labels


def _first(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {name: _first(part) for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_first(part) for part in batch)
    return batch[0]


def _stacked(items: Sequence[Any], filler: int) -> Any:
    first = items[0]
    if isinstance(first, Mapping):
        return {name: _stacked([item[name] for item in items], filler) for name in first}
    if isinstance(first, tuple):
        return tuple(_stacked(parts, filler) for parts in zip(*items, strict=True))
    if not isinstance(first, torch.Tensor) or all(item.shape == first.shape for item in items):
        return default_collate(list(items))
    shape = [max(sizes) for sizes in zip(*(item.shape for item in items), strict=True)]
    batch = first.new_full((len(items), *shape), filler)
    for row, item in zip(batch, items, strict=True):
        row[tuple(slice(size) for size in item.shape)] = item
    return batch
