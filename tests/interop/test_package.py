"""What `make dist` packs, here of the build that the tests use."""

import tempfile
import unittest
from pathlib import Path

from nodes import TARGET
from test_c_library import ROOT, run


class Package(unittest.TestCase):
    def test_the_archive_and_the_deb_work_wherever_they_are_unpacked(self):
        out = Path(self.enterContext(tempfile.TemporaryDirectory()))
        # The static library of that build would take minutes to pack.
        (build := out / "build").mkdir()
        (build / "libringkv_c.a").touch()
        for name in "ringkv", "libringkv_c.so":
            run("strip", TARGET / "debug" / name, "-o", build / name)
        run("make", "-C", ROOT, "package", f"BUILD={build}", f"DIST={out}")
        (archive,), (deb,) = out.glob("*.tar.gz"), out.glob("*.deb")
        run("tar", "-xzf", archive, "-C", out)
        run("dpkg-deb", "--extract", deb, out / "root")
        unpacked = out / archive.name.removesuffix(".tar.gz")

        version = run("dpkg-deb", "--field", deb, "Version")
        for tree in unpacked, out / "root/usr":
            self.assertEqual(run(tree / "bin/ringkv", "--version"), f"ringkv {version}")
            completions = tree / "share/bash-completion/completions/ringkv"
            self.assertIn("--max-value", completions.read_text())
            search = str(tree / "lib/pkgconfig")
            flags = run(
                "pkg-config", "--cflags", "--libs", "ringkv", PKG_CONFIG_PATH=search
            )
            run("cc", ROOT / "tests/c/example.c", "-o", out / "example", *flags.split())
        self.assertTrue((unpacked / "config/node.toml").exists())
        unit = (out / "root/lib/systemd/system/ringkv.service").read_text()
        self.assertIn(
            "ExecStart=/usr/bin/ringkv serve --config /etc/ringkv/cluster.toml", unit
        )
        self.assertTrue((out / "root/etc/ringkv/cluster.toml").exists())
