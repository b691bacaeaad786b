import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from reviewing.runs import AppClient, draw_slides, write_graded

from histograde.reviewing.study import ReviewStudy


@pytest.fixture(scope="session")
def _graded_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    draw_slides(folder / "slides")
    write_graded(folder / "run", folder / "slides")
    return folder


@pytest.fixture
def run(_graded_once, tmp_path):
    """A folder as `grade` writes it, with its own `slides` beside it."""
    shutil.copytree(_graded_once, tmp_path, dirs_exist_ok=True)
    record = tmp_path / "run" / "run.json"
    record.write_text(record.read_text().replace(str(_graded_once), str(tmp_path)))
    return tmp_path / "run"


@pytest.fixture
def study(run):
    with ReviewStudy(run) as opened:
        yield opened


@pytest.fixture
def lead(study):
    return AppClient(study, "Lee", "coordinator")


@pytest.fixture
def ana(study):
    return AppClient(study, "Ana", "reader")


@pytest.fixture
def ben(study):
    return AppClient(study, "Ben", "reader")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if path is None:
        (pytest.fail if os.environ.get("HISTOGRADE_REQUIRE_BROWSER") == "1" else pytest.skip)("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """Opens an address in a tab of one browser. A script's error, or a request to another host, fails the test."""
    contexts, faults = {}, []

    def open_at(address, pixel_ratio=1):
        if pixel_ratio not in contexts:
            size = {"width": 1200, "height": 700}
            contexts[pixel_ratio] = browser.new_context(viewport=size, device_scale_factor=pixel_ratio)
        page, origin = contexts[pixel_ratio].new_page(), address.partition("?")[0]
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(address)
        return page

    yield open_at
    for context in contexts.values():
        context.close()
    assert faults == []
