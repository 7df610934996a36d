"""Holds the manual against the public headers, and follows its links."""

import re
import unittest

from headers import HEADERS, fields_of, names_in
from pages import PAGES, ROOT, blocks_of

TABULATED = ["TrainerOptions", "RunOptions", "ModuleOptions", "DataLoaderOptions", "LogOptions"]


def prose_of(page):
    return re.sub(r"(?ms)^[ >]*```.*?^[ >]*```", "", page.read_text())


def words_in_code(page):
    fenced = [line for block in blocks_of(page) for line in block.lines]
    return re.findall(r"\w+", " ".join(fenced + re.findall(r"`([^`]+)`", prose_of(page))))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


class Pages(unittest.TestCase):
    maxDiff = None

    def test_the_options_page_has_every_field_with_its_default(self):
        sections = (ROOT / "docs/options.md").read_text().split("\n## ")
        for struct in TABULATED:
            with self.subTest(struct):
                (section,) = (text for text in sections if text.startswith(f"`{struct}`"))
                rows = re.findall(r"(?m)^\| `(\w+)` \| `?(.+?)`? \| \S", section)
                self.assertEqual(rows, fields_of(struct))

    def test_every_public_name_is_on_some_page(self):
        words = {word for page in PAGES for word in words_in_code(page)}
        # The hooks of test and predict are described as those of validation.
        for stage in ("test", "predict"):
            words |= {word.replace("on_validation_", f"on_{stage}_") for word in words}
        declared = {header.name: names_in(header) for header in HEADERS}
        self.assertLessEqual({"Tree", "opaque", "leaves", "nothing"}, declared["tree.h"])
        missing = [f"{path.name}: {name}" for path in HEADERS for name in names_in(path) - words]
        self.assertEqual(sorted(missing), [])

    def test_every_link_leads_somewhere(self):
        broken = []
        for page in PAGES:
            for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
                target = page.parent / file if file else page
                if not target.exists() or (anchor and anchor not in anchors_of(target)):
                    broken.append(f"{page.name}: {file}#{anchor}")
        self.assertEqual(broken, [])


if __name__ == "__main__":
    unittest.main()
