"""The sections of a config that say what is read, and how it becomes a model's input."""

from dataclasses import dataclass, field
from typing import Any, Literal

from fedmental.config.sections import Plugin, require, require_positive

FeatureKind = Literal[
    "ngrams", "tokens", "embeddings", "markers", "sequence", "prompts", "columns", "answers"
]
UNREAD = "none"
"""As a time or speaker column, this says that none is to be read."""


@dataclass(frozen=True)
class DataSettings:
    """Which posts or surveys to read, and how.

    Args:
        path: A table or a corpus folder; a list of them is merged, and may include a file of ids
            and labels. From Python, also a table in memory. Without it, synthetic data.
        user_column: The column of user ids, if it has an unusual name.
        text_column: The column of posts, or a list of columns that together make one post.
            `posts.body` is the field `body` of the objects in the column `posts`.
        label_column: The column of labels, if it has an unusual name.
        group_column: A column, such as gender, by whose values a report splits the scores.
        row_per_user: The table has no user ids, and each row is a different person.
        sheet: The worksheet, where a workbook holds several tables.
        encoding: The encoding of text tables.
        classes: `binary` is control against treatment; `all` keeps the file's classes; `auto`
            is `binary` where it is known which labels are at risk.
        at_risk: The labels or answers that mean "at risk", where their words do not say.
        exclude_labels: Leave out the users who have these labels in the file.
        clean: Remove retweet tokens, mentions, URLs and numbers, and expand contractions.
        remove_disclosures: Remove posts in which users state their own diagnosis or attempt.
        partition: With `keyed`, a person's side follows from the seed and their own id. The
            paper's `stratified` one looks at everybody's labels, which no epsilon covers.
        duplicates: `keep` or `drop` survey rows whose answers are alike. A cross join's are
            always dropped.
        train_samples: Use at most this many training users, or survey samples.
        test_samples: Use at most this many test users, or survey samples.
        split_keys: For each path, a site's `split.key`: split as that site does, and not by seed.
        synthetic_users: How many users or respondents to generate when there is no path.
        schema: A survey's schema, shipped or a file, or a list or folder of them. Known surveys
            need none.
        surveys: Use only these of the surveys in the paths.
        outcomes: Predict only these of the schemas' outcomes.
        hide_outcomes: Leave every outcome out of a sample's input, and not only its own.
        hide_own_items: Leave the items that an outcome sums out of its input.
        split: For a cross-joined survey, keep both halves of a row on one side (`honest`), or
            split by row (`paper`).
        validation_samples: Use at most this many survey samples to validate.
        left_out: Surveys, corpora or sites to test on, and not to train on.
        test_sets: Named mixes of surveys, each tested on its own `test_samples`.
        folds: Cross-validate: each person is tested in one of this many folds.
        fold: Which of them, from 0. A sweep runs them all.
        reader: Your own class, which reads each path as rows: see docs/how-to/own-data.md.
        site_column: The column that says whose each row is. Without it, each path is a site.
        conflicting_labels: A user with two labels is an `error`, or `drop` counts them out.
        labels: Every label that a posts file may hold, in the order of the model's classes. A
            private model is exported only if you declare them, since a list that is read from the
            data can give someone away.
        same_people: Whether an id that recurs in several files or sites, or a row that a copied
            file repeats, is one person. Such files stop a command until you say.
        keep_placeholders: Read placeholders such as [removed], and printed lists of objects, as
            text.
        time_column: The column of the posts' times, if it has an unusual name, or a list of a date
            and a time of day. Posts are read in time order; `none` keeps the file's order.
        day_first: Whether 01/02/2024 is in February, where no date in the file settles it.
        speaker_column: The column that says whose turn each post is, if it has an unusual name.
            `none` reads everybody's turns.
        speaker: The speakers whose turns count, where their names do not say.
        ordered_labels: Number the classes as `labels` lists them, and not by the alphabet.
    """

    path: list[str] | str | None = None
    user_column: str | None = None
    text_column: list[str] | str | None = None
    label_column: str | None = None
    group_column: str | None = None
    row_per_user: bool = False
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    classes: Literal["auto", "binary", "all"] = "auto"
    at_risk: list[str | int] | str | None = None
    exclude_labels: list[str | int] | str | None = None
    clean: bool = True
    remove_disclosures: bool = False
    train_samples: int | None = None
    test_samples: int | None = None
    split_keys: list[str] | str | None = None
    synthetic_users: int = 600
    schema: list[str] | str | None = None
    surveys: list[str] | str | None = None
    outcomes: list[str] | str | None = None
    hide_outcomes: bool = True
    hide_own_items: bool = True
    split: Literal["honest", "paper"] = "honest"
    validation_samples: int | None = None
    left_out: list[str] | str | None = None
    test_sets: dict[str, list[str]] = field(default_factory=dict)
    partition: Literal["keyed", "stratified"] = "keyed"
    duplicates: Literal["keep", "drop"] = "keep"
    reader: Plugin = None
    folds: int | None = None
    fold: int | None = None
    site_column: str | None = None
    conflicting_labels: Literal["error", "drop"] = "error"
    labels: list[str | int] | str | None = None
    same_people: bool | None = None
    keep_placeholders: bool = False
    time_column: list[str] | str | None = None
    day_first: bool | None = None
    speaker_column: str | None = None
    speaker: list[str | int] | str | None = None
    ordered_labels: bool = True

    def __post_init__(self) -> None:
        counts = ("train_samples", "validation_samples", "test_samples", "synthetic_users")
        require_positive(self, "data", *counts)
        rule = "one column, or a date and a time of day"
        require(len(as_list(self.time_column)) <= 2, "data.time_column", self.time_column, rule)
        keys, paths = len(as_list(self.split_keys)), len(as_list(self.path))
        require(keys in (0, paths), "data.split_keys", self.split_keys, "one file for each path")
        rule = "left out with --data.split_keys, since each site splits its own people"
        require(not (keys > 1 and self.same_people), "data.same_people", "true", rule)
        require(self.folds is None or 2 <= self.folds <= 100, "data.folds", self.folds, "2 to 100")
        rule = f"0 to {self.folds - 1}" if self.folds else "left out unless --data.folds is given"
        require(
            self.fold is None or 0 <= self.fold < (self.folds or 0), "data.fold", self.fold, rule
        )

    def check_suits(self, task: str) -> None:
        """An option for the other kind of data would do nothing."""
        for name in _OPTIONS_OF_THE_OTHER_TASK[task].split():
            value = getattr(self, name)
            require(
                value in (getattr(DataSettings(), name), UNREAD),
                f"data.{name}",
                value,
                f"left out for {task}",
            )


_OPTIONS_OF_THE_OTHER_TASK = {
    "posts": "schema outcomes split validation_samples test_sets surveys",
    "surveys": "user_column text_column label_column row_per_user classes clean "
    "remove_disclosures exclude_labels conflicting_labels labels time_column day_first "
    "speaker_column speaker",
}


def as_list(value: list[Any] | str | None) -> list[str]:
    """An option that takes one value or several."""
    if value is None:
        return []
    return [value] if isinstance(value, str) else [str(item) for item in value]


@dataclass(frozen=True)
class FeatureSettings:
    """How a history becomes a model's input. Nothing here is fitted on users.

    Args:
        kind: Hashed `ngrams`; an encoder's `tokens`; or a frozen encoder's cached `embeddings`;
            or a few public `markers`; or a `sequence` of one vector a post, from your featuriser,
            the encoder or else n-grams. For surveys, a language model's `prompts`, a tabular
            model's `columns` or a linear model's one-hot `answers`.
        buckets: How many hash buckets the n-grams share.
        longest_ngram: 1 for words, 2 for words and pairs, and so on.
        count_power: Counts are raised to this: 1 keeps them, 0 keeps only presence.
        encoder: A Hugging Face model name or a folder. With `answers`, it carries a trained model
            over to other questionnaires.
        chunk_tokens: Tokens in one chunk of a history, special tokens included.
        max_chunks: Chunks kept for each user, or for `markers` of each post; null keeps all.
        markers: A markers file or a shipped name. Its sentences are read only with an encoder.
        projection: For `markers`, add this many fixed, random directions of the mean embedding.
        class_path: Your own featuriser, in place of the one that `kind` names:
            docs/how-to/own-data.md.
        init_args: Its arguments.
        blocks: Scale `markers` to a length of about 1, and add the mean embedding as a second
            block: all of it, unless `projection` is set.
        share_items: For `columns` and `answers`, an item that surveys share has one set of weights.
        unit: What a frozen encoder reads at once: `chunks` of a history, or each of its
            `sentences`.
        layers: With sentences, the hidden states whose sum is used beside the last one. Null takes
            the two in the middle, and an empty list none.
        int8: With sentences, compute in 8-bit integers on an x86 CPU, which is faster.
        word_buckets: With `markers` in blocks, add a block of this many hashed n-grams.
        characters: Read scripts that have no spaces, such as Chinese, a character at a time.
        common_weight: What a common English word, such as "the", counts for beside others. The
            list is public, and stands in for IDF.
        phrase_weight: What an n-gram of several words counts for beside a word.
        global_attention: A Longformer's first token attends to all the others.
        standard_cosines: Put the encoder's cosines on MiniLM's scale.
        sentiment: On another questionnaire, a sentiment model finds questions that are worded the
            other way round.
        even_share: On another questionnaire, the most of a scale's weight that is spread evenly
            over its items.
        max_posts: A `sequence` holds at most this many of a user's latest posts; null keeps all.
    """

    kind: FeatureKind = "ngrams"
    buckets: int = 16384
    longest_ngram: int = 2
    count_power: float = 0.75
    encoder: str | None = None
    chunk_tokens: int = 512
    max_chunks: int | None = 1
    markers: str = "distress"
    projection: int = 0
    class_path: str | None = None
    init_args: dict[str, Any] = field(default_factory=dict)
    blocks: bool = False
    share_items: bool = True
    unit: Literal["chunks", "sentences"] = "chunks"
    layers: list[int] | None = None
    int8: bool = True
    word_buckets: int = 0
    characters: bool = True
    common_weight: float = 1.0
    phrase_weight: float = 1.0
    global_attention: bool = True
    standard_cosines: bool = True
    sentiment: bool = True
    even_share: float = 1.0
    max_posts: int | None = None

    def __post_init__(self) -> None:
        require_positive(
            self,
            "features",
            "buckets",
            "longest_ngram",
            "max_chunks",
            "max_posts",
            "common_weight",
            "phrase_weight",
        )
        require(self.buckets <= 2**24, "features.buckets", self.buckets, "at most 16777216")
        require(0 <= self.even_share <= 1, "features.even_share", self.even_share, "in [0, 1]")
        require(0 <= self.count_power <= 1, "features.count_power", self.count_power, "in [0, 1]")
        require(
            self.kind != "prompts" or not self.class_path,
            "features.kind",
            self.kind,
            "columns with a featuriser",
        )
        require(
            bool(self.class_path) or not self.init_args,
            "features.class_path",
            "not set",
            "a featuriser, to take --features.init_args",
        )
        rule = "left out unless --features.kind is sequence"
        require(
            self.kind == "sequence" or not self.max_posts,
            "features.max_posts",
            self.max_posts,
            rule,
        )
        count = self.word_buckets
        require(0 <= count <= 2**20, "features.word_buckets", count, "0 to 1048576")
        require(self.projection >= 0, "features.projection", self.projection, "0 or more")
        require(self.chunk_tokens >= 8, "features.chunk_tokens", self.chunk_tokens, "8 or more")
        require(
            self.kind not in ("tokens", "embeddings") or bool(self.encoder),
            "features.encoder",
            "not set",
            f"a model name or folder when --features.kind is {self.kind}",
        )
