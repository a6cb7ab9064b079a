"""Opening a page in a real Chromium, to find what a reader could not see."""

import shutil
from pathlib import Path

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SCREENS = {"laptop": (1280, 720), "phone": (375, 667)}

FIND_FAULTS = """tablesMayScroll => {
    const faults = [], width = document.documentElement.clientWidth;
    const name = element => `<${element.localName}> ${element.textContent.trim().replace(/\\s+/g, ' ').slice(0, 60)}`;
    const scrolls = element => ['auto', 'scroll'].includes(getComputedStyle(element).overflowX);
    const inScrollingBox = element => !!element && (scrolls(element) || inScrollingBox(element.parentElement));
    if (document.documentElement.scrollWidth > width) faults.push('the page scrolls sideways');
    for (const element of document.body.querySelectorAll('*')) {
        const box = element.getBoundingClientRect(), style = getComputedStyle(element);
        if (!box.width || !box.height || element.closest('svg *')) continue;
        const wider = element.scrollWidth > element.clientWidth + 1 && style.display !== 'inline';
        const taller = element.scrollHeight > element.clientHeight + 1;
        const hides = overflow => ['hidden', 'clip'].includes(overflow);
        if ((wider && hides(style.overflowX)) || (taller && hides(style.overflowY)))
            faults.push(`clipped: ${name(element)}`);
        else if (wider && scrolls(element) && !(tablesMayScroll && element.querySelector('table')))
            faults.push(`scrolls: ${name(element)}`);
        else if (wider && element.matches('td, th, p, li') && !scrolls(element))
            faults.push(`spills out of its box: ${name(element)}`);
        if ((box.left < -1 || box.right > width + 1) && !inScrollingBox(element.parentElement))
            faults.push(`off the page: ${name(element)}`);
        if (element.localName === 'img' && !element.naturalWidth) faults.push(`broken image: ${element.alt}`);
    }
    return faults;
}"""


def layout_faults(*files: Path, pictures: Path | None = None, tables_may_scroll: bool = True) -> list[str]:
    """Return what is clipped or off the page at a laptop's and a phone's width, with every <details> open.

    A table may scroll inside a box that is itself on the page. With a folder for `pictures`, save there each page's
    first screen and whole length at both widths, and its printed form. Skip the test if there is no Chromium.
    """
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page = browser.new_page(offline=True)
        for file in map(Path, files):
            for screen, (width, height) in SCREENS.items():
                page.set_viewport_size({"width": width, "height": height})
                page.goto(file.resolve().as_uri())
                if pictures:
                    page.screenshot(path=pictures / f"{file.stem}-{screen}-first.png")
                if pictures and screen == "laptop":
                    page.pdf(path=pictures / f"{file.stem}.pdf")
                page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
                faults += (f"{file.name}, {screen}: {fault}" for fault in page.evaluate(FIND_FAULTS, tables_may_scroll))
                if pictures:
                    page.screenshot(path=pictures / f"{file.stem}-{screen}.png", full_page=True)
    return faults
