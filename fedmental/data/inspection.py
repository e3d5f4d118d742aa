"""`fedmental inspect`: what was read, what was dropped, and signs of leakage."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fedmental.config.settings import DataSettings, Paths
from fedmental.data.columns import NoColumn
from fedmental.data.corpus import Corpus
from fedmental.data.files import as_paths, data_paths
from fedmental.data.posts.loading import load_corpus
from fedmental.data.readers import data_settings
from fedmental.data.sites import rows_by_site
from fedmental.data.surveys.doubts import doubts_about
from fedmental.data.surveys.items import items_of, outcome_groups
from fedmental.data.surveys.leakage import survey_warnings
from fedmental.data.surveys.loading import as_counted, is_known_survey, load_surveys
from fedmental.data.surveys.survey import Respondent, Survey, Surveys, Topic
from fedmental.errors import InputError

_MOST_SITES_SHOWN = 50
_MOST_SITES_IN_GRID = 30


def inspect(path: Paths, **data: Any) -> dict[str, Any]:
    """Summarise a corpus or a survey, or several. Keywords are the `--data.*` options.

    Wherever data is taken, a pandas, Polars or Arrow table or a Hugging Face `Dataset` will do for
    a path.
    """
    settings = data_settings(path=as_paths(path), **data)
    are_surveys = settings.schema or any(
        is_known_survey(one, settings) for one in data_paths(settings)
    )
    settings.check_suits("surveys" if are_surveys else "posts")
    return _summarise_surveys(settings) if are_surveys else _summarise_posts(settings)


def _summarise_posts(settings: DataSettings) -> dict[str, Any]:
    """Count a corpus's users, posts, labels and sites, with what was dropped."""
    try:
        corpus = load_corpus(settings)
    except NoColumn as error:
        raise InputError(
            f"{error} If this is a survey, draft its schema with `fedmental schema PATH --outcome "
            "COLUMN`, and give that as --data.schema."
        ) from error
    users = corpus.users
    by_source = Counter(user.source for user in users)
    return {
        "users": len(users),
        "posts": sum(len(user.posts) for user in users),
        "labels": _counts(user.label for user in users),
        "at_risk": list(corpus.at_risk),
        "file_labels": _counts(user.level for user in users),
        "posts_per_user": _spread([len(user.posts) for user in users]),
        "words_per_user": _spread([sum(len(p.split()) for p in user.posts) for user in users]),
        "sources": [
            {"name": name, "users": by_source[name], **described}
            for name, described in corpus.sources.items()
        ],
        "sites": _posts_sites(corpus),
        "dropped": dict(sorted(corpus.notes.dropped.items())),
        "warnings": corpus.notes.warnings,
    }


def _posts_sites(corpus: Corpus) -> dict[str, dict[str, Any]]:
    """Count each site's people and labels. Without a site column, each path is a site."""
    labels: dict[str, Counter[str]] = {}
    for user in corpus.users:
        labels.setdefault(user.site or user.source, Counter())[user.label] += 1
    return {
        site: {
            "people": counts.total(),
            "labels": {label: counts[label] for label in sorted(corpus.classes)},
        }
        for site, counts in sorted(labels.items())
    }


def _counts(labels: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(labels).items()))


def _spread(lengths: list[int]) -> dict[str, float]:
    return {
        "min": min(lengths),
        "median": statistics.median(lengths),
        "mean": round(statistics.fmean(lengths), 1),
        "max": max(lengths),
    }


def _summarise_surveys(settings: DataSettings) -> dict[str, Any]:
    """Summarise the surveys that the settings name.

    `respondents` and `outcomes` count people. One whose answer changed counts for each answer.
    """
    loaded = load_surveys(settings)
    loaded = loaded.copied(
        as_counted(survey, settings, with_silent=False) for survey in loaded.surveys
    )
    sources = [_source(survey) for survey in loaded.surveys]
    return {
        **{
            key: sum(source[key] for source in sources) for key in ("rows", "duplicates", "samples")
        },
        "respondents": _people(*(survey.counted for survey in loaded.surveys)),
        "people": len({one.person for survey in loaded.surveys for one in survey.counted}),
        "outcomes": {
            topic.name if len(sources) > 1 else topic.outcome: _answer_counts(topic, survey.counted)
            for survey in loaded.surveys
            for topic in survey.topics
        },
        "sources": sources,
        "sites": _survey_sites(loaded),
        **({"items": _items(loaded.surveys)} if len(sources) > 1 else {}),
        "dropped": dict(sorted(loaded.notes.dropped.items())),
        "warnings": [
            *loaded.notes.warnings,
            *survey_warnings(loaded, settings),
            *(text for one in loaded.surveys for text in doubts_about(one, one.positions)),
        ],
    }


def _source(survey: Survey) -> dict[str, Any]:
    return {
        "name": survey.name,
        "file": survey.file,
        "questions": len(survey.schema.questions),
        "rows": len(survey.respondents),
        "respondents": _people(survey.counted),
        "duplicates": len(survey.respondents) - len(survey.distinct),
        "samples": sum(1 for _ in survey.samples(survey.counted)),
    }


def _survey_sites(loaded: Surveys) -> dict[str, dict[str, Any]]:
    """Count each site's people and answers. Without a site column, each survey is a site."""
    people: dict[str, set[str]] = {}
    outcomes: dict[str, dict[str, dict[str, int]]] = {}
    for survey in loaded.surveys:
        for site, at in rows_by_site(one.site or survey.name for one in survey.counted).items():
            rows = [survey.counted[row] for row in at]
            people.setdefault(site, set()).update(one.person for one in rows)
            for topic in survey.topics:
                name = topic.name if rows[0].site and len(loaded.surveys) > 1 else topic.outcome
                outcomes.setdefault(site, {})[name] = _answer_counts(topic, rows)
    return {
        site: {"people": len(people[site]), "outcomes": outcomes[site]} for site in sorted(people)
    }


def _items(surveys: Sequence[Survey]) -> list[dict[str, Any]]:
    """List the surveys' items. `columns` maps each survey that has an item to its name there."""
    schemas = [survey.schema for survey in surveys]
    outcome_groups(schemas)  # Refuses here what a run would.
    return [{"name": item.name, "columns": item.fields} for item in items_of(schemas)]


def _answer_counts(topic: Topic, rows: Sequence[Respondent]) -> dict[str, int]:
    return {
        answer: _people(one for one in rows if one.answers[topic.position] == answer)
        for answer in topic.answers
    }


def _people(*surveys: Iterable[Respondent]) -> int:
    """Count the people among some rows of each survey.

    Within one survey, `same_person` can join different people by chance, so ids tell them apart.
    """
    people = Counter[str]()
    for rows in surveys:
        people |= Counter(person for person, _ in {(one.person, one.id) for one in rows})
    return people.total()


def format_summary(summary: dict[str, Any]) -> str:
    """Format the result of `inspect` as text for the terminal."""
    lines = _survey_lines(summary) if "respondents" in summary else _posts_lines(summary)
    lines += _site_lines(summary["sites"])
    if "items" in summary:
        lines += _item_lines(summary["items"], [source["name"] for source in summary["sources"]])
    lines += [f"Dropped: {count:,} {what}" for what, count in summary["dropped"].items()]
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    return "\n".join(lines)


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:,}" for name, value in values.items())


def _site_lines(sites: dict[str, dict[str, Any]]) -> list[str]:
    if len(sites) == 1:
        return []
    lines = []
    for name, site in list(sites.items())[:_MOST_SITES_SHOWN]:
        parts = [f"{site['people']:,} {'person' if site['people'] == 1 else 'people'}"]
        if "labels" in site:
            parts.append(_pairs(site["labels"]))
        for outcome, counts in site.get("outcomes", {}).items():
            parts.append(f"{outcome}: {_pairs(counts)}")
        lines.append(f"Site {name}: {'; '.join(parts)}")
    if len(sites) > _MOST_SITES_SHOWN:
        lines.append(f"And {len(sites) - _MOST_SITES_SHOWN:,} more sites: see --json")
    return lines


def _item_lines(items: list[dict[str, Any]], surveys: list[str]) -> list[str]:
    """Tabulate the items that some surveys have and others lack, or call by another name."""
    everywhere = [item for item in items if len(item["columns"]) == len(surveys)]
    alone = [item for item in items if len(item["columns"]) == 1]
    lines = [f"Items: {len(items)}, with {len(everywhere)} in every survey and {len(alone)} in one"]
    if len(surveys) > _MOST_SITES_IN_GRID:
        return [*lines, "For which survey has which item, see --json"]
    rows = []
    for item in items:
        columns = item["columns"]
        names = list(dict.fromkeys(columns.values()))
        if len(columns) < len(surveys) or len(names) > 1:
            marks = "".join(f"{'x' if name in columns else '.':>3}" for name in surveys)
            rows.append(f"{marks}  {', '.join(names)}")
    if rows:
        numbers = "".join(f"{number:>3}" for number in range(1, len(surveys) + 1))
        lines += [f"{numbers}  (the sources, in the order above)", *rows]
    return lines


def _survey_lines(summary: dict[str, Any]) -> list[str]:
    counted = f"{summary['respondents']:,} respondents"
    if summary["people"] < summary["rows"]:
        counted = f"{summary['people']:,} people in {summary['rows']:,} rows"
    return [
        f"{counted}, {summary['samples']:,} samples",
        *(
            f"Source: {source['file']} (schema {source['name']}, {source['questions']} questions)"
            for source in summary["sources"]
        ),
        *(f"Outcome {name}: {_pairs(counts)}" for name, counts in summary["outcomes"].items()),
    ]


def _posts_lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"{summary['users']:,} users, {summary['posts']:,} posts"]
    for source in summary["sources"]:
        columns = "".join(
            f"; {role} from {source[role]!r}"
            for role in ("user", "text", "label", "site", "time", "speaker")
            if role in source
        )
        lines.append(f"Source: {source['name']} ({source['layout']}{columns})")
    lines.append(f"Classes: {_pairs(summary['labels'])}")
    if summary["at_risk"]:
        lines.append(f"At risk: {', '.join(summary['at_risk'])}")
    if summary["file_labels"] != summary["labels"]:
        lines.append(f"Labels in the file: {_pairs(summary['file_labels'])}")
    lines.append(f"Posts a user: {_pairs(summary['posts_per_user'])}")
    lines.append(f"Words a user: {_pairs(summary['words_per_user'])}")
    return lines
