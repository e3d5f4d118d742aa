import base64
import re
import shutil
from xml.etree import ElementTree

import pytest

import fedmental
from tests.fedmental.tools.reports.made_up_runs import people, risks, write_run
from tests.support import made_up_posts, read_csv, write_csv


def test_a_report_is_self_contained_and_names_stay_text(small_run, tmp_path):
    name = "=1+1 <script>alert(1)</script> $\\oops$"
    data = write_csv(tmp_path / "<b>.csv", made_up_posts())
    results = []
    for number, (config, seed) in enumerate([("posts/centralized", 0), ("posts/dp-fedavg", 1)]):
        folder, result = small_run(
            config, {"name": name, "data.path": data, "seed": seed, "trainer.epochs": 30}
        )
        shutil.copytree(folder, tmp_path / "study" / str(number))
        results.append(result)
    shutil.copytree(folder, tmp_path / "study" / "broken", ignore=shutil.ignore_patterns("*.json"))

    page = fedmental.report(tmp_path / "study").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page
    assert all(f"<td>{result['test']['macro_f1']:.3f}</td>" in page for result in results)
    assert page.count("<td>constant answer</td>") == 2
    assert "<li>broken</li>" in page
    assert "do not release this model" in page
    assert "synthetic" not in page
    images = re.findall(r'(?:src|href)="([^"#][^"]*)"', page)
    files = tmp_path / "study" / "report-files"
    assert len(images) == len(list(files.glob("*.pdf"))) == 8
    for image in images:
        svg = base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"))
        assert not any(node.tag.endswith("script") for node in ElementTree.fromstring(svg).iter())
    assert read_csv(files / "scores-posts.csv")[0]["Run"] == f"'{name} (0)"
    assert r"\$\textbackslash{}oops\$ (0) &" in (files / "scores-posts.tex").read_text()


def test_a_folder_with_no_run_is_refused(tmp_path):
    with pytest.raises(fedmental.InputError, match="no finished run"):
        fedmental.report(tmp_path)


def test_a_short_run_has_numbers_on_its_bytes_axis(small_run):
    folder, _ = small_run("posts/dp", {"features.encoder": None})
    fedmental.report(folder)
    assert len(re.findall(r"\d+ k?B ", (folder / "report-files" / "effort.svg").read_text())) >= 2


def test_caveats_travel_and_what_is_empty_is_only_in_the_csv(tmp_path):
    truths = people(100)
    write_run(tmp_path / "pooled", truths, risks(truths))
    write_run(tmp_path / "shared", truths, risks(truths, seed=1), setting="federated")
    write_run(tmp_path / "private", truths, risks(truths, seed=2), setting="federated", epsilon=1)
    page = fedmental.report(tmp_path).read_text()
    assert "n/a" not in page
    assert "over seeds</th>" not in page
    assert "Wilcoxon" not in page
    assert "<th>p</th>" not in page

    files = tmp_path / "report-files"
    for table in files.glob("*.csv"):
        assert "synthetic users" not in table.read_text()
        for text in (table.with_suffix(suffix).read_text() for suffix in (".txt", ".tex")):
            assert "synthetic users" in text
            assert "The noise is seeded." in text
    assert "too few pairs" in read_csv(files / "wilcoxon.csv")[0]["Warning"]
    assert read_csv(files / "scores-posts.csv")[0]["95% over seeds"] == ""
    columns = {"Run", "Against", "Difference", "95% interval, low", "p, against no difference"}
    assert columns <= set(read_csv(files / "differences.csv")[0])


@pytest.mark.parametrize("damage", ["", "id,label,prediction\nu1,control", "id,label\nu1,what\n"])
def test_damaged_predictions_are_refused(tmp_path, damage):
    truths = people(20)
    folder = write_run(tmp_path / "run", truths, risks(truths))
    (folder / "predictions.csv").write_text(damage)
    with pytest.raises(fedmental.InputError, match=r"predictions\.csv: missing or damaged"):
        fedmental.report(folder)


def test_runs_that_store_no_persons_answer_claim_no_interval(tmp_path):
    truths = people(100)
    for name, epsilon in (("open", None), ("private", 1)):
        scores = risks(truths, seed=len(name))
        folder = write_run(tmp_path / name, truths, scores, setting="federated", epsilon=epsilon)
        (folder / "predictions.csv").write_text("id,label,prediction\n")  # As a coordinator's.
    page = fedmental.report(tmp_path).read_text()
    assert "Against open" in page
    assert "95%" not in page
    assert "Confusion matrix" not in page
