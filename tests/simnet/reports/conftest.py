import pytest


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def open_page(browser):
    """Opens a file in a window of some width. It must run without errors and load nothing else."""
    pages, faults = [], []

    def open_page(path, width=1100):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 700}))
        page.on("pageerror", faults.append)
        page.route(lambda url: url != path.as_uri(), lambda route: faults.append(route.abort()))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
