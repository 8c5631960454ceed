//! One node of `ringkv dev`: a child process that runs `ringkv serve`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;

use super::failure::Failure;
use super::remote::RESPONSE_TIMEOUT;
use super::serve::Listening;
use crate::node::SECRET_FILE;

/// Variables that apply to one particular node. The others, like `RINGKV_ENGINE`, reach every node.
const NOT_INHERITED: [&str; 9] = [
    "RINGKV_CONFIG",
    "RINGKV_ADVERTISE",
    "RINGKV_JOIN",
    "RINGKV_BOOTSTRAP_EXPECT",
    "RINGKV_REPLACE",
    "RINGKV_RESP",
    "RINGKV_MEMCACHED",
    "RINGKV_TLS_CERT",
    "RINGKV_TLS_KEY",
];

pub(super) struct DevNode {
    pub name: String,
    pub address: Listening,
    pub pid: u32,
    dir: PathBuf,
    arguments: Vec<OsString>,
    process: Child,
    /// The node stops when this pipe is closed, which the kernel does even if `dev` is killed.
    stdin: Option<ChildStdin>,
}

impl DevNode {
    /// Starts a node, and waits until it listens. It joins `founder`, or founds the cluster.
    pub async fn start(
        dir: PathBuf,
        address: Listening,
        founder: Option<&Self>,
        flags: Vec<String>,
    ) -> Result<Self, Failure> {
        let name = dir
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut arguments = serve_arguments(&name, &dir, address, founder);
        arguments.extend(flags.into_iter().map(Into::into));
        let mut process = spawn(&arguments, &dir.with_extension("log"))?;
        let pid = process.id().unwrap_or_default();
        let stdin = process.stdin.take();

        // The node prints its real addresses, which differ from those given if a port was 0.
        let stdout = process.stdout.take().expect("it is piped");
        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line).await?;
        let address = serde_json::from_str(&line).map_err(|_| failure_of(&dir))?;

        fs::write(dir.with_extension("pid"), format!("{pid}\n"))?;
        Ok(Self {
            name,
            address,
            pid,
            dir,
            arguments,
            process,
            stdin,
        })
    }

    pub async fn stop(mut self) {
        self.stdin = None;
        if timeout(RESPONSE_TIMEOUT, self.process.wait())
            .await
            .is_err()
        {
            let _ = self.process.kill().await;
        }
    }

    pub async fn wait_for_exit(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    /// Fails, with the node's own reason, if it has exited.
    pub fn check_running(&mut self) -> Result<(), Failure> {
        match self.process.try_wait()? {
            Some(_) => Err(failure_of(&self.dir)),
            None => Ok(()),
        }
    }

    pub fn secret_file(&self) -> PathBuf {
        self.dir.join(SECRET_FILE)
    }

    pub fn url(&self) -> String {
        let Listening { mut http, quic, .. } = self.address;
        // A client cannot connect to 0.0.0.0, and QUIC is always on loopback.
        if http.ip().is_unspecified() {
            http = SocketAddr::new(quic.ip(), http.port());
        }
        format!("http://{http}")
    }

    /// The shell command that starts this node again.
    pub fn command_line(&self) -> String {
        let program = std::env::args_os().take(1);
        let words = program.chain(self.arguments.iter().cloned());
        words.map(shell_quote).collect::<Vec<_>>().join(" ")
    }
}

/// Removes the pid file, since the id may soon belong to another process.
impl Drop for DevNode {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.dir.with_extension("pid"));
    }
}

fn serve_arguments(
    name: &str,
    dir: &Path,
    address: Listening,
    founder: Option<&DevNode>,
) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = vec!["serve".into()];
    let mut set = |flag: &str, value: OsString| arguments.extend([flag.into(), value]);
    set("--name", name.into());
    set("--data-dir", dir.into());
    set("--http", address.http.to_string().into());
    set("--quic", address.quic.to_string().into());
    if let Some(memcached) = address.memcached {
        set("--memcached", memcached.to_string().into());
    }
    if let Some(resp) = address.resp {
        set("--resp", resp.to_string().into());
    }
    if let Some(founder) = founder {
        set("--join", founder.address.quic.to_string().into());
        set("--secret-file", founder.secret_file().into());
    }
    arguments
}

fn spawn(arguments: &[OsString], log: &Path) -> io::Result<Child> {
    let log = File::options().create(true).append(true).open(log)?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(arguments)
        .arg("--stop-with-stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(log);
    for variable in NOT_INHERITED {
        command.env_remove(variable);
    }
    command.spawn()
}

/// Why the node in `dir` stopped: the last error in its log.
fn failure_of(dir: &Path) -> Failure {
    let log = dir.with_extension("log");
    let text = fs::read_to_string(&log).unwrap_or_default();
    let reason = text
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("error: "))
        .unwrap_or("a node stopped");
    Failure::Other(format!("{reason} (see {})", log.display()))
}

/// Makes one word for a shell.
pub(super) fn shell_quote(word: impl Into<OsString>) -> String {
    let word = word.into().to_string_lossy().into_owned();
    if word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
    {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
