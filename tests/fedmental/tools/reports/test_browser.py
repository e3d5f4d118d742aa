import shutil

import pytest
import yaml
from playwright.sync_api import sync_playwright

import fedmental

NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


def swept(folder, **study):
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return fedmental.sweep(folder / "study.yaml", out=folder / "out")["report"]


def check(browser, path, sections):
    page, events = browser.new_page(offline=True), []
    for event in ("request", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(getattr(happened, "url", happened)))
    page.goto(path.as_uri())
    assert [one for one in events if not str(one).startswith("data:")] == [path.as_uri()]
    assert set(page.eval_on_selector_all("section", "all => all.map(s => s.id)")) >= sections
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
    page.set_viewport_size({"width": 1280, "height": 800})
    for on_the_first_screen in ("#summary", "#first img", "nav"):
        assert page.locator(on_the_first_screen).bounding_box()["y"] < 700
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def test_one_run(browser, small_run):
    report = fedmental.report(small_run("posts/fedavg", {"name": NAME})[0])
    page = check(browser, report, {"scores-posts", "learning", "effort", "history-lengths", "cost"})
    assert NAME in page.inner_text("h1")


def test_a_posts_study(browser, tmp_path):
    blocks = [
        {"configs": ["posts/centralized", "posts/fedavg"]},
        {"configs": ["posts/dp-fedavg"], "grid": {"privacy.epsilon": [None, 1, 8]}},
    ]
    options = {"data.synthetic_users": 80, "federation.rounds": 3, "trainer.epochs": 5}
    report = swept(tmp_path, seeds=[0, 1], blocks=blocks, options=options, audit=True, explain=True)
    sections = {"privacy-utility", "differences", "roc", "audit", "word-drift", "words"}
    page = check(browser, report, sections)
    assert "posts/dp-fedavg, epsilon null" in page.inner_text("#differences")
    assert "Drawn from 4 of the 5 settings" in page.inner_text("#learning")


def test_a_survey_study(browser, tmp_path, tiny_llama):
    mixes = {"one": {"data.surveys": ["synthetic-office"]}, "two": {}}
    options = {"prompts.model": tiny_llama, "shards.clients": 2, "prompts.max_new_tokens": 2}
    options |= {f"data.{side}_samples": 12 for side in ("train", "validation", "test")}
    grid = {"schemas": mixes, "shards.volume": ["equal", "dominant"]}
    report = swept(tmp_path, configs=["surveys/split"], options=options, grid=grid)
    check(browser, report, {"scores-surveys", "grid", "parts"})
