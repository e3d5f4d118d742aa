import base64
import re
import shutil
from xml.etree import ElementTree

import pytest

import fedmental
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
    images = re.findall(r'(?:src|href)="([^"]*)"', page)
    files = tmp_path / "study" / "report-files"
    assert len(images) == len(list(files.glob("*.pdf"))) == 4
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
