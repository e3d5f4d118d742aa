"""Posts in time order, nested posts, speakers, labels in their own file, and tables in memory."""

import json
import random
import stat
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import fedmental
from fedmental.config.migration import migrated_config
from fedmental.config.settings import DataSettings
from fedmental.data.files import as_paths
from fedmental.data.memory import saved_table
from fedmental.data.posts import loading
from fedmental.data.posts.loading import load_corpus, load_unlabelled
from tests.support import write_csv

WORDS = ("first", "second", "third")
MOMENTS = [datetime(2019, 12, 30, 23, 5), datetime(2020, 1, 2, 9), datetime(2020, 1, 2, 13, 30)]
SECONDS = tuple(moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS)
SHUFFLED = (2, 0, 1)


def users_of(*paths, **options):
    corpus = load_corpus(DataSettings(path=list(map(str, paths)), **options))
    return {user.id: user for user in corpus.users}


def timed_rows(times, names=("timestamp",)):
    cells = [own if isinstance(own, tuple) else (own,) for own in times]
    rows = [[user, WORDS[at], n, *cells[at]] for at in SHUFFLED for n, user in enumerate("ab")]
    return [["user_id", "text", "label", *names], *rows]


def csv_of(folder, rows, name="posts.csv"):
    (folder / name).parent.mkdir(exist_ok=True)
    write_csv(folder / name, rows)
    return folder / name


def lines_of(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def in_zone(moment):
    return moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=12 - moment.hour)))


@pytest.mark.parametrize(
    "write",
    [
        datetime.isoformat,
        lambda moment: in_zone(moment).isoformat(),
        lambda moment: f"{in_zone(moment):%a %b %d %H:%M:%S %z %Y}",
        lambda moment: int(in_zone(moment).timestamp()),
        lambda moment: int(in_zone(moment).timestamp()) * 1000,
        lambda moment: f"{moment:%d.%m.%Y %H:%M}",
        lambda moment: f"{moment.month}/{moment.day}/{moment:%y %I:%M %p}",
        lambda moment: f"{moment:%B %d, %Y %H:%M}",
        lambda moment: f"{moment:%Y/%m/%d %H:%M} UTC",
        lambda moment: f"{moment:%Y%m%d%H%M}",
        lambda moment: f"{moment:%Y%m%d%H%M%S}",
        openpyxl.utils.datetime.to_excel,
        lambda moment: f"{moment:%H:%M %d/%m/%Y}",
        lambda moment: f"{moment:%a, %d-%m-%Y %H:%M}",
        lambda moment: f"{in_zone(moment):%a %b %d %Y %H:%M:%S GMT%z} (Some Standard Time)",
        lambda moment: f"{moment - timedelta(hours=5):%d %b %Y %H:%M} EST",
        lambda moment: f"{moment - timedelta(hours=5):%Y-%m-%d %H:%M} UTC-5",
    ],
)
def test_every_spelling_of_a_time_gives_the_same_history(tmp_path, write):
    user = users_of(csv_of(tmp_path, timed_rows(map(write, MOMENTS))))["a"]
    assert (user.posts, user.times) == (WORDS, SECONDS)


def test_dates_of_workbooks_and_parquet_and_a_date_beside_a_time_of_day(tmp_path):
    header, *rows = timed_rows(MOMENTS, ["Created At"])
    table = pyarrow.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows])
    pyarrow.parquet.write_table(table, tmp_path / "posts.parquet")
    book = openpyxl.Workbook()
    for row in timed_rows([(one.date(), one.time()) for one in MOMENTS], ["date", "time"]):
        book.active.append(row)
    book.save(tmp_path / "posts.xlsx")
    for name in ("posts.parquet", "posts.xlsx"):
        user = users_of(tmp_path / name)["b"]
        assert (user.posts, user.times) == (WORDS, SECONDS)


@pytest.mark.parametrize(
    ("name", "times", "days"),
    [
        ("date", [20191231, 20200101, 20200301], [0, 1, 61]),
        ("day", ["2019-12-31", "2020-01-01", "2020-03-01"], [0, 1, 61]),
        ("days_since_intake", [0, 3, 2000], [0, 3, 2000]),
        ("StudyWeek", [-1, 0, 2], [0, 7, 21]),
        ("elapsed (ms)", [0, 21_600_000, 43_200_000], [0, 0.25, 0.5]),
        ("hour", ["09:00", "12:00", "15:00"], [0, 0.125, 0.25]),
        ("today", [0, 43_200, 86_400], [0, 0.5, 1]),
    ],
)
def test_gaps_between_numbered_times_are_in_their_own_unit(tmp_path, name, times, days):
    user = users_of(csv_of(tmp_path, timed_rows(times, [name])), time_column=name)["a"]
    assert user.posts == WORDS
    assert [(time - user.times[0]) / 86_400 for time in user.times] == days


@pytest.mark.parametrize("times", [(20191231, 0, 20200301), (43830, -99, 43891)])
def test_a_code_for_no_time_among_numbered_dates_stops(tmp_path, times):
    with pytest.raises(fedmental.InputError, match="a post's time is missing"):
        users_of(csv_of(tmp_path, timed_rows(times)))


@pytest.mark.parametrize("name", ["Timestamp (UTC)", "tweet_created_at", "MessageDate"])
def test_a_usual_name_is_known_with_a_prefix_or_a_zone(tmp_path, name):
    assert users_of(csv_of(tmp_path, timed_rows(MOMENTS, [name])))["a"].times == SECONDS


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("kind", [pandas.Timestamp, lambda moment: moment, numpy.datetime64])
@pytest.mark.parametrize("nest", [lambda *pair: pair, lambda t, w: {"date": t, "text": w}])
def test_a_dataframes_nested_posts_keep_their_datetimes(tmp_path, nest, kind, is_saved):
    posts = [nest(kind(MOMENTS[at]), WORDS[at]) for at in SHUFFLED]
    frame = pandas.DataFrame({"id": ["a", "b"], "label": [0, 1], "posts": [posts, posts]})
    frame.to_csv(tmp_path / "posts.csv", index=False)
    user = users_of(tmp_path / "posts.csv" if is_saved else saved_table(frame, "posts"))["b"]
    assert (user.posts, user.times) == (WORDS, SECONDS)


def test_a_dataframes_periods_and_its_unnamed_index_of_dates_are_times():
    header, *rows = timed_rows(MOMENTS)
    frame = pandas.DataFrame(rows, columns=header)
    periods = frame.assign(timestamp=frame["timestamp"].dt.to_period("min"))
    for one in (periods, frame.set_index("timestamp").rename_axis(None)):
        assert users_of(saved_table(one, "posts"))["a"].times == SECONDS


def test_a_printed_list_of_objects_that_was_cut_off_is_not_one_post(tmp_path):
    cut = repr([{"text": "made-up words"}] * 2000)[:32_767]
    with pytest.raises(fedmental.InputError, match="line 2: the text cell is a damaged list"):
        users_of(csv_of(tmp_path, [["id", "posts", "label"], ["a", cut, 0], ["b", "words", 1]]))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["ann", "control"], ["bob", "depression"]], "header row missing"),
        ([["subject", "label"], ["ann", "control"]], "no user column"),
    ],
)
def test_a_file_of_labels_that_cannot_be_read_quotes_no_id(tmp_path, rows, cause):
    posts = csv_of(tmp_path, [["user_id", "text"], ["ann", "some words"], ["bob", "others"]])
    with pytest.raises(fedmental.InputError, match=cause) as refusal:
        users_of(posts, csv_of(tmp_path, rows, "labels.csv"))
    assert "ann" not in str(refusal.value).replace(str(tmp_path), "")


def test_numbers_sort_as_numbers_ties_stay_and_a_column_can_be_named(tmp_path):
    path = csv_of(tmp_path, timed_rows([9.5, 100, 100], ["when"]))
    assert users_of(path, time_column="when")["a"].posts == ("first", "third", "second")
    assert users_of(path)["a"].posts == ("third", "first", "second")
    with pytest.raises(fedmental.InputError, match="no column named 'then'"):
        users_of(path, time_column="then")


@pytest.mark.parametrize("times", [("9:00", "23:00", "10:00"), ("noon", "night", "")])
def test_a_column_with_only_the_name_of_a_time_orders_nothing_and_says_so(tmp_path, times):
    path = csv_of(tmp_path, timed_rows(times, ["time"]))
    assert users_of(path)["a"].posts == ("third", "first", "second")
    assert "'time' holds no dates" in fedmental.inspect(path)["warnings"][0]


@pytest.mark.parametrize("cell", ["", "soon", "0", "Jan 2", "31/02/2020", "1.57796E+12"])
def test_a_post_with_no_place_in_time_stops_and_is_not_quoted(tmp_path, cell):
    path = csv_of(tmp_path, timed_rows([MOMENTS[0], cell, MOMENTS[2]]))
    with pytest.raises(fedmental.InputError, match=r"line 6: a post's time.*time_column none"):
        users_of(path)
    assert users_of(path, time_column="none")["a"].times == ()


def test_day_or_month_is_asked_only_where_it_changes_the_order(tmp_path):
    path = csv_of(tmp_path, timed_rows(["03/01/2020", "02/02/2020", "01/03/2020"]))
    with pytest.raises(fedmental.InputError, match=r"line 2.*day_first"):
        users_of(path)
    assert users_of(path, day_first=True)["a"].posts == WORDS
    assert users_of(path, day_first=False)["a"].posts == WORDS[::-1]
    path = csv_of(tmp_path, timed_rows(["01/01/2020", "01/02/2020", "01/03/2020"]))
    assert users_of(path)["a"].posts == WORDS
    assert "day or the month" in fedmental.inspect(path)["warnings"][0]
    path = csv_of(tmp_path, timed_rows(["13/01/2020", "01/14/2020", "01/03/2020"]))
    with pytest.raises(fedmental.InputError, match="Write all dates one way"):
        users_of(path)


@pytest.mark.parametrize("as_folder", [False, True])
def test_any_shuffle_over_files_gives_each_users_sorted_posts(tmp_path, as_folder, monkeypatch):
    monkeypatch.setattr(loading, "LEAST_BYTES", 0)  # So that the second reading is the cache's.
    generator = random.Random(0)
    times = generator.sample(range(10**9, 2 * 10**9), 60)
    rows = [[f"u{n % 6}", f"post{time}", n % 2, time] for n, time in enumerate(times)]
    rows += [["u0", "[removed]", 0, ""]]
    header = ["user_id", "text", "label", "created_utc"]
    paths = [csv_of(tmp_path, [header, *rows[at * 31 :][:31]], f"all/{at}.csv") for at in (0, 1)]
    for _ in range(2):
        users = users_of(*[tmp_path / "all"] if as_folder else paths, same_people=True)
        for n in range(6):
            own = tuple(sorted(times[n::6]))
            assert users[f"u{n}"].times == own
            assert users[f"u{n}"].posts == tuple(f"post{time}" for time in own)
    csv_of(tmp_path, [header[:3], ["u1", "undated", 1]], "all/1.csv")
    with pytest.raises(fedmental.InputError, match=r"1.csv, line 2: a post's time is missing"):
        users_of(*paths, same_people=True)


def test_a_published_corpus_is_in_time_order(tmp_path):
    tweets = [
        {"text": WORDS[at], "created_at": f"{MOMENTS[at]:%a %b %d %H:%M:%S +0000 %Y}"}
        for at in SHUFFLED
    ]
    for label in ("positive", "negative"):
        (folder := tmp_path / label / "data" / "timeline").mkdir(parents=True)
        lines_of(folder / f"{label}created_at1.json", tweets)
    assert users_of(tmp_path)["positive"].times == SECONDS
    assert users_of(tmp_path, time_column="none")["positive"].posts[0] == "third"


def test_declared_labels_keep_their_order_and_an_earlier_config_reads_as_it_did(tmp_path):
    rows = timed_rows(MOMENTS)
    rows = [[*row, name] for row, name in zip(rows, ["speaker", *"xxyyzz"], strict=True)]
    data = {"path": str(csv_of(tmp_path, rows)), "labels": [1, 0]}
    corpus = load_corpus(DataSettings(**data, speaker_column="none"))
    assert (corpus.classes, corpus.at_risk) == (("1", "0"), ("1",))
    earlier = load_corpus(DataSettings(**migrated_config({"format": 3, "data": data})["data"]))
    assert earlier.classes == ("0", "1")
    assert earlier.users[0].posts == ("third", "first", "second")


@pytest.mark.parametrize("is_printed", [False, True])
@pytest.mark.parametrize(
    ("nest", "options"),
    [
        (lambda own: {"posts": [{"created_utc": t, "text": w} for t, w in own]}, {}),
        (lambda own: {"posts": [[t, w] for t, w in own]}, {}),
        (lambda own: {"posts": [[w, t] for t, w in own]}, {}),
        (lambda own: {"posts": [w for _, w in own], "timestamp": [t for t, _ in own]}, {}),
        (
            lambda own: {"log": [{"at": t, "said": w, "text": "other"} for t, w in own]},
            {"text_column": "log.said", "time_column": "log.at"},
        ),
    ],
)
def test_nested_posts_are_read_with_their_times(tmp_path, nest, options, is_printed):
    cells = nest([(SECONDS[at], WORDS[at]) for at in SHUFFLED])
    records = [{"id": user, "label": n, **cells} for n, user in enumerate("ab")]
    path = lines_of(tmp_path / "posts.jsonl", records)
    if is_printed:
        path = csv_of(tmp_path, [records[0], *(record.values() for record in records)])
    user = users_of(path, **options)["b"]
    assert (user.posts, user.times) == (WORDS, SECONDS)


def test_one_nested_user_can_be_predicted_and_an_unknown_field_is_asked_for(tmp_path):
    path = lines_of(tmp_path / "one.jsonl", [{"id": "a", "posts": [{"id": 9, "said": "words"}]}])
    (user,), _ = load_unlabelled(DataSettings(path=str(path), text_column="posts.said"))
    assert (user.id, user.posts) == ("a", ("words",))
    with pytest.raises(fedmental.InputError, match=r"text_column posts\.FIELD"):
        load_unlabelled(DataSettings(path=str(path), text_column="posts"))


def test_a_nested_chat_is_read_whole_with_a_warning_or_by_its_speaker(tmp_path):
    turns = [{"speaker": name, "content": f"{name} says"} for name in ("counsellor", "client")]
    path = lines_of(
        tmp_path / "chats.jsonl", [{"id": n, "label": n, "dialog": turns} for n in (0, 1)]
    )
    found = fedmental.inspect(path)
    assert found["posts"] == 4 and "--data.speaker_column speaker" in found["warnings"][0]
    assert users_of(path, speaker_column="speaker")["0"].posts == ("client says",)


def test_a_survey_in_memory_is_drafted_described_and_regressed_as_its_file_is(tmp_path):
    generator = random.Random(0)
    answers = (generator.choices(["yes", "no"], k=2) for _ in range(120))
    rows = [{"id": n, "ill": ill, "works": works} for n, (ill, works) in enumerate(answers)]
    table = pyarrow.Table.from_pylist(rows)
    path = csv_of(tmp_path, [rows[0], *(row.values() for row in rows)], "table.csv")
    assert "works" in fedmental.schema(table, ["ill"])
    for call, options in (
        (fedmental.describe, {}),
        (fedmental.regress, {"outcome": "ill", "predictors": ["works"]}),
    ):
        outs = [tmp_path / f"{call.__name__}{n}" for n in (0, 1)]
        ours, theirs = (call(data, out=outs.pop(), **options)["rows"] for data in (table, path))
        assert ours == theirs != []


def interviews(folder, asker, speaker, names=("700_TRANSCRIPT", "P701_TRANSCRIPT")):
    for name in names:
        turns = [[0, asker, "how are you"], [10, speaker, f"later {name}"], [5, speaker, "soon"]]
        csv_of(folder, [["start_time", "speaker", "value"], *turns], f"talks/{name}.csv")
    labels = [["Participant_ID", "label", "clinic"], [701, 1, "south"], [700, 0, "north"]]
    return folder / "talks", csv_of(folder, [*labels, [702, 1, "south"]], "labels.csv")


@pytest.mark.parametrize("speakers", [("Ellie", "Participant"), ("Therapist", "Ann")])
def test_interviews_give_the_participants_turns_under_the_labels_ids(tmp_path, speakers):
    paths = interviews(tmp_path, *speakers)
    users = users_of(*paths, text_column="value", site_column="clinic")
    assert {user: (one.label, one.site, one.posts) for user, one in users.items()} == {
        "700": ("0", "north", ("soon", "later 700_TRANSCRIPT")),
        "701": ("1", "south", ("soon", "later P701_TRANSCRIPT")),
    }
    found = fedmental.inspect(paths, text_column="value")
    assert len(found["sources"]) == 1
    assert found["dropped"] == {
        "labels whose id has no posts": 1,
        "turns of the interviewer or another speaker": 2,
    }
    one = DataSettings(path=str(paths[0] / "700_TRANSCRIPT.csv"), text_column="value")
    assert load_unlabelled(one)[0][0].posts == users["700"].posts


def test_speakers_whose_names_do_not_say_are_asked_for(tmp_path):
    paths = interviews(tmp_path, "A", "B")
    with pytest.raises(fedmental.InputError, match=r"line 2.*2 speakers.*--data.speaker NAME"):
        users_of(*paths, text_column="value")
    assert len(users_of(*paths, text_column="value", speaker="b")["700"].posts) == 2
    assert len(users_of(*paths, text_column="value", speaker_column="none")["700"].posts) == 3


def test_a_persons_interviews_follow_each_other_and_a_name_holds_one_id(tmp_path):
    paths = interviews(tmp_path, "Ellie", "Participant", ("700_a", "700_b", "701_a"))
    with pytest.raises(fedmental.InputError, match="same_people true"):
        users_of(*paths, text_column="value")
    with pytest.raises(fedmental.InputError, match="stands for several people"):
        users_of(*paths, text_column="value", same_people=False)
    user = users_of(*paths, text_column="value", same_people=True)["700"]
    assert user.posts == ("soon", "later 700_a", "soon", "later 700_b")
    interviews(tmp_path, "Ellie", "Participant", ["700_701"])
    with pytest.raises(fedmental.InputError, match="holds 2 of the labelled ids"):
        users_of(*paths, text_column="value")


def test_labels_are_joined_by_id_and_a_file_of_posts_is_never_taken_for_them(tmp_path):
    rows = [["author", "text"], ["007", "some"], ["8", "words"], ["9", "unlabelled"]]
    posts = csv_of(tmp_path, rows, "both/posts.csv")
    labels = csv_of(tmp_path, [["id", "label"], [8, "no"], [7, "yes"]], "both/labels.csv")
    for paths in ([labels, posts], [tmp_path / "both"]):
        users = users_of(*paths, user_column="author")
        assert {user: one.label for user, one in users.items()} == {"007": "yes", "8": "no"}
    assert len(load_unlabelled(DataSettings(path=str(tmp_path / "both")))[0]) == 3
    more = csv_of(tmp_path, [["id", "label"], [8, "yes"]], "more.csv")
    stories = csv_of(tmp_path, [["id", "story", "label"], [1, "words", "no"]], "stories.csv")
    for paths, cause in (
        ([posts, labels, more], "two labels"),
        ([posts, stories], "none of its ids"),
        ([csv_of(tmp_path, timed_rows(MOMENTS)), stories], r"stories.csv, header: no text column"),
        ([posts], "add a file of ids and labels"),
    ):
        with pytest.raises(fedmental.InputError, match=cause):
            users_of(*paths)


class Dataset:
    """What is used of Hugging Face's class, whose `label` is a ClassLabel."""

    column_names = ()

    def __init__(self, table, names):
        self.table = table
        self.features = dict.fromkeys(table.column_names) | {
            "label": type("", (), {"names": names})
        }

    def with_format(self, name):
        return {"arrow": self.table}[name]


def test_tables_in_memory_are_read_as_their_file_is(tmp_path):
    pandas = pytest.importorskip("pandas")
    header, *rows = timed_rows(MOMENTS)
    expected = users_of(csv_of(tmp_path, [header, *rows]))["b"]
    frame = pandas.DataFrame(rows, columns=header)
    arrow = pyarrow.Table.from_pandas(frame)
    mixed = frame.set_index("user_id").assign(note=[1, "a", None] * 2).astype({"label": "category"})
    for table in (mixed, arrow, arrow.to_batches()[0], Dataset(arrow, ["0", "1"])):
        (path,) = as_paths(table)
        user = users_of(path)["b"]
        assert (user.posts, user.times, user.label) == (expected.posts, expected.times, "1")
        assert stat.S_IMODE(Path(path).stat().st_mode) == 0o600
    assert as_paths(frame) == as_paths(frame.copy()) != as_paths(frame[1:])
    assert users_of(*as_paths(Dataset(arrow, ["ill", "well"])))["a"].label == "ill"
    halves = [frame[frame.user_id == "a"], arrow.slice(1, 1)]
    assert list(fedmental.inspect(halves)["sites"]) == ["table-1.parquet", "table-2.parquet"]
    with pytest.raises(fedmental.InputError, match="a dict is not data"):
        fedmental.inspect({"train": frame})


def test_a_polars_table_is_read():
    polars = pytest.importorskip("polars")
    header, *rows = timed_rows(MOMENTS)
    frame = polars.DataFrame(rows, header, orient="row")
    for table in (frame, frame.lazy()):
        assert users_of(*as_paths(table))["a"].times == SECONDS
