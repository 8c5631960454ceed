//! A `ringkv serve` process that is a cluster of one, so no other copy can hide a loss.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use tempfile::TempDir;
use ureq::Agent;

use crate::image::{Image, run};

pub struct Node {
    process: Mutex<Child>,
    url: String,
    agent: Agent,
    scratch: TempDir,
}

impl Node {
    /// The error is the log of a node that did not come to serve.
    pub fn start(image: &Image, engine: &str) -> Result<Self, String> {
        Self::start_with(image, engine, |_, _| {})
    }

    /// Starts a node that does not sync the files whose path contains `part`.
    pub fn start_without_sync(image: &Image, engine: &str, part: &str) -> Result<Self, String> {
        Self::start_with(image, engine, |command, scratch| {
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/power_cut/no_sync.c");
            let library = scratch.join("no_sync.so");
            run(Command::new("cc")
                .args(["-shared", "-fPIC", source, "-o"])
                .arg(&library));
            command.env("LD_PRELOAD", library).env("NO_SYNC", part);
        })
    }

    fn start_with(
        image: &Image,
        engine: &str,
        adjust: impl Fn(&mut Command, &Path),
    ) -> Result<Self, String> {
        let scratch = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringkv"));
        command.args([
            "serve",
            "--stop-with-stdin",
            "--http=127.0.0.1:0",
            "--quic=127.0.0.1:0",
        ]);
        command
            .args(["--cache-size=16MiB", "--engine", engine, "--data-dir"])
            .arg(image.root().join("data"));
        command
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command.stderr(File::create(scratch.path().join("log")).unwrap());
        adjust(&mut command, scratch.path());
        let mut process = command.spawn().unwrap();

        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let listening: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0);
        let agent = config
            .timeout_global(Some(Duration::from_secs(60)))
            .build()
            .into();
        let mut node = Self {
            process: process.into(),
            url: String::new(),
            agent,
            scratch,
        };
        node.url = format!(
            "http://{}",
            listening["http"].as_str().ok_or_else(|| node.log())?
        );
        let is_ready = || {
            node.agent
                .get(format!("{}/readyz", node.url))
                .call()
                .is_ok_and(|r| r.status() == 200)
        };
        if soon(is_ready) {
            Ok(node)
        } else {
            Err(node.log())
        }
    }

    /// Puts the value, or deletes the key. Returns the status, unless no answer came.
    pub fn write(&self, key: &str, value: Option<&[u8]>) -> Option<u16> {
        let response = match value {
            Some(value) => self.agent.put(self.key_url(key)).send(value),
            None => self.agent.delete(self.key_url(key)).call(),
        };
        Some(response.ok()?.status().as_u16())
    }

    pub fn read(&self, key: &str) -> Result<Option<Vec<u8>>, String> {
        let mut response = self.agent.get(self.key_url(key)).call().unwrap();
        let body = response.body_mut().with_config().read_to_vec().unwrap();
        match response.status().as_u16() {
            200 => Ok(Some(body)),
            404 => Ok(None),
            status => Err(format!(
                "{key} gets {status}: {:.300}",
                String::from_utf8_lossy(&body)
            )),
        }
    }

    pub fn kill(&self) {
        let mut process = self.process.lock().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    fn key_url(&self, key: &str) -> String {
        format!("{}/v1/kv/default/{key}?timeout=30s", self.url)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the node's log:\n{}", self.log());
        }
    }
}

/// Whether the condition comes to hold within a minute.
pub fn soon(mut condition: impl FnMut() -> bool) -> bool {
    (0..3000).any(|_| {
        let holds = condition();
        if !holds {
            sleep(Duration::from_millis(20));
        }
        holds
    })
}
