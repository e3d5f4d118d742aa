"""One person is one person: spellings, several files, copies, numbered posts and totals."""

import json
import random
import string

import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.config.settings import DataSettings
from fedmental.data.people import comparable_id
from fedmental.data.posts.loading import load_corpus, load_unlabelled
from fedmental.data.surveys.loading import load_respondents
from fedmental.data.surveys.partition import split_respondents
from tests.support import write_csv

TASKS = pytest.mark.parametrize("task", ["posts", "surveys"])


class Files:
    """Writes made-up people as posts or as a survey, and counts them as `inspect` does."""

    def __init__(self, folder, task):
        self.folder, self.task, self.random = folder, task, random.Random(0)

    def people(self, count, questions=12):
        def text():
            return " ".join("".join(self.random.choices("abcdefgh", k=5)) for _ in range(4))

        def answers():
            return self.random.choices(["no", "yes"], k=questions)

        if self.task == "posts":
            return [[text(), ["control", "depression"][at % 2]] for at in range(count)]
        return [answers() for _ in range(count)]

    def write(self, name, people, ids=None, delimiter=",", id_name="user_id", **more):
        names = ["text", "label"]
        self.options = {"row_per_user": ids is None}
        if self.task == "surveys":
            names = [f"q{at}" for at in range(len(people[0]))]
            schema = {
                "name": "s",
                **({} if ids is None else {"id": id_name}),
                "questions": {one: {"wording": one, "answers": "yes_no"} for one in names},
                "outcomes": {"q0": {"ask": "Ill?"}},
            }
            (self.folder / "s.yaml").write_text(yaml.safe_dump(schema))
            self.options = {"schema": str(self.folder / "s.yaml")}
        columns = ({} if ids is None else {id_name: ids}) | more
        columns |= dict(zip(names, zip(*people, strict=True), strict=True))
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        return str(write_csv(self.folder / name, rows, delimiter=delimiter))

    def inspect(self, path, **options):
        return fedmental.inspect(path, **self.options, **options)

    def count(self, path, **options):
        return self.inspect(path, **options)["users" if self.task == "posts" else "respondents"]

    def checksum(self, path, **options):
        load = load_corpus if self.task == "posts" else load_respondents
        return load(DataSettings(path=path, **self.options, **options)).checksum


@pytest.fixture
def files(tmp_path, task):
    return Files(tmp_path, task)


def test_spellings_and_only_spellings_are_alike():
    groups = [
        ["7", "7.0", "007", " 7 ", "7,00", "'007", "\uff17", 7.0, 7],
        ["P007", "p7"],
        ["Zo\u00eb", "ZOE\u0308", "@zo\u00eb", "u/zo\u00eb\u200b"],
        ["1,000", "1000"],
        *([one] for one in ("70", "7.1", "7.10", "-7", "1", "bond007", "bond7", "0")),
        *([str(2**60 + at)] for at in range(2)),
    ]
    forms = [set(map(comparable_id, group)) for group in groups]
    assert list(map(len, forms)) == [1] * len(groups)
    assert len(set.union(*forms)) == len(groups)


@TASKS
def test_respelling_ids_in_a_file_changes_nothing(files):
    people, ids = files.people(30) * 3, [*range(15), *(f"ann{at}" for at in range(15))]
    padded = [f"{one:04d}" if isinstance(one, int) else f" {one}\u200b" for one in ids]
    floats = [f"{one}.0" if isinstance(one, int) else f"@{one.upper()}" for one in ids]
    clean = files.write("clean.csv", people, ids * 3)
    messy = files.write("messy.csv", people, [*padded, *ids, *floats])
    assert files.count(messy) == 30
    assert files.checksum(messy) == files.checksum(clean)
    assert any(text.startswith("30 ids are written") for text in files.inspect(messy)["warnings"])


def test_an_id_with_one_spelling_keeps_it(tmp_path):
    files = Files(tmp_path, "posts")
    path = files.write("a.csv", files.people(3), ["007", "8.0", "Ann"])
    assert [one.id for one in load_corpus(DataSettings(path=path)).users] == ["007", "8.0", "Ann"]


@TASKS
def test_random_ids_that_differ_in_case_are_asked_about(files):
    ids = [
        "aBcD",
        "x",
        "AbcD",
        *("".join(files.random.choices(string.ascii_letters, k=6)) for _ in range(27)),
    ]
    path = files.write("a.csv", files.people(30), ids)
    with pytest.raises(InputError, match=r"line 4: .* letter case .* line 2.*same_people false"):
        files.count(path)
    assert [files.count(path, same_people=same) for same in (True, False)] == [29, 30]


@TASKS
@pytest.mark.parametrize("spell", [str, float, "{:04d}".format])
@pytest.mark.parametrize("as_folder", [False, True])
def test_ids_in_several_files_are_asked_about(files, spell, as_folder):
    paths = [
        files.write("in/a.csv", files.people(40), range(40)),
        files.write("in/b.csv", files.people(40), list(map(spell, range(10, 50)))),
    ]
    path = files.folder / "in" if as_folder else paths
    with pytest.raises(InputError, match=r"b.csv, line 2: .*a.csv, line 12, and 30 ids recur"):
        files.count(path)
    assert [files.count(path, same_people=same) for same in (True, False)] == [50, 80]


@pytest.mark.parametrize("partition", ["keyed", "stratified"])
def test_a_person_in_two_waves_has_one_side_and_both_rows(tmp_path, partition):
    files = Files(tmp_path, "surveys")
    paths = [
        files.write("a.csv", files.people(60), [f"{at:03d}" for at in range(60)]),
        files.write("b.csv", files.people(60), [float(at) for at in range(60)]),
    ]
    options = files.options | {"path": paths, "same_people": True, "partition": partition}
    config = load_config("surveys/linear", {f"data.{key}": one for key, one in options.items()})
    sides = split_respondents(load_respondents(config.data), config.data, config.seed)
    first, second = (
        {side: [one.person for one in own[side]] for side in own} for own in sides.values()
    )
    assert first == second
    assert sum(map(len, first.values())) == 60


@TASKS
def test_sites_that_each_number_from_one(files):
    path = files.write("a.csv", files.people(40), [*range(20)] * 2, ward="a" * 20 + "b" * 20)
    for same in (None, True):
        with pytest.raises(InputError, match=r"line 22: .* another site .*same_people false"):
            files.count(path, site_column="ward", same_people=same)
    assert files.count(path, site_column="ward", same_people=False) == 40


@TASKS
def test_sites_with_their_own_keys_are_not_asked(files):
    paths = [files.write(name, files.people(20), range(20)) for name in ("a.csv", "b.csv")]
    assert files.count(paths, split_keys=["a.key", "b.key"]) == 40


def test_predicting_never_asks(tmp_path):
    files = Files(tmp_path, "posts")
    people = files.people(20)
    paths = [files.write(name, people, range(20)) for name in ("a.csv", "b.csv")]
    assert len(load_unlabelled(DataSettings(path=paths))[0]) == 40


@TASKS
@pytest.mark.parametrize("ids", ["none", "same", "other", "dealt again"])
@pytest.mark.parametrize("size", [100, 40])
def test_a_copy_or_an_earlier_download_counts_once(files, ids, size):
    people = files.people(100)
    order = files.random.sample(range(size), size)
    own = {"same": order, "other": range(500, 500 + size), "dealt again": range(size)}.get(ids)
    copy = files.write("data (1).csv", [people[at] for at in order], own, delimiter=";")
    whole = files.write("data.csv", people, own and range(100))
    with pytest.raises(InputError, match=rf"data \(1\).csv: {size} of its {size} rows are also in"):
        files.count([copy, whole])
    once, alone = files.inspect([copy, whole], same_people=True), files.inspect(whole)
    for key in ("users", "posts", "labels", "respondents"):
        assert once.get(key) == alone.get(key)
    assert files.count([copy, whole], same_people=False) == 100 + size


def test_a_copy_in_another_format_is_found_in_a_folder(tmp_path):
    files = Files(tmp_path, "posts")
    people = files.people(30)
    files.write("in/a/posts.csv", people)
    lines = [json.dumps({"label": label, "text": text}) for text, label in reversed(people)]
    (tmp_path / "in" / "a" / "again.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match="30 of its 30 rows"):
        files.count(tmp_path / "in")
    assert files.count(tmp_path / "in", same_people=True) == 30


@TASKS
def test_overlapping_or_pasted_rows_without_ids_cannot_be_joined(files):
    people = files.people(200)
    paths = [files.write("a.csv", people[:150]), files.write("b.csv", people[80:])]
    for same in (None, True):
        with pytest.raises(InputError, match="keep them in one of the files only"):
            files.count(paths, same_people=same)
        with pytest.raises(InputError, match="holds all its rows 2 times"):
            files.count(files.write("c.csv", people * 2), same_people=same)


@pytest.mark.parametrize("questions", [2, 3, 5, 8, 12])
def test_people_who_answer_alike_are_no_copy_but_a_copy_of_them_is(tmp_path, questions):
    files = Files(tmp_path, "surveys")
    groups = [files.people(size, questions) for size in (300, 300, 120, 30, 30, 5, 5, 1)]
    paths = [files.write(f"{at}.csv", people) for at, people in enumerate(groups)]
    assert files.count(paths) == sum(map(len, groups))
    with pytest.raises(InputError, match="150 of its 150 rows"):
        files.count([paths[0], files.write("early.csv", groups[0][:150])])


def test_waves_with_unchanged_answers_keep_every_row(tmp_path):
    files = Files(tmp_path, "surveys")
    first = files.people(200, 8)
    second = first[:120] + files.people(80, 8)
    paths = [files.write("a.csv", first, range(200)), files.write("b.csv", second, range(200))]
    summary = files.inspect(paths, same_people=True)
    assert (summary["respondents"], summary["rows"]) == (200, 400)


@TASKS
def test_one_path_twice_is_refused(files):
    path = files.write("a.csv", files.people(20), range(20))
    with pytest.raises(InputError, match="twice"):
        files.count([path, f"{files.folder}/../{files.folder.name}/a.csv"], same_people=False)


@pytest.mark.parametrize(
    ("name", "spell", "people"),
    [("poster", "h{}", 4), ("wer", "x{}y{}z", 30), ("who", "{}", 12), ("src", "acct-{}", 8)],
)
@pytest.mark.parametrize("times", [1, 2])
def test_a_posts_number_is_not_its_author(tmp_path, name, spell, people, times):
    files = Files(tmp_path, "posts")
    authors = [spell.format(at % people, "") for at in range(125)] * times
    rows, ids = files.people(125) * times, [*range(125)] * times
    path = files.write("a.csv", rows, ids, id_name="id", **{name: authors})
    with pytest.raises(InputError, match=f"--data.user_column {name}, or --data.user_column id"):
        files.count(path)
    assert [files.count(path, user_column=column) for column in (name, "id")] == [people, 125]


def test_what_users_share_does_not_name_them(tmp_path):
    files = Files(tmp_path, "posts")
    choices = {
        "gender": ["f", "m", "x"],
        "forum": [f"r/f{at}" for at in range(30)],
        "alter": range(18, 70),
        "mood": ["low", "fine", "high", "mixed"],
        "seen": [f"2020-01-{day:02d}" for day in range(1, 30)],
    }
    columns = {name: files.random.choices(own, k=200) for name, own in choices.items()}
    assert (
        files.count(files.write("a.csv", files.people(200), range(200), id_name="id", **columns))
        == 200
    )


@pytest.mark.parametrize("name", ["participant_id", "who"])
@pytest.mark.parametrize("ids", [None, [f"R_{at}" for at in range(90)]])
def test_a_responses_number_is_not_its_respondent(tmp_path, name, ids):
    files = Files(tmp_path, "surveys")
    who = {name: [f"P{at % 40}" for at in range(90)]}
    path = files.write("a.csv", files.people(90), ids, id_name="ResponseId", **who)
    with pytest.raises(InputError, match=f"give the schema `id: {name}`"):
        files.count(path)
    assert files.count(path, same_people=False) == 90


def test_a_draft_does_not_guess_past_a_column_of_codes(tmp_path):
    files = Files(tmp_path, "surveys")
    who = [f"P{at % 40}" for at in range(90)]
    path = files.write("a.csv", files.people(90), range(90), id_name="ResponseId", who=who)
    with pytest.raises(InputError, match="--id who"):
        fedmental.schema(path, "q0")
    assert yaml.safe_load(fedmental.schema(path, "q0", id_column="who"))["id"] == "who"
    assert yaml.safe_load(fedmental.schema(path, "q0", drop="who"))["id"] == "ResponseId"


def test_inspect_counts_people_and_keeps_their_rows(tmp_path):
    files = Files(tmp_path, "surveys")
    people = files.people(30)
    once = files.inspect(files.write("a.csv", people, range(30)))
    often = files.inspect(files.write("a.csv", people * 3, [*range(30)] * 3))
    for key in ("respondents", "outcomes", "sites"):
        assert often[key] == once[key]
    assert often["samples"] == 90
