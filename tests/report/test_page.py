import json
import math
import os
import random
import shutil
import subprocess
import threading

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from opdiff.core.result import Culprit, Layer, LayerLoss, QuantizationCost, Verdict
from opdiff.report.page.build import html_report
from opdiff.report.results_file import Results, write_results

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {
        "viewport": {"width": 375, "height": 700},
        "has_touch": True,
        "is_mobile": True,
        "color_scheme": "dark",
    },
}
MARKUP = '</script><img src=x onerror="document.title=1">$style'


def installed(*names):
    if program := next(filter(None, map(shutil.which, names)), None):
        return program
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"the page's tests need {names[0]} on PATH, as Debian's package of that name has it")


@pytest.fixture(scope="module")
def browser():
    program = installed("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(params=SCREENS)
def screen(request):
    return SCREENS[request.param]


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
        page.on(
            "request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert problems == []


def assert_accessible(page):
    assert [(each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.fixture(scope="module")
def real(cli, write_suite, tmp_path_factory):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(op=["Sqrt", "Elu"], shape=[(), (4,), (2, 3)]))
        def unary(case, op, shape):
            attributes = {"alpha": 0.25} if op == "Elu" else {}
            return getattr(case.op, op)(case.input("x", shape, values=opdiff.uniform(1, 9)), **attributes)
    """)
    path = tmp_path_factory.mktemp("page") / "report.html"
    assert cli("run", suite, "-t", "onnxruntime,faulty:value,faulty:segfault", "--html", path).status == 1
    return path.read_bytes()


@pytest.fixture(scope="module")
def wide(result):
    """Seven targets, of which the last ran only one operator."""
    targets = [
        "litert",
        "onnxruntime",
        "iree",
        "openvino",
        "executorch",
        "onnxruntime:no-opt",
        "torch:compile",
    ]
    rows = [("ONNX", ("Conv", "Relu", "Add")), ("ONNX", ("Conv", "Relu")), ("TensorFlow", ("Conv2D", "Relu"))]
    results = [
        result(
            "mismatch" if target == "iree" else "pass",
            suite="+".join(ops),
            ops=ops,
            target=target,
            framework=name,
        )
        for name, ops in rows
        for target in targets[: None if len(ops) == 3 else -1]
    ]
    return html_report(Results(results))


def test_counts_follow_the_filters(show, real, screen):
    page = show(real, **screen)
    findings, chips = page.locator(".finding"), page.locator(".chip")
    expect(findings.locator(".badge")).to_contain_text(["crash", "crash", "precision", "precision"])
    expect(chips).to_have_text(["✕ 4 crash", "≈ 4 precision", "✓ 10 pass"])
    page.get_by_role("searchbox").fill("SQRT")
    expect(chips).to_have_text(["✕ 2 crash", "≈ 2 precision", "✓ 5 pass"])
    page.get_by_role("button", name="2 crash", exact=True).click()
    expect(findings).to_contain_text(["Sqrt: crash at run"])
    expect(page.locator(".count:visible")).to_have_text(["1", "1", "2"])
    page.get_by_label("Target", exact=True).select_option("onnxruntime")
    expect(page.locator("#findings")).to_have_text("No finding matches.")
    page.get_by_role("button", name="Show all").click()
    expect(findings).to_have_count(4)


def test_a_link_a_reload_and_back_restore_the_view(show, real, screen):
    page = show(real, **screen)
    page.get_by_role("searchbox").press_sequentially("elu")
    page.get_by_label("Verdict").select_option("mismatch")
    page.get_by_label("Verdict").select_option("")
    page.locator(".finding > summary").last.click()
    link = page.get_by_role("link", name="Link to this finding").get_attribute("href")
    assert link == page.url
    opened = page.locator(".finding[open] > summary")
    page.reload()
    expect(opened).to_contain_text("Elu: scaled by 1.001")
    expect(opened).to_be_in_viewport()
    expect(page.get_by_role("searchbox")).to_have_value("elu")
    page.go_back()
    expect(opened).to_have_count(0)
    page.go_back()
    expect(page.get_by_label("Verdict")).to_have_value("mismatch")
    page.go_back()
    page.go_back()
    expect(page.locator(".finding")).to_have_count(4)
    page.goto(link)
    expect(opened).to_contain_text("Elu: scaled by 1.001")


def test_a_finding_shows_its_operator_and_values_and_a_crash_its_model(show, real, screen):
    page = show(real, **screen)
    page.get_by_label("Elu on onnxruntime").focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    finding = page.locator(".finding")
    expect(finding.locator("th")).to_have_text(["index", "x", "expected", "actual", "allowed"])
    expect(finding.locator(".node-facts dt")).to_have_text(["x", "alpha"])
    expect(finding.locator(".node-facts dd")).to_contain_text(["float32[4]", "0.25"])
    expect(finding.locator(".drawing .op")).to_have_text(["Elu"])
    expect(finding.locator(".picture .outside")).to_have_count(4)
    expect(finding.locator(".command pre")).to_contain_text(
        "-t faulty:value --case 'unary[op=Elu,shape=(4)]'"
    )
    assert_accessible(page)
    page.keyboard.press("Escape")
    finding.first.locator("summary").press("Enter")
    expect(finding.first).to_contain_text("native last words")
    expect(finding.first.locator(".drawing")).to_contain_text("float32[4]")


def test_every_sign_is_explained_and_within_reach_of_the_keyboard(show, wide, screen):
    page = show(wide, **screen)
    page.get_by_role("button", name="3 wrong", exact=True).click()
    expect(page.locator("#grid tbody th")).to_have_text(
        ["Conv + Relu ONNX", "Conv + Relu + Add ONNX", "Conv2D + Relu TensorFlow"]
    )
    page.locator('#grid [tabindex="0"]').focus()
    labels = []
    for _ in range(7):
        labels.append(page.evaluate("document.activeElement.ariaLabel").rpartition(": ")[2])
        page.keyboard.press("ArrowRight")
    assert labels == [*["hidden by the filters"] * 2, "1 wrong", *["hidden by the filters"] * 3, "not run"]
    page.get_by_text("What the signs and terms mean").press("Enter")
    assert set(page.locator(".sign").all_inner_texts()) == set(
        page.locator("#legend .sign").all_inner_texts()
    )
    assert_accessible(page)


def test_search_puts_the_exact_name_first(show, wide, screen):
    page = show(wide, **screen)
    for text, first in [
        ("Conv + Relu", "Conv + Relu"),
        ("conv2d+relu", "Conv2D + Relu"),
        ("relu add conv", "Conv + Relu + Add"),
    ]:
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("#grid tbody th span").first).to_have_text(first)
        expect(page.locator(".finding .title b").first).to_have_text(first)


def test_all_targets_fit_a_desktop_and_names_stay_in_view_on_a_phone(show, wide, real, screen):
    for content in (real, wide):
        page = show(content, **screen)
        name, last = page.locator("#grid tbody th").first, page.locator("#grid thead th").last
        name.scroll_into_view_if_needed()
        if not screen.get("is_mobile"):
            expect(last).to_be_in_viewport(ratio=1)
        last.scroll_into_view_if_needed()
        expect(last).to_be_in_viewport(ratio=0.9)
        expect(name).to_be_in_viewport(ratio=0.9)


@pytest.mark.parametrize(
    ("cause", "layer", "claim"),
    [
        (
            {"culprits": (Culprit(("n70",), ("Conv",)),), "losses": (LayerLoss("f", "Conv", 9, "n30"),)},
            70,
            "is the culprit",
        ),
        ({"losses": (LayerLoss("f", "Conv", 9, "n30"),)}, 30, "adds most loss"),
        ({}, 50, "adds most loss"),
    ],
)
def test_a_models_sentence_and_plots_point_at_one_layer(show, result, screen, cause, layer, claim):
    layers = [
        Layer(f"n{at}", "Conv", Verdict.PASS, at / 200, sqnr=40.0 - 25 * (at >= 50) - at / 99)
        for at in range(100)
    ]
    layers[0] = Layer("n0", "Conv", Verdict.PASS, None, sqnr=math.inf)
    layers[70] = Layer("n70", "Conv", Verdict.MISMATCH, 400.0, sqnr=14.3)
    model = result(layers=tuple(layers), quantization=(QuantizationCost("y", 12.0, 0.97),), **cause)
    page = show(html_report(Results([model])), **screen)
    expect(page.locator(".lead")).to_contain_text(f"n{layer} (Conv), {claim}")
    captions = page.locator("#models figcaption code")
    expect(captions).to_have_text([f"n{layer}"] * 2)
    if cause:
        return
    chart = page.locator("#models .chart").first
    assert chart.locator("text").first.bounding_box()["height"] >= 11
    wrong, frame = chart.locator('[data-state="wrong"]').bounding_box(), chart.bounding_box()
    beside = {"x": wrong["x"] - frame["x"] + 12, "y": wrong["y"] - frame["y"]}
    (chart.tap if screen.get("has_touch") else chart.click)(position=beside)
    expect(captions).to_have_text(["n70"] * 2)
    chart.press("Home")
    expect(page.locator("#models figcaption").last).to_contain_text("n0 (Conv): ∞ dB")
    page.get_by_text("Table of 100 layers").click()
    for first in ("n1", "n70"):
        page.get_by_role("button", name="budget used").click()
        expect(page.locator(".layers tbody td").nth(1)).to_have_text(first)
    expect(page.locator("#models .terms dt")).to_have_text(["budget used", "SQNR", "cosine", "top-1"])
    assert_accessible(page)


def test_a_comparison_shows_what_is_new_fixed_and_changed(cli, show, result, screen, tmp_path):
    steps = {
        "Abs": ("pass", "mismatch"),
        "Cos": ("mismatch", "pass"),
        "Erf": ("error", "crash"),
        "Sin": ("crash", "crash"),
    }
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    for at, path in enumerate(paths):
        results = [result(verdicts[at], suite=op, ops=(op,)) for op, verdicts in steps.items()]
        write_results(path, Results(results, {"iree": f"3.{at}"}))
    assert cli("diff", *paths, "--html", paths[0]).status == 2
    assert cli("diff", *paths, "--html", tmp_path / "diff.html").status == 1
    page = show((tmp_path / "diff.html").read_bytes(), **screen)
    expect(page.locator("#findings-count")).to_have_text("1 new, 1 fixed, 1 changed")
    expect(page.locator(".finding .title b")).to_have_text(["Abs", "Cos", "Erf"])
    page.get_by_label("Change", exact=True).select_option("fixed")
    expect(page.locator(".finding")).to_contain_text("before, and pass now")
    assert_accessible(page)


def test_it_works_in_firefox(real, tmp_path):
    """Playwright drives only its own build of Firefox, so a script in the page does the pressing."""
    probe = """<script type="module">
        const until = async (find) => find() ?? new Promise((go) => setTimeout(() => go(until(find)), 50));
        (await until(() => document.querySelector(".finding > summary"))).click();
        const drawn = await until(() => document.querySelector(".finding .drawing .op"));
        const findings = document.querySelectorAll(".finding").length;
        const seen = [findings, drawn.textContent, location.hash.includes("open=")];
        dump(`SEEN ${JSON.stringify(seen)}\\n`);
    </script>"""
    (page := tmp_path / "report.html").write_bytes(real.replace(b"</body>", f"{probe}</body>".encode()))
    preferences = {
        "browser.dom.window.dump.enabled": True,
        "network.dns.disabled": True,
        "datareporting.policy.dataSubmissionEnabled": False,
    }
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{key}", {json.dumps(on)});\n' for key, on in preferences.items())
    )
    words = [
        installed("firefox-esr", "firefox"),
        "--headless",
        "--no-remote",
        "--profile",
        tmp_path,
        f"{page.as_uri()}#q=elu",
    ]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, text=True, env={**os.environ, "HOME": str(tmp_path)}
    ) as firefox:
        (deadline := threading.Timer(90, firefox.kill)).start()
        seen = next((line for line in firefox.stdout if line.startswith("SEEN ")), "SEEN null")
        deadline.cancel()
        firefox.terminate()
    assert json.loads(seen.removeprefix("SEEN ")) == [2, "Elu", True]


def test_markup_stays_text(show, result):
    layers = (Layer(MARKUP, MARKUP, Verdict.PASS, 0.5),)
    texts = dict.fromkeys(["case", "suite", "target", "message", "log", "command", "evidence"], MARKUP)
    content = html_report(
        Results([result("error", ops=(), layers=layers, **texts)], {MARKUP: MARKUP}), [MARKUP]
    )
    page = show(content)
    expect(page.locator(".finding pre")).to_have_text([MARKUP] * 3)
    expect(page.locator(".finding .title b")).to_have_text(MARKUP)
    expect(page.locator(".lead")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    plain = show(content, java_script_enabled=False)
    assert MARKUP in plain.locator("li").inner_text()
    assert plain.locator("img").count() == 0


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
