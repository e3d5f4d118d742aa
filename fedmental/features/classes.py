"""A survey model's classes: all outcomes' answers side by side. A shared outcome's come once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedmental.config.settings import Config
from fedmental.records.surveys.items import outcome_groups
from fedmental.records.surveys.schema import Schema
from fedmental.records.surveys.survey import Sample, Survey, Topic


@dataclass(frozen=True)
class Classes:
    """`groups` holds the topics that share each set of classes. They have no respondents."""

    groups: list[list[Topic]]

    @classmethod
    def of(cls, schemas: Sequence[Schema], config: Config) -> "Classes":
        topics = {one.name: one for schema in schemas for one in Survey(schema, "", []).topics}
        groups = outcome_groups(schemas, config.features.share_items)
        return cls([[topics[name] for name in group] for group in groups])

    @property
    def sizes(self) -> list[int]:
        return [len(group[0].answers) for group in self.groups]

    def groups_of(self, samples: Sequence[Sample]) -> list[int]:
        number = {topic.name: at for at, group in enumerate(self.groups) for topic in group}
        return [number[sample.topic.name] for sample in samples]

    def allowed(self, samples: Sequence[Sample]) -> torch.Tensor:
        """A row a sample, which marks its own outcome's classes."""
        group_of_class = np.repeat(np.arange(len(self.groups)), self.sizes)
        return torch.from_numpy(np.array(self.groups_of(samples))[:, None] == group_of_class)
