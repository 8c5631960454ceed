//! An ext4 filesystem in a file. The file holds only what the kernel has sent to the "disk", so a copy
//! of it that is taken while it is mounted is what a power cut would have left.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// ext4 is to save nothing by itself: no timed commit, no flush on a rename.
const OPTIONS: &str = "loop,noatime,commit=3600,noauto_da_alloc";

pub struct Image(TempDir);

impl Image {
    pub fn new(mebibytes: u64) -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "mounting an image needs root"
        );
        let image = Self(TempDir::new().unwrap());
        File::create_new(image.file())
            .unwrap()
            .set_len(mebibytes << 20)
            .unwrap();
        let options = [
            "-q",
            "-b4096",
            "-m0",
            "-Elazy_itable_init=0,lazy_journal_init=0",
        ];
        run(Command::new("mkfs.ext4").args(options).arg(image.file()));
        fs::create_dir(image.root()).unwrap();
        image.mount();
        image
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("mounted")
    }

    /// Forgets whatever was not synced, and mounts the rest. No process may be using the filesystem.
    pub fn cut_power(&self) {
        let copy = self.0.path().join("copy");
        let modified = || self.file().metadata().unwrap().modified().unwrap();
        // If the kernel wrote to the image during the copy, the copy shows no single moment: try again.
        let copied_at_rest = (0..10).any(|_| {
            let before = modified();
            run(Command::new("cp").arg(self.file()).arg(&copy));
            modified() == before
        });
        assert!(copied_at_rest, "the image keeps changing");
        run(Command::new("umount").arg(self.root()));
        fs::remove_file(self.file()).unwrap();
        fs::rename(copy, self.file()).unwrap();
        self.mount();
    }

    /// Takes this much space, as another program would, or every byte that is left if that is less.
    pub fn occupy(&self, mebibytes: u64) {
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.root().join("other"))
            .unwrap();
        match (0..mebibytes << 8).try_for_each(|_| file.write_all(&[1; 4096])) {
            Err(error) if error.kind() == ErrorKind::StorageFull => {}
            written => written.unwrap(),
        }
        file.sync_all().unwrap();
    }

    /// Frees all that [`Self::occupy`] has taken.
    pub fn vacate(&self) {
        fs::remove_file(self.root().join("other")).unwrap();
        File::open(self.root()).unwrap().sync_all().unwrap();
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("image")
    }

    fn mount(&self) {
        run(Command::new("mount")
            .args(["-o", OPTIONS])
            .arg(self.file())
            .arg(self.root()));
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(self.root())
            .status();
    }
}

/// Runs a command, and panics unless it succeeds.
pub fn run(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}
