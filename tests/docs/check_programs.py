"""Usage: check_programs.py MANUAL. Runs the tutorials, and holds them to what their pages say."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from pages import ROOT, blocks_of

MANUAL = Path(sys.argv.pop(1)).resolve()
LAST = "fulgur_logs/version_0/checkpoints/last.ckpt"


def run(folder, *arguments):
    """What a program of the manual prints, on both streams."""
    folder.mkdir(exist_ok=True)
    result = subprocess.run(
        [MANUAL, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout.replace(str(folder), "...").splitlines()


def without_measures(lines):
    """Leaves counts, and takes out what differs between machines."""
    measure = r"[\d.]+[kM]? (it/s|samples/s)|(?<= in ).*(?= \()|\d+%|\d+\.\d+(e-\d+)?"
    return [re.sub(measure, "#", line) for line in lines]


def weights_in(checkpoint):
    content = checkpoint.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    places = {
        name: entry["data_offsets"]
        for name, entry in json.loads(content[8:start]).items()
        if name.startswith(("hidden.", "head."))
    }
    return {name: content[start + begin : start + end] for name, (begin, end) in places.items()}


class Tutorials(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def test_the_first_model_prints_what_its_page_shows(self):
        blocks = blocks_of(ROOT / "docs/first-model.md")
        first, files, second = (block.lines for block in blocks if block.language == "console")
        parts, whole = self.root / "parts", self.root / "whole"

        printed = run(parts, "first-model.md", "0", first[0].split()[-1])
        self.assertEqual(without_measures(printed), without_measures(first[1:]))
        left = [str(file.relative_to(parts)) for file in parts.rglob("*") if file.is_file()]
        self.assertEqual(sorted(left), files[1:])

        epochs = second[0].split()[-1]
        printed = run(parts, "first-model.md", "0", epochs)
        self.assertEqual(without_measures(printed), without_measures(second[1:]))
        self.assertGreater(float(re.findall(r"val_accuracy (\S+)", "\n".join(printed))[-1]), 0.95)

        run(whole, "first-model.md", "0", epochs)
        self.assertEqual(len(weights_in(parts / LAST)), 4)
        self.assertEqual(weights_in(parts / LAST), weights_in(whole / LAST))

    def test_the_ported_loop_gives_the_same_numbers(self):
        before = run(self.root, "porting.md", "0")
        after = run(self.root, "porting.md", "1")
        self.assertEqual([line for line in after if line.startswith("val_loss")], before)
        self.assertNotIn("Warning", "\n".join(after))
        losses = [float(line.split()[1]) for line in before]
        self.assertEqual(len(losses), 6)
        self.assertLess(losses[-1], losses[0] / 4)


if __name__ == "__main__":
    unittest.main()
