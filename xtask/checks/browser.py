"""Drives the ChatKit example's page in headless Chromium.

python browser.py CHROMIUM SCREENSHOT_FOLDER {chat|refunds} URL
"""

import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def say(page: Page, message: str) -> None:
    page.get_by_label("Message").fill(message)
    page.get_by_role("button", name="Send").click()


def settle(page: Page) -> None:
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def chat(page: Page, shots: Path) -> None:
    answers = page.locator(".assistant_message")
    say(page, "What is the weather in Paris?")
    expect(answers).to_have_text("It is sunny and 24 degrees Celsius in Paris.")
    settle(page)
    expect(page.locator("summary")).to_have_text(["Classification", "Research", "Review", "Response"])
    page.get_by_text("Research", exact=True).click()
    expect(page.get_by_text("get_weather")).to_be_visible()
    page.screenshot(path=shots / "chat.png")

    streamed = page.locator("#items").text_content() or ""
    page.reload()
    expect(page.locator("#items")).to_have_text(streamed)
    expect(page.locator("#threads a")).to_have_text("What is the weather in Paris?")

    page.get_by_role("button", name="New thread").click()
    say(page, f"The weather in {MARKUP}")
    expect(answers).to_contain_text(MARKUP)
    settle(page)
    expect(page.locator("body img, body b")).to_have_count(0)

    say(page, "The weather in " + "a very " * 40 + "long name")
    expect(answers.nth(1)).to_contain_text("a very")
    page.get_by_role("button", name="Stop").click()
    page.wait_for_timeout(500)
    page.reload()
    expect(answers.nth(1)).to_contain_text("a very")
    expect(answers.nth(1)).not_to_contain_text("long name")

    page.get_by_role("button", name="Retry").first.click()
    expect(page.locator(".user_message")).to_have_count(1)
    expect(answers).to_contain_text([MARKUP])


def refunds(page: Page, shots: Path) -> None:
    answers = page.locator(".assistant_message")
    say(page, "Refund 80 euros for order 7")
    page.get_by_label("Approve").wait_for()
    page.reload()
    page.get_by_label("Approve").check()
    page.screenshot(path=shots / "approval.png")
    page.get_by_role("button", name="Submit").click()
    expect(answers).to_contain_text("Refunded 80 euros")
    settle(page)
    say(page, "What is my time zone?")
    expect(answers.nth(1)).to_have_text("Asia/Tokyo")


def main() -> None:
    chromium, shots, scenario, url = sys.argv[1:]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1100, "height": 620}, timezone_id="Asia/Tokyo")
        problems: list[object] = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: None if request.url.startswith(url) else problems.append(request.url))
        expect.set_options(timeout=30_000)
        page.goto(url)
        {"chat": chat, "refunds": refunds}[scenario](page, Path(shots))
        if problems or page.title() == "run":
            sys.exit(f"FAIL {scenario}: {problems}, title {page.title()!r}")
    print(f"PASS {scenario} in Chromium")


if __name__ == "__main__":
    main()
