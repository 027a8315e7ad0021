"""The operator's page, in a browser."""

import csv
from pathlib import Path

import pytest
from browser import browser_page
from helpers import write
from painting import CARD, painted, perfect
from playwright.sync_api import expect
from serving import encoded, post, scan, service

import woodlight
from woodlight.inference.scanner import Scanner
from woodlight.service.guard import Access

TOKEN = "a-token-of-some-length"
MARKUP = "<img src=x onerror=\"document.title='ran'\">"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
expect.set_options(timeout=60_000)


@pytest.mark.slow
def test_an_operator_follows_the_line_and_looks_boards_up():
    write("usual/1.png", encoded(painted(2000)))
    woodlight.calibrate(["usual/1.png"], "scanner.yaml", Scanner(perfect, CARD))
    half_dark = painted(600)
    half_dark[300:] = 0
    with browser_page(1366, 768, http_credentials={"username": "", "password": TOKEN}) as page:
        requests, at = [], page.locator
        page.on("request", lambda request: requests.append(request.url))
        with service(Access(token=TOKEN), body_mb=1, scanner="scanner.yaml") as client:
            client.auth = ("", TOKEN)
            page.goto(address := str(client.base_url))
            expect(at("#verdict")).to_have_text("Waiting for a board")

            post(client, MARKUP, scan())
            expect(at("#banner.ok #verdict")).to_have_text("2 pieces, yield 95.0%")
            expect(at("#board-title")).to_contain_text(MARKUP)
            expect(at("#pieces tbody tr")).to_have_count(2), expect(at("#plan div")).to_have_count(2)
            expect(at("#defects tbody")).to_contain_text("Crack"), expect(at("#classes")).to_have_text("Crack1")
            expect(at("#picture")).to_have_js_property("naturalWidth", 600)
            expect(at("#shift-yield")).to_have_text("95.0%")

            post(client, "half", encoded(half_dark))
            expect(at("#banner.cannot-judge #verdict")).to_have_text("CANNOT JUDGE")
            page.evaluate(DROP, ["broken.png", list(scan()[:200])])
            expect(at("#banner.error #verdict")).to_have_text("ERROR"), expect(at("#picture")).to_be_hidden()
            at("#files").set_input_files(write("large.png", bytes(1_100_000)))
            expect(at("#drop-note")).to_contain_text("over the limit of 1 MB")
            at("#files").set_input_files(write("chosen.png", scan(300)))
            expect(at("#banner.ok")).to_contain_text("chosen.png"), expect(at("#problem")).to_contain_text("broken.png")
            page.get_by_text("Acknowledge").click()
            expect(at("#problem")).to_be_hidden(), expect(at("#drift")).to_be_hidden()

            for number in range(10):
                post(client, f"dim {number}", encoded(painted(300) // 2))
                assert ("light" in client.get("/health").json()["drift"]) == (number >= 2)
            expect(at("#drift")).to_contain_text("light"), expect(at("#shift-boards")).to_have_text("14")
            expect(at("#boards button").first).to_have_text("dim 9")  # The list may be a poll behind the totals.
            page.get_by_text("Older").click()
            expect(at("#boards button")).to_have_text(["half", MARKUP])
            page.get_by_label("Name").fill("CHOSEN")
            expect(at("#boards button")).to_have_text(["chosen.png"])
            with page.expect_download() as download:
                page.get_by_text("Download CSV").click()
            rows = csv.DictReader(Path(download.value.path()).read_text().splitlines())
            assert [(row["file_name"], row["length_mm"]) for row in rows] == [
                ("chosen.png", n) for n in ("295.0", "275.0")
            ]
            at("#boards button").click()
            expect(at("#board-title")).to_contain_text("Earlier board: chosen.png")
            expect(at("#banner")).to_contain_text("dim 9")
            page.get_by_label("Until").fill("2001-01-01T00:00")
            expect(at("#search-note")).to_have_text("No board matches.")

            for width in (1366, 768, 390):
                page.set_viewport_size({"width": width, "height": 1024})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            Path("saw.csv").unlink(), Path("saw.csv").mkdir(), post(client, "last", scan())
            expect(at("#banner.error #verdict")).to_have_text("FAULT"), expect(at("#faults")).to_contain_text("saw.csv")
        expect(at("#banner.error #verdict")).to_have_text("NO CONNECTION")
        assert page.title() == "woodlight" and all(request.startswith(address) for request in requests)
