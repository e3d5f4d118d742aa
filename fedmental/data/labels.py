"""Read labels, and map those of every source to one task's classes."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace
from functools import lru_cache

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.columns import SPREADSHEET_ERROR, could_identify
from fedmental.data.corpus import CONTROL, TREATMENT, Notes, Source
from fedmental.data.headers import cell_text
from fedmental.errors import InputError

MAX_CLASSES = 100
_MAX_LABEL_CHARACTERS = 80
_MISSING = {"", "na", "n/a", "nan", "null", "?", "<na>"}
_NUMBER = re.compile(r"[+-]?\d{1,15}([.,]\d{1,15})?(e[+-]?\d{1,2})?")

_NO = frozenset("0|-|no|n|false|nein|non|nee|nej|n\u00e3o|unchecked".split("|"))
_YES = frozenset("yes|y|true|ja|oui|s\u00ed|si|sim|checked".split("|"))
_CONTROL_WORDS = _NO | {
    *(CONTROL, "controls", "healthy control", "healthy controls", "comparison", "unaffected"),
    *"negative|neg|healthy|normal|absent|none|no risk|asymptomatic".split("|"),
}
_RISK_WORDS = _YES | {
    *(TREATMENT, *"1|+|positive|pos|case|cases|present|at risk|affected|diagnosed".split("|")),
    *"depression depressed suicide suicidal stress stressed anxiety anxious ptsd".split(),
    *"distress distressed burnout symptomatic ill sick unwell poor bad sad unhappy".split(),
}
# The answer beside one of these may be better still, so it is not at risk for that alone.
_WELL_WORDS = {*"well ok okay fine good happy safe stable recovered satisfied coping".split()}
_GRADES = (
    "very low|low|medium|moderate|high|very high",
    "minimal|mild|moderate|moderately severe|severe|very severe|extremely severe",
    "never|not at all|rarely|sometimes|often|always",
)
_DENIAL = re.compile(r"(?:not|non|no|without|never)[ -]?(.+)")
_CODE = re.compile(r"^\(?\d{1,2}\)? ?[=:.)-] ?(?=[^\W\d])")
_CSSRS_CONTROL = {"supportive", "indicator"}
_CSSRS_RISK = {"ideation", "behavior", "attempt"}
CSSRS_LABELS = frozenset(_CSSRS_CONTROL | _CSSRS_RISK)


@dataclass(frozen=True)
class Task:
    """A task's classes. `class_of[source][level]` is the class of a label in that source."""

    class_of: dict[str, dict[str, str]]
    classes: tuple[str, ...]
    at_risk: tuple[str, ...]


def define_task(sources: Mapping[str, Source], settings: DataSettings, notes: Notes) -> Task:
    """Map every source's labels to one set of classes, and decide which are at risk.

    A binary task merges the labels into control and treatment, as the FedMental paper does for
    C-SSRS and UMD (section 3.1.2). Declared labels keep their order, and otherwise at-risk classes
    come last.
    """
    levels = {name: set(source.levels.values()) for name, source in sources.items()}
    every_level = set().union(*levels.values())
    where = ", ".join(sources)
    given = {label_text(label) for label in as_list(settings.at_risk)}
    if absent := given - every_level:
        raise InputError(
            f"{where}: no user has the label {_listed(absent)} given in --data.at_risk. "
            f"Choose from: {_listed(every_level)}."
        )
    risky = {name: _at_risk(source, levels[name], given) for name, source in sources.items()}
    unknown = [name for name, found in risky.items() if found is None]
    same_levels = all(found == every_level for found in levels.values())
    if unknown and (
        settings.classes == "binary" or (settings.classes == "auto" and not same_levels)
    ):
        raise InputError(
            f"{unknown[0]}: cannot tell which of its labels ({_listed(levels[unknown[0]])}) are "
            "at risk. Name them with --data.at_risk, or give --data.classes all."
        )

    binary = settings.classes == "binary" or (
        settings.classes == "auto" and not unknown and len(every_level) > 2
    )
    class_of = {
        name: {
            level: (TREATMENT if level in (risky[name] or ()) else CONTROL) if binary else level
            for level in levels[name]
        }
        for name in sources
    }
    at_risk = set() if unknown else {class_of[n][lv] for n in sources for lv in risky[n] or ()}
    classes = {label for mapping in class_of.values() for label in mapping.values()}
    if len(classes) < 2:
        raise InputError(
            f"{where}: every user is in a single class ({_listed(classes)}), and a model needs "
            "two. Add the other group's users, or check --data.label_column and --data.at_risk."
        )
    if at_risk == classes:
        at_risk = set()
    if not at_risk:
        notes.warnings.append(
            "It is not known which class is at risk, so its recall and precision are not "
            "reported. Name it with --data.at_risk."
        )
    ordered = sorted(classes, key=lambda label: (label in at_risk, label))
    declared = list(map(label_text, as_list(settings.labels)))
    if settings.ordered_labels and not binary and classes.issubset(declared):
        ordered.sort(key=declared.index)
    return Task(class_of, tuple(ordered), tuple(sorted(at_risk)))


def declared_task(
    sources: Mapping[str, Source], settings: DataSettings, notes: Notes
) -> tuple[Task, bool]:
    """Define the task, and say whether its classes follow from declared labels alone.

    `--data.labels` declares them, and so does a known corpus. Raises InputError for a label that
    `--data.labels` lacks.
    """
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    given = declared_labels(settings)
    found = {name: set(source.levels.values()) for name, source in sources.items()}
    for name, own in found.items():
        if given and (unlisted := own - given):
            raise InputError(
                f"{name}: has the label {_listed(unlisted)}, which --data.labels lacks. Add it "
                "there, or correct the file."
            )
    if absent := excluded - given.union(*found.values()):
        raise InputError(
            f"--data.exclude_labels: no user has the label {min(absent)!r}. Check its spelling."
        )

    def task_of(labels: Mapping[str, Set[str]], noted: Notes) -> Task:
        listed = {
            name: replace(source, levels={label: label for label in labels[name] - excluded})
            for name, source in sources.items()
        }
        return define_task(listed, settings, noted)

    if given:
        task = task_of(dict.fromkeys(sources, given), notes)
        if not task.at_risk and len({frozenset(own) for own in found.values()}) > 1:
            task_of(found, Notes())  # It refuses files that may word one class in two ways.
        return task, True
    task = task_of(found, notes)
    known = {name: _known_labels(source, found[name]) for name, source in sources.items()}
    if not all(known.values()):
        return task, False
    fixed = task_of(known, Notes())
    return task, (fixed.classes, fixed.at_risk) == (task.classes, task.at_risk)


def declared_labels(settings: DataSettings) -> set[str]:
    """Return the labels of `--data.labels`, normalised as a file's are."""
    return set(map(label_text, as_list(settings.labels))) - {""}


def _known_labels(source: Source, found: set[str]) -> frozenset[str]:
    """Return every label of a known corpus, or none for any other file."""
    return source.known_labels or (CSSRS_LABELS if found <= CSSRS_LABELS else frozenset())


def _at_risk(source: Source, levels: set[str], given: set[str]) -> set[str] | None:
    """Return the source's at-risk labels, or None where that would be a guess."""
    if given & levels:
        return given & levels
    if source.at_risk is not None:
        return levels & source.at_risk
    if levels <= CSSRS_LABELS:
        return levels & _CSSRS_RISK
    if len(levels) == 2:
        return {found} if (found := at_risk_answer(levels)) else None
    side = _is_at_risk(_words(min(levels)), "") if len(levels) == 1 else None
    return None if side is None else levels if side else set()


def at_risk_answer(answers: Collection[str]) -> str | None:
    """Return which of two labels or answers is at risk, or None unless their words settle it."""
    given = {_words(answer): answer for answer in answers}
    if len(answers) != 2 or len(given) != 2:
        return None
    for low, high in (list(given), list(given)[::-1]):
        sides = _is_at_risk(low, high), _is_at_risk(high, low)
        grades = [re.sub(r" risk$", "", one) for one in (low, high)]
        if (
            sides == (False, True)
            or (sides == (False, None) and low not in _WELL_WORDS and high != "-1")
            or (sides == (None, True) and high == "yes")
            or any([one for one in own.split("|") if one in grades] == grades for own in _GRADES)
        ):
            return given[high]
    return None


def _words(answer: str) -> str:
    """Normalise an answer, without a code before it or an explanation after a yes or no."""
    text = _CODE.sub("", " ".join(answer.casefold().replace("_", " ").split()))
    text = re.sub(r"^(yes|no)( ?[,(:;]| -).*", r"\1", text)
    return re.sub(r"(?<=[a-z])-(?=[a-z])", " ", text)


def _is_at_risk(words: str, other: str) -> bool | None:
    """Whether an answer's words mean at risk, beside the `other`. None if they do not say."""
    if words in _CONTROL_WORDS | _WELL_WORDS | _RISK_WORDS:
        return words in _RISK_WORDS
    if denied := _DENIAL.fullmatch(words):
        if denied[1] in _CONTROL_WORDS | _WELL_WORDS:
            return True
        if denied[1] in _RISK_WORDS or f" {denied[1]} " in f" {other} ":
            return False
    return None


def label_text(cell: object) -> str:
    """Normalise a label's case and number format. Returns an empty string for a missing label."""
    return _normalised(cell_text(cell))


@lru_cache(maxsize=1024)
def _normalised(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if text in ("\u2212", "\u2013"):
        return "-"
    if _NUMBER.fullmatch(text):
        return cell_text(float(text.replace(",", ".")))
    return "" if text in _MISSING or SPREADSHEET_ERROR.fullmatch(text) else text


class LabelBook:
    """Collects each user's label, or group, row by row, and finds users who have two.

    `-` counts as a label only if `+` occurs too.
    """

    def __init__(self, noun: str = "label") -> None:
        self._noun = noun
        self._places: dict[str, dict[str, str]] = {}  # By user: where each label first stood.
        self._seen: set[str] = set()

    def note(self, user: str, cell: object, place: str) -> None:
        """Record the label on one of a user's rows. `place` locates the row in error messages."""
        level, noun = label_text(cell), self._noun
        if not level:
            return
        self._seen.add(level)
        is_too_many = len(level) > _MAX_LABEL_CHARACTERS or len(self._seen) > MAX_CLASSES
        if is_too_many and noun == "label":  # Numbers and rare words are merged into groups later.
            raise InputError(
                f"{place}: these are not labels: the limits are {MAX_CLASSES} classes and "
                f"{_MAX_LABEL_CHARACTERS} characters. Name the column with --data.label_column."
            )
        self._places.setdefault(user, {}).setdefault(level, place)

    def settled(
        self, settings: DataSettings, notes: Notes
    ) -> tuple[dict[str, str], frozenset[str]]:
        """Return each user's label, and those whom `--data.conflicting_labels` leaves with none."""
        drops = settings.conflicting_labels == "drop"
        with_two = frozenset(user for user in self._places if drops and len(self._given(user)) > 1)
        for user in with_two:
            del self._places[user]
        notes.drop("users with two labels", len(with_two))
        return self.levels(), with_two

    def levels(self) -> dict[str, str]:
        """Return each user's label. Raises InputError if a user has two."""
        given = {user: self._given(user) for user in self._places}
        conflicts = [list(own.values()) for own in given.values() if len(own) > 1]
        if conflicts:
            noun = self._noun
            remedy = ", or leave them out with --data.conflicting_labels drop" * (noun == "label")
            raise InputError(
                f"{conflicts[0][1]}: this user has two {noun}s, one here and another at "
                f"{conflicts[0][0]}. Users with two: {len(conflicts):,}. Give each one{remedy}."
            )
        return {user: next(iter(own)) for user, own in given.items() if own}

    def _given(self, user: str) -> dict[str, str]:
        places = self._places[user]
        return places if "+" in self._seen else {k: v for k, v in places.items() if k != "-"}


def _quoted_if_safe(value: str) -> str:
    """Quote a label for an error message, unless it could be a post or identify someone."""
    # With a wrong column, or a shifted row, the value is a post or an id.
    is_safe = value.count(" ") < 3 and not could_identify(value)
    return repr(value) if is_safe else "(a phrase, not shown)"


def _listed(labels: set[str]) -> str:
    return ", ".join(map(_quoted_if_safe, sorted(labels)))
