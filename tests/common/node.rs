//! One `ringkv serve`, across its restarts.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::{
    Http, Outcome, PATIENCE, Redis, Running, THIS_RELEASE, ensure, eventually, free_address,
    ringkv, ringkv_at, run,
};

/// It derefs to a client of the node.
pub struct Node {
    pub name: String,
    pub dir: PathBuf,
    /// For HTTP over TCP and for QUIC over UDP. The next start uses whatever is here.
    pub address: SocketAddr,
    /// The binary that the next start runs.
    pub binary: PathBuf,
    /// The token that its HTTP client sends from the next start on.
    pub token: Option<&'static str>,
    http: Http,
    process: Option<Running>,
}

impl Node {
    /// `RINGKV_BINARY` names another build to put to the tests.
    pub fn default_binary() -> PathBuf {
        std::env::var_os("RINGKV_BINARY").map_or(THIS_RELEASE.into(), PathBuf::from)
    }

    /// A node that has not been started.
    pub fn new(name: &str, dir: PathBuf) -> Self {
        let address = free_address();
        Self {
            name: name.into(),
            dir,
            address,
            binary: Self::default_binary(),
            token: None,
            http: Http::new(address),
            process: None,
        }
    }

    /// `ringkv serve` with this node's directory, address and threads, and nothing else.
    pub fn command(&self) -> Command {
        let address = self.address.to_string();
        let mut command = ringkv_at(&self.binary);
        command
            .args([
                "serve",
                "--http",
                &address,
                "--quic",
                &address,
                "--data-dir",
            ])
            .arg(&self.dir);
        command.env("RINGKV_RESP", self.resp_address().to_string());
        command.env("RINGKV_MEMCACHED", self.memcached_address().to_string());
        command.env("RINGKV_THREADS", self.threads());
        command
    }

    /// Nodes whose directories end in an odd digit have four, so that every test runs both ways. `TEST_THREADS`
    /// gives all the same number.
    fn threads(&self) -> String {
        let is_odd = self
            .dir
            .to_string_lossy()
            .ends_with(['1', '3', '5', '7', '9']);
        std::env::var("TEST_THREADS").unwrap_or(if is_odd { "4" } else { "1" }.into())
    }

    pub fn resp_address(&self) -> SocketAddr {
        (self.address.ip(), self.address.port() + 9).into()
    }

    pub fn memcached_address(&self) -> SocketAddr {
        (self.address.ip(), self.address.port() + 8).into()
    }

    pub fn redis(&self) -> Redis {
        Redis::connect(self.resp_address(), PATIENCE).unwrap()
    }

    /// Starts the process, and waits only until it listens.
    #[track_caller]
    pub fn launch(&mut self, command: &mut Command) {
        // The pipe stops the node even if the tests are killed.
        let process = Running::start(command.arg("--stop-with-stdin").stdin(Stdio::piped()));
        self.http = Http::new(self.address);
        if let Some(token) = self.token {
            self.http = self.http.with_token(token);
        }
        self.process.insert(process).await_stdout("\n");
    }

    /// Starts it from its data directory alone.
    #[track_caller]
    pub fn restart(&mut self) {
        self.launch(&mut self.command());
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Stops it as a service manager would.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.wait().exits(0);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.as_mut().expect("it is running").signal(signal);
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        self.process.take().expect("it is running").wait()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    #[track_caller]
    pub fn process(&self) -> &Running {
        self.process.as_ref().expect("it is running")
    }

    #[track_caller]
    pub fn await_ready(&self) {
        eventually(&format!("{} is ready", self.name), || {
            let answer = self.fetch("/readyz");
            ensure(answer.status == 200, answer)
        });
    }

    /// Waits until this node takes another for dead.
    #[track_caller]
    pub fn await_death_of(&self, name: &str) {
        eventually(&format!("{} takes {name} for dead", self.name), || {
            let status = self.status();
            let nodes = status["nodes"].as_array().unwrap();
            ensure(
                nodes
                    .iter()
                    .any(|node| node["name"] == name && node["alive"] == false),
                status,
            )
        });
    }

    /// Runs a client command against this node.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Outcome {
        run(ringkv().env("RINGKV_URL", &self.url).args(arguments))
    }

    pub fn client(&self) -> Http {
        self.http.clone()
    }
}

impl Deref for Node {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(process) = self.process.as_ref().filter(|_| std::thread::panicking()) {
            let log = process.stderr();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {} ---\n{}",
                self.name,
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
