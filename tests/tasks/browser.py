"""Opens a page of `fulgur report` in Chromium, and uses it. Usage: browser.py [SCREENSHOT]"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

TOOL = Path(__file__).resolve().parents[2] / "build/dev/fulgur"
MARKUP = "</title></td><script>document.title='run'</script><img src=x> &amp; 'ü\""
# In the order of the runs: their learning rates, notes and last losses.
RUNS = [(0.1, MARKUP, "nan"), (0.002, "layer10", "0.5"), (1e-05, "layer9", "10"), (3, None, "9")]


def write_runs(folder):
    for number, (rate, note, last) in enumerate(RUNS):
        run = folder / f"fulgur_logs/version_{number}"
        run.mkdir(parents=True)
        notes = f"{json.dumps(MARKUP)}: {json.dumps(note)}\n" if note else ""
        (run / "hparams.yaml").write_text(f"lr: {rate}\nseed: 1\n{notes}")
        rows = "".join(f"{step},{12 / (1 + step * (number + 1) / 20)},1\n" for step in range(50))
        name = MARKUP.replace('"', '""')
        (run / "metrics.csv").write_text(f'step,val_loss,"{name}"\n{rows}50,{last},1\n')


def start_browser():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser or not driver:
        sys.exit("This needs Chromium: apt-get install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Root cannot have the sandbox. No name resolves, so the page can load nothing.
    for flag in (
        "headless",
        "no-sandbox",
        "window-size=1300,900",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def use(page):
    def sort_by(heading):
        buttons = page.find_elements(By.CSS_SELECTOR, "th button")
        next(one for one in buttons if one.get_property("textContent") == heading).click()
        return [
            int(row.text.split()[0][-1]) for row in page.find_elements(By.CSS_SELECTOR, "tbody tr")
        ]

    assert page.title == "Fulgur report"
    assert not page.find_elements(By.TAG_NAME, "img")
    cells = [cell.get_property("textContent") for cell in page.find_elements(By.TAG_NAME, "td")]
    assert MARKUP in cells
    assert page.find_element(By.TAG_NAME, "dl").text.split() == ["seed", "1"]

    assert sort_by("lr") == [2, 1, 0, 3]
    assert sort_by("lr") == [3, 0, 1, 2]
    assert sort_by("last val_loss") == [1, 3, 2, 0]
    assert sort_by("last val_loss") == [2, 3, 1, 0]
    assert sort_by(MARKUP) == [0, 2, 1, 3]

    curves = page.find_elements(By.CSS_SELECTOR, "#curves svg:last-child [data-curve]")
    assert [curve.is_displayed() for curve in curves] == [True] * 4
    row = page.find_element(By.CSS_SELECTOR, "tr[data-run='2']")
    webdriver.ActionChains(page).move_to_element(row).perform()
    faded = [curve.value_of_css_property("opacity") != "1" for curve in curves]
    assert faded == [True, True, False, True]
    row.find_element(By.TAG_NAME, "input").click()
    assert [curve.is_displayed() for curve in curves] == [True, True, False, True]
    assert page.get_log("browser") == []


def main():
    with tempfile.TemporaryDirectory() as name, start_browser() as page:
        folder = Path(name)
        write_runs(folder)
        subprocess.run([TOOL, "report"], cwd=folder, check=True)
        page.get((folder / "report.html").as_uri())
        if len(sys.argv) > 1:
            page.save_screenshot(sys.argv[1])
        use(page)
    print("The report sorts, hides and picks out curves, and keeps names as text.")


if __name__ == "__main__":
    main()
