import base64
import re
import shutil
from xml.etree import ElementTree

import pytest

import fedmental
from tests.support import made_up_posts, write_csv


def test_a_report_is_self_contained_and_names_stay_text(small_run, tmp_path):
    name = "<script>alert(1)</script> $\\oops$"
    data = write_csv(tmp_path / "<b>.csv", made_up_posts())
    results = []
    for number, (config, seed) in enumerate([("posts/centralized", 0), ("posts/dp-fedavg", 1)]):
        folder, result = small_run(config, {"name": name, "data.path": data, "seed": seed})
        shutil.copytree(folder, tmp_path / "study" / str(number))
        results.append(result)
    shutil.copytree(folder, tmp_path / "study" / "broken", ignore=shutil.ignore_patterns("*.json"))

    page = fedmental.report(tmp_path / "study").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page
    assert all(f"<td>{result['test']['macro_f1']:.3f}</td>" in page for result in results)
    assert page.count("<td>constant answer</td>") == 2
    assert "Not finished, and left out: broken" in page
    assert "do not release this model" in page
    assert "synthetic" not in page
    (image,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    svg = base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"))
    assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_a_folder_with_no_run_is_refused(tmp_path):
    with pytest.raises(fedmental.InputError, match="no finished run"):
        fedmental.report(tmp_path)
