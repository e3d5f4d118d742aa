"""`fedmental declare`: show the lists that leave with a model, and record that they are public."""

import codecs
import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from fedmental.config.parsing import Overrides, as_arguments, load_config
from fedmental.config.settings import DataSettings, PathLike, as_list
from fedmental.data.corpus import Corpus
from fedmental.data.files import with_tables_saved
from fedmental.data.labels import label_text
from fedmental.data.memory import is_table, saved_table
from fedmental.data.posts.loading import load_corpus
from fedmental.data.surveys.loading import is_known_survey, load_respondents
from fedmental.data.surveys.schema import load_schema
from fedmental.data.surveys.survey import Survey, Surveys
from fedmental.errors import InputError
from fedmental.runs.folder import CONFIG, DECLARED, RESULT, read_run, schema_files, write_extra
from fedmental.system.cache import replacing
from fedmental.tools.deployment.credentials import POLICY

FEW = 5
"""An answer that fewer people gave is marked."""


Lists = dict[str, Mapping[str, int | None]]
_Declaration = tuple[Lists, str]
"""The lists to show, and what confirming them does."""


def declare(
    target: PathLike, overrides: Overrides = (), *, confirm: bool = False
) -> dict[str, Any]:
    """Show the labels or answers that would leave with a model, with how many people gave each.

    `target` is a finished run, a site's folder, or a data file. `overrides` are `--data.*` options,
    such as a survey's schema. With `confirm`, the lists are recorded as public.

    Returns the `lists`, the entries that `few` people gave, and the `action` that confirming takes.
    """
    path = Path(saved_table(target, "table") if is_table(target) else target).expanduser()
    given = as_arguments(with_tables_saved(overrides))
    if (path / RESULT).is_file():
        lists, action = _of_run(path, given, confirm)
    elif (path / POLICY).is_file():
        lists, action = _of_site(path, confirm)
    else:
        data = load_config("posts/fedavg" if _is_posts(path, given) else "surveys/dp", given).data
        lists, action = _of_data(replace(data, path=str(path)), confirm)
    few = [
        f"{name}: {entry}"
        for name, entries in lists.items()
        for entry, people in entries.items()
        if people is not None and 0 < people < FEW
    ]
    return {"lists": lists, "few": few, "action": action, "confirmed": confirm}


def format_declaration(found: Mapping[str, Any]) -> str:
    """Turn the result of `declare` into text."""
    lines = ["These lists leave with the model. The numbers of people stay here.", ""]
    for name, entries in found["lists"].items():
        lines.append(name)
        for entry, people in entries.items():
            mark = "  <- few people" if people is not None and 0 < people < FEW else ""
            lines.append(f"  {'' if people is None else format(people, ','):>7}  {entry}{mark}")
    if found["few"]:
        lines += [
            "",
            f"Entries that fewer than {FEW} people gave: {len(found['few']):,}. Each is public "
            "only if it would be on the list whoever had answered, like a printed choice. If it is "
            "somebody's own words, take it off the list. A model that was trained with it must be "
            "trained again.",
        ]
    lead = "Done:" if found["confirmed"] else "If all of this is public, add --confirm:"
    return "\n".join([*lines, "", f"{lead} {found['action']}"])


def _is_posts(path: Path, given: list[str]) -> bool:
    has_schema = any(argument.startswith("--data.schema") for argument in given)
    return not (has_schema or is_known_survey(path, DataSettings(path=str(path))))


def _of_data(data: DataSettings, confirm: bool) -> _Declaration:
    has_questions = bool(data.schema) or is_known_survey(Path(str(data.path)), data)
    _, lists = _read(data, has_questions)
    if has_questions:
        files = [Path(name) for name in as_list(data.schema) if not load_schema(name).public]
        _set_key(files if confirm else [], "public", "true")
        named = ", ".join(map(str, files))
        action = (
            f"`public: true` goes into {named}." if files else "the schemas are public already."
        )
        return lists, action
    labels = json.dumps(list(lists["Labels"]), ensure_ascii=False)
    return lists, f"give --data.labels {shlex.quote(labels)} to each run."


def _of_site(folder: Path, confirm: bool) -> _Declaration:
    from fedmental.tools.deployment.policy import Site
    from fedmental.tools.deployment.site.posts import everybody_at
    from fedmental.tools.deployment.site.surveys import holds_survey

    site = Site.open(folder)
    if holds_survey(site):
        return _of_data(DataSettings(**site.own_data()), confirm)
    spelt = {label_text(own): label_text(word) for own, word in site.policy.spellings.items()}
    users = everybody_at(site)[0].users
    labels = dict.fromkeys(map(label_text, site.policy.labels), 0) | _people(
        (spelt.get(user.level, user.level), user.id) for user in users
    )
    if confirm:
        _set_key([folder / POLICY], "labels", json.dumps(list(labels), ensure_ascii=False))
    return {"Labels": dict(labels)}, f"they go under `labels` in {folder / POLICY}."


def _of_run(folder: Path, given: list[str], confirm: bool) -> _Declaration:
    from fedmental.runs.stored_model import stored_config
    from fedmental.tools.exports.facts import facts_of

    run = read_run(folder)
    facts = facts_of(run, load_config(folder / CONFIG))
    data = load_config(folder / CONFIG, given).data
    if run.record.data.noised_scores is not None:
        raise InputError(
            f"{folder}: is a coordinator's run, and only a site can declare its own lists. Have "
            "each run `fedmental declare` on its folder, and train again."
        )
    same_people, schemas = stored_config(folder).data.same_people, schema_files(folder)
    as_trained = replace(data, same_people=same_people, schema=schemas or data.schema)
    records, lists = _read(as_trained, has_questions=bool(schemas))
    run.check_data(records.checksum)
    if "people" in facts.undeclared:
        lists["The number of people, which leaves out"] = dict(records.notes.dropped)
    if "same_people" in facts.undeclared and confirm and data.same_people is not False:
        raise InputError(
            f"{folder}: the same id may be in several of its files. If those are different people, "
            "add --data.same_people false. If not, train again with --data.same_people true."
        )
    if confirm:
        earlier = (run.extra(DECLARED) or {}).get("facts", ())
        write_extra(folder, DECLARED, {"format": 1, "facts": sorted({*earlier, *facts.undeclared})})
    return lists, "this run's exports count these lists as public."


def _read(data: DataSettings, has_questions: bool) -> tuple[Corpus | Surveys, Lists]:
    """Read the data, and count the people with each answer or label, and at each site."""
    records: Corpus | Surveys
    if has_questions:
        records = load_respondents(data)
        lists: Lists = {name: own for one in records.surveys for name, own in _question_lists(one)}
        sited = [(r.site, r.person) for one in records.surveys for r in one.respondents if r.site]
    else:
        records = load_corpus(data)
        lists = {"Labels": _people((user.level, user.key) for user in records.users)}
        sited = [(user.site, user.key) for user in records.users]
    return records, lists | ({"Sites": _people(sited)} if any(site for site, _ in sited) else {})


def _question_lists(survey: Survey) -> Iterator[tuple[str, dict[str, int | None]]]:
    """Yield each question's answers or range, with their spellings in the file."""
    for name, question in survey.schema.questions.items():
        at = survey.positions[name]
        people = _people((one.answers[at], one.person) for one in survey.respondents)
        entries: dict[str, int | None] = {}
        for answer, codes in (question.answers or {}).items():
            spelt = f" (also {', '.join(codes)})" if codes and answer not in ("yes", "no") else ""
            entries[answer + spelt] = people.get(answer, 0)
        for end, bound in zip(("from", "to"), question.number or (), strict=False):
            at_bound = sum(count for text, count in people.items() if float(text) == bound)
            entries[f"{end} {bound:g}"] = at_bound or None
        if question.missing:
            entries[f"no answer: {', '.join(question.missing)}"] = None
        yield f"{survey.name}: {question.wording}", entries


def _people(given: Iterable[tuple[str | None, str]]) -> dict[str, int]:
    """Count the different people who gave each value."""
    people = defaultdict(set)
    for value, person in given:
        if value is not None:
            people[value].add(person)
    return {value: len(own) for value, own in sorted(people.items())}


def _set_key(paths: list[Path], key: str, value: str) -> None:
    """Set a top-level key in YAML files, through any links. If one is refused, none changes."""
    for path, content in [(one.resolve(), _with_key(one, key, value)) for one in paths]:
        with replacing(path) as file:
            file.write(content)


def _with_key(path: Path, key: str, value: str) -> bytes:
    """Return a YAML file with the key set, and its comments, layout and encoding as they were."""
    content = path.read_bytes()
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = marks.get(content[:2], "utf-8")
    text = content.decode(encoding)
    root: Any = yaml.compose(text, yaml.BaseLoader)
    entries = {name.value: (name, own) for name, own in root.value}
    entry = f'"{key}": {value}' if root.flow_style else f"{key}: {value}"
    first = root.value[0][0].start_mark
    if key in entries:
        name, last = entries[key]
        if isinstance(last, yaml.SequenceNode) and not last.flow_style:
            last = last.value[-1]  # The list itself ends after any comments below it.
        start, end = name.start_mark.index, last.end_mark.index
    elif root.flow_style:
        start, end, entry = first.index, first.index, f"{entry}, "
    else:
        start = end = root.end_mark.index
        newline = "\r\n" if "\r\n" in text else "\n"
        entry = newline * (text[start - 1] != "\n") + " " * first.column + entry + newline
    changed = text[:start] + entry + text[end:]
    wanted = yaml.load(text, yaml.BaseLoader) | {key: yaml.load(value, yaml.BaseLoader)}
    with suppress(yaml.YAMLError):
        if yaml.load(changed, yaml.BaseLoader) == wanted:
            return changed.encode(encoding)
    raise InputError(f"{path}: cannot be changed safely. Put `{key}: {value}` into it yourself.")
