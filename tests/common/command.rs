//! The `ringkv` command, as a shell would run it.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{ensure, eventually};

/// The path of the binary under test.
pub const THIS_RELEASE: &str = env!("CARGO_BIN_EXE_ringkv");

/// The binary under test.
pub fn ringkv() -> Command {
    ringkv_at(Path::new(THIS_RELEASE))
}

/// A ringkv binary, which inherits no `RINGKV_` variable from whoever runs the tests.
pub fn ringkv_at(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("RINGKV_"))
    {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Running::start(command).wait()
}

/// A process that is killed when this is dropped.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Waits for some text on stdout, and gives all that is there.
    #[track_caller]
    pub fn await_stdout(&mut self, text: &str) -> String {
        eventually(&format!("it prints {text:?}"), || {
            let (ended, printed) = (self.has_ended(), self.stdout());
            assert!(
                !ended || printed.contains(text),
                "it ended early: {}",
                self.stderr()
            );
            ensure(printed.contains(text), self.stderr()).map(|()| printed)
        })
    }

    #[track_caller]
    pub fn await_stderr(&self, text: &str) -> String {
        eventually(&format!("it says {text:?}"), || {
            let said = self.stderr();
            if said.contains(text) {
                Ok(said)
            } else {
                Err(said)
            }
        })
    }

    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let status = eventually("it exits", || {
            self.child.try_wait().unwrap().ok_or_else(|| self.stderr())
        });
        Outcome {
            code: status.code(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout: {}\nstderr: {}",
            self.text(),
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "{text:?} is not in: {}",
            self.stderr
        );
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }
}
