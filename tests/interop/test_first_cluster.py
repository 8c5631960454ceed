"""The commands of docs/first-cluster.md, as they are written."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path

from nodes import BINARY

PAGE = Path(__file__).parents[2] / "docs/first-cluster.md"


class FirstCluster(unittest.TestCase):
    def test_the_application_outlives_its_node(self):
        script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
        programs = [Path(BINARY).parent, Path(sys.executable).parent, os.defpath]
        with subprocess.Popen(
            ["sh", "-ec", script + "wait"],
            cwd=self.enterContext(tempfile.TemporaryDirectory()),
            env={"PATH": ":".join(map(str, programs))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        ) as shell:
            try:
                output, _ = shell.communicate(timeout=120)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        self.assertEqual(shell.returncode, 0, output)
        self.assertEqual(re.findall(r"visit \d", output), ["visit 1", "visit 2"])
