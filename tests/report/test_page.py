import math
import os
import random
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from opdiff.core.result import Layer, QuantizationCost, Verdict
from opdiff.report.page.build import html_report
from opdiff.report.results_file import Results

MARKUP = '</script><img src=x onerror="document.title=1">$style'


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("the page's tests need Chromium on PATH, such as Debian's package chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, which must neither raise an error nor ask for any other file."""
    problems, pages = [], []

    def open_report(content, **options):
        path = tmp_path / "report.html"
        path.write_bytes(content)
        page = browser.new_page(offline=True, **options)
        pages.append(page)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture(scope="module")
def real(cli, write_suite, tmp_path_factory):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(op=["Sqrt", "Neg"], shape=[(), (4,), (2, 3)]))
        def unary(case, op, shape):
            return getattr(case.op, op)(case.input("x", shape, values=opdiff.uniform(1, 9)))
    """)
    path = tmp_path_factory.mktemp("page") / "report.html"
    assert cli("run", suite, "-t", "onnxruntime,faulty:value,faulty:segfault", "--html", path).status == 1
    return path.read_bytes()


def test_filters(show, real):
    page = show(real)
    findings, cells = page.locator(".finding"), page.locator(".cell")
    expect(findings).to_have_count(4)
    expect(cells).to_have_count(6)
    page.get_by_role("searchbox").fill("SQRT")
    expect(findings).to_have_count(2)
    page.get_by_role("button", name="4 crash", exact=True).click()
    expect(findings).to_contain_text(["Sqrt: crash at run"])
    expect(cells).to_have_count(1)
    page.get_by_label("Target", exact=True).select_option("onnxruntime")
    expect(page.locator("#findings")).to_have_text("No finding matches.")
    page.get_by_role("button", name="Show all").click()
    expect(findings).to_have_count(4)


def test_findings_open_by_keyboard_and_show_their_evidence(show, real):
    page = show(real, color_scheme="dark")
    page.get_by_label("Neg on onnxruntime").focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    finding = page.locator(".finding")
    expect(finding).to_contain_text(["Sqrt: wrong"])
    expect(finding.locator("th")).to_have_text(["index", "x", "expected", "actual", "allowed"])
    expect(finding.locator(".picture .outside")).to_have_count(4)
    expect(finding.locator(".command pre")).to_contain_text(
        "-t faulty:value --case 'unary[op=Sqrt,shape=(4)]'"
    )
    page.keyboard.press("Escape")
    finding.last.locator("summary").press("Enter")
    expect(finding.last).to_contain_text("native last words")


def test_markup_stays_text(show, result):
    layers = (Layer(MARKUP, MARKUP, Verdict.PASS, 0.5),)
    texts = dict.fromkeys(["case", "suite", "target", "message", "log", "command", "evidence"], MARKUP)
    content = html_report(
        Results([result("error", ops=(), layers=layers, **texts)], {MARKUP: MARKUP}), [MARKUP]
    )
    page = show(content)
    expect(page.locator(".finding pre")).to_have_text([MARKUP] * 3)
    expect(page.locator("#grid tbody th")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    plain = show(content, java_script_enabled=False)
    assert MARKUP in plain.locator("li").inner_text()
    assert plain.locator("img").count() == 0


def test_a_model_is_plotted_along_its_layers(show, result):
    layers = (
        Layer("first", "Conv", Verdict.PASS, 0.0, sqnr=math.inf),
        Layer("second", "Add", Verdict.MISMATCH, 40.0, sqnr=21.5),
        Layer("third", "Relu", Verdict.PASS, None, sqnr=12.0),
    )
    model = result(layers=layers, quantization=(QuantizationCost("y", 12.0, 0.97),))
    page = show(html_report(Results([model])))
    captions = page.locator("#models figcaption")
    expect(captions).to_contain_text(["second (Add): 40 budgets, mismatch", "third (Relu): 12 dB"])
    page.locator("#models .chart").last.press("Home")
    expect(captions.last).to_contain_text("first (Conv): ∞ dB")


def test_sixty_thousand_failures_with_unlike_logs_stay_under_ten_megabytes(show, result):
    noise = random.Random(0).randbytes
    results = [
        result(
            "crash",
            {"seed": noise(8).hex(), "n": n},
            ops=(f"Op{n % 500}",),
            target=f"t{n % 3}",
            message=f"died at 0x{noise(8).hex()}",
            log=noise(400).hex(),
        )
        for n in range(60_000)
    ]
    content = html_report(Results(results))
    assert len(content) < 10_000_000
    page = show(content)
    expect(page.locator("#results-count")).to_have_text("60,000")
    assert page.locator("*").count() < 10_000
    page.get_by_role("searchbox").fill("n=59999]")
    expect(page.locator("#results .result")).to_have_count(1)
