"""libringkv, as a C program finds it once it is installed."""

import os
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from nodes import TARGET

ROOT = Path(__file__).parents[2]


def run(*command, **variables):
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        check=False,
        text=True,
        timeout=600,
        env={**os.environ, **variables},
    )
    assert done.returncode == 0, done
    return done.stdout


class Library(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.prefix = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        settings = f"PREFIX={cls.prefix}", f"BUILD={TARGET / 'debug'}"
        run("make", "-C", ROOT, "install-c", *settings)

    def flags(self, *options):
        path = str(self.prefix / "lib/pkgconfig")
        return run("pkg-config", *options, "ringkv", PKG_CONFIG_PATH=path).split()

    def run_example(self, link_flags, *runner):
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        program = directory / "example"
        strict = "-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"
        source = ROOT / "tests/c/example.c"
        run("cc", *strict, *self.flags("--cflags"), source, "-o", program, *link_flags)
        with socket.socket(type=socket.SOCK_DGRAM) as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        libraries = str(self.prefix / "lib")
        command = *runner, program, directory / "data", address
        self.assertEqual(run(*command, LD_LIBRARY_PATH=libraries), "cart\nlock\n")

    def test_the_example_leaks_nothing_with_the_shared_library(self):
        self.run_example([*self.flags("--libs"), "-fsanitize=leak"])

    def test_the_example_runs_with_the_static_library(self):
        flags = self.flags("--libs", "--static")
        self.run_example([it.replace("-lringkv", "-l:libringkv.a") for it in flags])

    def test_the_shared_library_exports_only_what_the_header_declares(self):
        header = (self.prefix / "include/ringkv.h").read_text()
        library = self.prefix / "lib/libringkv.so"
        names = run("nm", "-D", "--defined-only", "--just-symbols", library).split()
        self.assertIn("ringkv_get", names)
        self.assertEqual([name for name in names if f"{name}(" not in header], [])
