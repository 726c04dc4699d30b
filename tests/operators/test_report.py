"""The report, as a browser shows it."""

import os
import subprocess
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread

from labelsieve.ledger.database.tables import requests
from labelsieve.ledger.queries.totals import read_totals
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command, program, teach
from tests.support.data import blobs
from tests.support.servers import running
from tests.vendors.browser import Browser

HOSTILE = {
    "ant": "<script>document.title='run'</script>",
    "bee": '"><img src=x onerror="document.title=\'run\'">',
    "cat": "$\\frac{$ {{ 7 * 7 }} </table>",
}
STREAM = "../</h2><b>=1+1"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [" ".join(text.split())] if text.strip() else []

    def after(self, text, count):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]


def report_of(job, tmp_path, *flags):
    command(job, "report", "--out", tmp_path / "pages" / "report.html", *flags)
    return tmp_path / "pages" / "report.html"


def test_hostile_text_stays_text_in_a_browser(make_job, tmp_path):
    chromium = program("chromium")
    job = make_job(rate=0.2, audit_share=0.5, price=1, currency="<i>")
    for batch in range(3):
        samples, truth = blobs(100, first=100 * batch, spread=2, task="<u>task")
        odd = {"id": f"<script>{batch}", "task": "<u>task", "features": [1]}
        job.publish([*samples, odd], f"b{batch}", STREAM)
        job.run()
        job.truth |= {key: HOSTILE[name] for key, name in truth.items()}
        job.answer(job.open_requests, job.truth, annotator="<svg onload=1>")
    teach(job, 1, stream="plain")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'browser'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags += ["--dump-dom", "--window-size=1200,1000", f"--screenshot={tmp_path / 'page.png'}"]
    shown = subprocess.run(
        [chromium, *flags, report_of(job, tmp_path).as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    page = Page(shown.stdout)
    assert page.texts[0] == "labelsieve report"
    assert {STREAM, "<svg onload=1>", "<i>60.00", *HOSTILE.values()} <= set(page.texts)
    assert any(text.startswith("the task '<u>task' has 8 features") for text in page.texts)
    assert not {"script", "svg", "b", "i", "u", "link"} & {tag for tag, _ in page.tags}
    links = [attributes[name] for _, attributes in page.tags for name in ("src", "href") if name in attributes]
    assert all(link.startswith(("data:image/svg+xml;", "#")) for link in links)
    # The charts' pale fill shows that the browser drew them under the page's own content policy.
    red, green, blue = imread(tmp_path / "page.png")[..., :3].T
    assert ((red > 0.8) & (green - red > 0.03) & (blue - red > 0.03)).mean() > 0.01


@pytest.mark.parametrize("ledger", [None, pytest.param("on_postgres", marks=[pytest.mark.postgres, pytest.mark.slow])])
def test_the_figures_agree_with_the_topics(make_job, tmp_path, request, ledger):
    job = make_job(rate=0.2, audit_share=0.5, max_labels=100, **(request.getfixturevalue(ledger) if ledger else {}))
    truth = teach(job, 4, spread=2)
    job.send(Topic.SAMPLES, b"{", b"[")
    job.run()
    with job.ledger.database.reading() as connection:
        made = connection.execute(requests.select()).all()
    names = [entry.name for entry in job.ledger.stream("s").stats.classes["default"].entries]
    predicted = {each.sample_id: each.predicted and names[int(each.predicted)] for each in made}
    asked = [each["sample_id"] for each in job.requests]
    status = as_json(job, "status")["streams"]["s"]
    mistakes = Counter((truth[each], predicted[each]) for each in asked if predicted[each] not in (None, truth[each]))

    page = Page(report_of(job, tmp_path, "--price", 0.5).read_text())
    assert page.after("Labels bought", 2) == ["80", "20% of samples; 20 left"]
    assert page.after("Cost", 2) == ["$40.00", "labelling all: $200.00"]
    assert page.after("Audit accuracy", 1) == ["–"], "so few audits get no headline figure"
    assert status["audit_answers"] == sum(each["reason"] == "audit" for each in job.requests)
    assert page.after("Audits", 3)[1:] == ["–", "too few audits"]
    classes = page.after("Labels bought by class", 6)
    assert dict(zip(classes[::2], map(int, classes[1::2]), strict=True)) == Counter(map(truth.get, asked))
    label, guess, times = page.after("Of them audits", 3)
    assert mistakes[label, guess] == int(times) == max(mistakes.values())
    assert page.after("undecodable", 1) == ["2"]
    totals = read_totals(job.ledger, "s", status["model_version"])
    assert [each.labels for each in totals.purchases] == [20] * 4
    assert totals.versions[-1]["audit_accuracy"] == status["audit_accuracy"]


def test_both_sums_of_money_are_at_the_prices_paid(make_job, tmp_path):
    job = make_job(rate=0.1, price=2)
    teach(job, 1)
    assert Page(report_of(job, tmp_path, "--price", 0.5).read_text()).after("Cost", 2) == [
        "$20.00",
        "labelling all: $200.00",
    ]


def test_annotators_are_shown_with_their_wait_and_agreement(make_job, tmp_path):
    job = make_job(rate=0.2, votes=2)
    samples, truth = blobs(100)
    job.publish(samples)
    job.run()
    job.answer(job.requests, truth, annotator="first")
    job.answer(job.requests, dict.fromkeys(truth, "since corrected"), annotator="second")
    job.answer(job.requests[:1], truth, annotator="third")
    job.run()
    job.answer(job.requests[:1], truth, annotator="third", status="withdrawn")
    job.answer(job.requests[:6], truth, annotator="second")
    job.answer(job.requests[6:8], dict.fromkeys(truth, "elk"), annotator="second")
    job.answer(job.requests[8:], truth, annotator="second", status="skipped", answered_at="2999-01-01T00:00:00Z")
    job.run()
    labels, skips, retracted, _, agreement = Page(report_of(job, tmp_path).read_text()).after("second", 5)
    assert (labels, skips, retracted, agreement) == ("8", "2", "0", "100% of 6")
    assert [who for who, each in job.stats().annotators.items() if each.requests] == ["first", "second"]
    assert all(0 <= each.waited <= 300 * each.requests for each in job.stats().annotators.values())


def test_a_job_that_has_barely_started_has_a_report(make_job, tmp_path):
    job = make_job(max_per_day=0)
    assert "No samples have arrived yet." in report_of(job, tmp_path).read_text()
    job.publish(blobs(5)[0])
    job.run()
    assert "Nothing has been bought yet." in report_of(job, tmp_path).read_text()


_MISFITS = """
const range = document.createRange();
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), split = [];
while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
    range.setStart(texts.currentNode, word.index);
    range.setEnd(texts.currentNode, word.index + word[0].length);
    if (range.getClientRects().length > 1) split.push(word[0]);
}
const wide = [...document.querySelectorAll(".card, .wide td, .wide th")].filter(e => e.scrollWidth > e.clientWidth);
// A chart's text is 11 points high, and its natural width is 4/3 of its points.
const heights = [...document.images].map(each => 11 * each.width / (0.75 * each.naturalWidth));
return [document.documentElement.scrollWidth, wide.map(e => e.innerText), split, Math.min(...heights) >= 11];
"""


@pytest.mark.slow
def test_both_reports_fit_a_phone(make_job, tmp_path):
    job = make_job(rate=0.2, audit_share=0.5, price=0.08)
    for batch in range(4):
        samples, truth = blobs(100, first=100 * batch, spread=2)
        job.publish([*samples, {"id": f"odd{batch}", "features": [1]}], f"b{batch}", "warehouse_cameras")
        job.run()
        job.truth |= {key: f"walking_past_{name}" for key, name in truth.items()}
        job.answer(job.open_requests, job.truth, annotator="annotator@example.com")
    teach(job, 1, stream="plain")
    np.savez(tmp_path / "rows.npz", X=[each["features"] for each in samples], y=[job.truth[key] for key in truth])
    command(job, "replay", tmp_path / "rows.npz", "--out", tmp_path, "--batches", 3, "--rate", 0.2)
    with running(Browser(tmp_path / "browser")) as browser:
        browser.act_as_phone(390)
        for page in (report_of(job, tmp_path), tmp_path / "report.html"):
            browser.open(page.as_uri())
            browser.screenshot(page.with_suffix(".png"))
            assert browser.run(_MISFITS) == [390, [], [], True]


def test_a_fleet_lists_every_stream_and_details_a_few(make_job, tmp_path):
    job = make_job(rate=0)
    for number in range(14):
        job.publish(blobs(5)[0], stream=f"line {number:02}")
    job.run()
    page = report_of(job, tmp_path).read_text()
    assert (page.count("<section"), "line 13" in page) == (12, True)
    assert report_of(job, tmp_path, "--stream", "line 13").read_text().count("<section") == 1
