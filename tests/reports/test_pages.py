"""The reports, in a real browser."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support import write_classes

import openset
from openset.reports.page import told_apart
from openset.runtime.messages import percent

SCRIPT = "<script>alert(1)<"
QUOTE = '"><img src=x onerror=alert(2)> $x^$'
WIDTHS = pytest.mark.parametrize("width", [1280, 360])


@pytest.fixture(scope="module")
def visit(browser):
    def open_page(path, width):
        """Fails on a page that fetches, runs, breaks an image or scrolls sideways."""
        page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "n/a" not in page.inner_text("main")
        return page

    return open_page


@pytest.fixture(scope="module")
def results(tmp_path_factory, frozen):
    """Eighty classes, two with hostile names."""
    root, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    names = [SCRIPT, QUOTE, *(f"A rather long name of product {n}" for n in range(82))]
    for name in names:
        pattern = rng.integers(0, 255, (2, 2, 3)).repeat(8, 0).repeat(8, 1)
        for part in ("train", "test"):
            (root / part / name).mkdir(parents=True)
            for index in range(4):
                pixels = (pattern + rng.normal(0, 40, pattern.shape)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / part / name / f"{QUOTE}{index}.png")
    model = openset.train(root, frozen, known=names[1:81])
    openset.discover(model, root / "test", root / "groups", everything=True, groups=5)
    return root, openset.evaluate(model, root, root / "results").metrics


@WIDTHS
def test_the_evaluation_report(visit, results, width):
    root, metrics = results
    page = visit(root / "results" / "report.html", width)
    assert page.inner_text("h1") == (
        f"This model rejects {percent(metrics['known_rejected'])} of known inputs "
        f"and catches {percent(metrics['unknown_rejected'])} of unknown ones"
    )
    assert page.locator(".charts img").count() == 5
    assert page.locator(".cards .heat").count() > 5
    assert metrics["model"]["id"] in page.inner_text("main > .note >> nth=0")
    text = page.inner_text("main")
    assert min(map(text.index, ("AUROC", "OSCR"))) > text.index("For specialists")
    assert page.locator(".map circle").count() == metrics["n_known"]
    assert SCRIPT in page.inner_text("main")

    cells = page.evaluate(
        "[...document.querySelectorAll('.matrix tbody tr')]"
        ".map(row => [...row.querySelectorAll('td')].map(cell => +cell.textContent))"
    )
    *known, unknown = metrics["confusion"]["matrix"]
    assert (cells[:80], len(cells)) == (known, 84)
    assert np.sum(cells[80:], axis=0).tolist() == unknown
    assert QUOTE in page.locator(".matrix tbody th").all_inner_texts()
    # At the far corner of the matrix, both sets of labels are still in sight.
    page.evaluate("document.querySelector('.matrix').scrollTo(1e4, 1e4)")
    frame = page.locator(".matrix").bounding_box()
    assert page.locator(".matrix tbody th").last.bounding_box()["x"] >= frame["x"] - 1
    assert page.locator(".matrix thead th").last.bounding_box()["y"] >= frame["y"] - 1


@WIDTHS
def test_the_clusters_report(visit, results, width):
    page = visit(results[0] / "groups" / "report.html", width)
    assert page.inner_text("h1").startswith("336 inputs gave 5 clusters")
    assert page.locator("h3:has-text('nearest known class') + .sheet").count() == 5
    assert page.locator(".charts img").count() == 1


@WIDTHS
def test_the_audit_and_the_pages_that_compare_and_explain(visit, frozen, tmp_path, width):
    data = write_classes(
        tmp_path / "data", {SCRIPT: 20, QUOTE: 20}, colours={SCRIPT: "red", QUOTE: "blue"}
    )
    (data / SCRIPT / "0-0.png").rename(data / QUOTE / "moved.png")
    shutil.copy(data / SCRIPT / "0-1.png", data / SCRIPT / "copy.png")
    (data / SCRIPT / "broken.png").write_bytes(b"")
    openset.audit(data, tmp_path / "audit", frozen)
    page = visit(tmp_path / "audit/report.html", width)
    assert f"Labelled {QUOTE}, but looks like {SCRIPT}." in page.inner_text(".finding >> nth=0")
    assert page.locator(".finding").first.locator("img").count() == 7

    model = openset.train(data, frozen)
    new = write_classes(tmp_path / "new", {SCRIPT: 20}, seed=3, colours={SCRIPT: "red"})
    strict = openset.calibrate(model, reject_rate=0.7)
    openset.evaluate(strict, new, tmp_path / "against", against=model)
    page = visit(tmp_path / "against/report.html", width)
    assert page.locator("h3:has-text('for the worse') + .sheet img").count() > 5

    openset.explain(model, [data / SCRIPT / "broken.png", new], tmp_path / "why.html")
    assert visit(tmp_path / "why.html", width).locator(".heat").count() == 20


@pytest.mark.parametrize(
    ("colour", "heading"), [("red", "of known inputs"), ("pink", "of unknown ones")]
)
def test_data_with_only_knowns_or_only_unknowns(visit, model, tmp_path, colour, heading):
    openset.evaluate(model, write_classes(tmp_path / "data", {colour: 2}, seed=5), tmp_path / "out")
    title = visit(tmp_path / "out" / "report.html", 800).inner_text("h1")
    assert title.endswith(heading)
    assert " and " not in title


def test_names_with_a_long_shared_beginning_are_shortened_apart():
    start = "Arla-Ecological-Medium-Fat-"
    short = told_apart([start + "Milk", start + "Cream", "Lime"])
    assert short["Lime"] == "Lime"
    assert short[start + "Milk"][:12] != short[start + "Cream"][:12]
