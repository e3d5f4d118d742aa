"""Words' categories, from a LIWC dictionary or from Empath's word list (Fast et al. 2016)."""

import re
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from fedmental.errors import InputError

MAX_DICTIONARY_BYTES = 64 * 2**20

# A model chose these from the two sources' category names, and wrote the pronouns.
HEALTH = set("health bio illness mental wellness medical_emergency pain injury sleep".split())
EMOTION = set(
    "affect posemo negemo anx anger sad emotion emo_pos emo_neg emo_anx emo_anger emo_sad "
    "negative_emotion positive_emotion emotional sadness fear nervousness joy shame "
    "suffering".split()
)
_PRONOUNS = {
    "first_person": "i me my mine myself we us our ours ourselves",
    "second_person": "you your yours yourself yourselves",
    "third_person": "he him his himself she her hers herself they them their theirs themselves",
}


@dataclass(frozen=True)
class Lexicon:
    """An entry that ends in * stands for every word that starts so. The longest match wins."""

    name: str
    entries: dict[str, set[str]]

    def categories(self, word: str) -> list[str]:
        """Return the categories that a word is in."""
        keys = [word, *(f"{word[:length]}*" for length in range(len(word), 0, -1))]
        return sorted(next((self.entries[key] for key in keys if key in self.entries), ()))


def empath_lexicon() -> Lexicon:
    """Load the word list that comes with the Empath package."""
    # Its data file only: the package's own client calls a remote host.
    path = Path(str(distribution("empath").locate_file("empath/data/categories.tsv")))
    lines = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    entries = defaultdict(set)
    for category, *words in [*lines, *([name, *own.split()] for name, own in _PRONOUNS.items())]:
        for word in words:
            entries[word].add(category)
    return Lexicon("Empath", dict(entries))


def liwc_lexicon(path: Path) -> Lexicon:
    """Read a LIWC `.dic` file. Raises InputError if it is not one."""
    if path.stat().st_size > MAX_DICTIONARY_BYTES:
        raise InputError(f"{path}: over 64 MiB, so not a dictionary. Check --liwc.")
    try:
        lines = path.read_text(encoding="utf-8-sig").casefold().splitlines()
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8. Save the dictionary in that encoding.") from error
    names, entries, marks = dict[int, str](), dict[str, set[str]](), 0
    for number, line in enumerate(map(str.strip, lines), 1):
        if line == "%":
            marks += 1
        elif line and marks == 1:
            if not (named := re.match(r"(\d+)\s+(\S+)", line)):
                raise InputError(
                    f"{path}, line {number}: not a category's number and name. Correct it."
                )
            names[int(named[1])] = named[2]
        elif line and marks:
            word, *rest = re.split(r"\s+(?=[\d(<])", line, maxsplit=1)
            # Rules that depend on a neighbouring word count as their fallback.
            codes = set(
                map(int, re.findall(r"\d+", re.sub(r"(<.*?>|\(.*?\))\d*", "", "".join(rest))))
            )
            if not rest or not codes <= names.keys():
                raise InputError(
                    f"{path}, line {number}: not a word and listed categories. Correct it."
                )
            entries.setdefault(word, set()).update(names[code] for code in codes)
    if not entries:
        raise InputError(f"{path}: not a LIWC .dic: categories between % lines, then words.")
    return Lexicon("LIWC", entries)
