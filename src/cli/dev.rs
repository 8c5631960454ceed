//! `dev`: a cluster of real processes on this machine.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use http::Method;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{sleep, timeout};

use super::Failure;
use super::output::{emit_line, or_dash, say, table};
use super::remote::{PATIENCE, Remote};
use super::serve::Listening;
use super::signals::StopSignals;
use crate::node::{DEFAULT_ADDRESS, SECRET_FILE};

const MAX_NODES: u16 = 100;

/// Variables that speak of one particular node. The others, like `RINGKV_ENGINE`, reach every node.
const NOT_INHERITED: [&str; 8] = [
    "RINGKV_CONFIG",
    "RINGKV_ADVERTISE",
    "RINGKV_JOIN",
    "RINGKV_BOOTSTRAP_EXPECT",
    "RINGKV_REPLACE",
    "RINGKV_RESP",
    "RINGKV_TLS_CERT",
    "RINGKV_TLS_KEY",
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many nodes to run [default: as many as have data, or 3]
    #[arg(long, env = "RINGKV_NODES", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_NODES as i64))]
    nodes: Option<u16>,

    /// Where the nodes keep their data and logs
    #[arg(
        long,
        env = "RINGKV_DATA_DIR",
        value_name = "DIR",
        default_value = "ringkv-dev"
    )]
    data_dir: PathBuf,

    /// The first node's HTTP address. The others take the next ports, and QUIC the same ones on loopback
    #[arg(long, env = "RINGKV_HTTP", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    http: SocketAddr,

    /// The first node's address for the Redis protocol. The others take the next ports [default: off]
    #[arg(long, env = "RINGKV_RESP", value_name = "ADDR")]
    resp: Option<SocketAddr>,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let mut signals = StopSignals::new()?;
    let mut members = Vec::new();
    let result = tokio::select! {
        biased;
        () = signals.received() => Ok(()),
        result = supervise(&args, &mut members) => result,
    };
    join_all(members.into_iter().map(Member::stop)).await;
    result
}

async fn supervise(args: &Args, members: &mut Vec<Member>) -> Result<(), Failure> {
    let dir = &args.data_dir;
    let existing = (1..=MAX_NODES)
        .rev()
        .find(|number| dir.join(format!("n{number}")).is_dir());
    let addresses = free_addresses(args, args.nodes.or(existing).unwrap_or(3))?;
    fs::create_dir_all(dir)
        .map_err(|error| Failure::Other(format!("cannot create {}: {error}", dir.display())))?;
    for (number, address) in (1..).zip(addresses) {
        let member =
            Member::start(dir.join(format!("n{number}")), address, members.first()).await?;
        members.push(member);
    }
    if timeout(2 * PATIENCE, await_ready(members))
        .await
        .unwrap_or(Ok(false))?
    {
        emit_line(format_args!(
            "The cluster is ready. Its data and logs are in {}.",
            dir.display()
        ))?;
    } else {
        emit_line("The cluster has not settled yet: `ringkv status` says what it waits for.")?;
    }
    emit_line(welcome(members))?;

    while !members.is_empty() {
        let (status, index, _) = select_all(
            members
                .iter_mut()
                .map(|member| Box::pin(member.process.wait())),
        )
        .await;
        let member = members.remove(index);
        say(format_args!(
            "{} has stopped ({}). To start it again:\n  {}",
            member.name,
            status?,
            member.command_line()
        ));
    }
    Ok(())
}

/// Tries every port first, so that one in use is found before anything is created.
fn free_addresses(args: &Args, count: u16) -> Result<Vec<Listening>, Failure> {
    let free = |flag: &str, first: SocketAddr, offset| {
        let port = if first.port() == 0 {
            Some(0)
        } else {
            first.port().checked_add(offset)
        };
        let port = port.ok_or_else(|| {
            Failure::Usage(format!(
                "--{flag} {first} leaves no ports for {count} nodes"
            ))
        })?;
        let loopback = if first.ip().is_loopback() {
            first.ip()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        let (tcp, udp) = (
            SocketAddr::new(first.ip(), port),
            SocketAddr::new(loopback, port),
        );
        crate::api::tcp::bind(tcp)
            .and(UdpSocket::bind(udp))
            .map(|_| (tcp, udp))
            .map_err(|error| {
                Failure::Other(format!(
                    "cannot listen on {tcp}: {error}. Choose other ports with --{flag}"
                ))
            })
    };
    let address = |offset| {
        let ((http, quic), resp) = (
            free("http", args.http, offset)?,
            args.resp.map(|first| free("resp", first, offset)),
        );
        Ok(Listening {
            http,
            quic,
            resp: resp.transpose()?.map(|(resp, _)| resp),
        })
    };
    (0..count).map(address).collect()
}

/// Resolves when every node is ready and sees all the others. It fails if a node stops before that.
async fn await_ready(members: &mut [Member]) -> Result<bool, Failure> {
    let secret = fs::read_to_string(members[0].dir.join(SECRET_FILE))?;
    for index in 0..members.len() {
        let remote = Remote::new(&members[index].url(), Some(&secret), None)?;
        while !is_ready(&remote, members.len()).await {
            for member in members.iter_mut() {
                if member.process.try_wait()?.is_some() {
                    return Err(failure_of(&member.dir));
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(true)
}

async fn is_ready(remote: &Remote, count: usize) -> bool {
    let probe = remote
        .send(
            remote.request(Method::GET, "/readyz"),
            Default::default(),
            PATIENCE,
        )
        .await;
    probe.is_ok_and(|response| response.status().is_success())
        && remote.status().await.is_ok_and(|status| {
            status.settled && status.nodes.iter().filter(|node| node.alive).count() >= count
        })
}

fn welcome(members: &[Member]) -> String {
    let rows = members.iter().map(|node| {
        [
            node.name.clone(),
            node.url(),
            node.address.quic.to_string(),
            or_dash(node.address.resp),
            node.pid.to_string(),
        ]
    });
    let nodes = table(["NODE", "HTTP", "QUIC", "REDIS", "PID"], rows);
    let (first, last) = (&members[0], &members[members.len() - 1]);
    let curl = if first.address.http.ip().is_loopback() {
        "curl".into()
    } else {
        format!(
            "curl -H \"Authorization: Bearer $(cat {})\"",
            quote(first.dir.join(SECRET_FILE))
        )
    };
    format!(
        "\n{nodes}\n\n\
         Write through one node, and read through another:\n  \
         {curl} -X PUT -d 'two apples' {}/v1/kv/default/cart\n  \
         {curl} {}/v1/kv/default/cart\n\n\
         Stop one node with `kill {}`, and all of them with Ctrl-C.",
        first.url(),
        last.url(),
        first.pid,
    )
}

/// One child process.
struct Member {
    name: String,
    dir: PathBuf,
    address: Listening,
    arguments: Vec<OsString>,
    pid: u32,
    process: Child,
    /// The node stops when this is closed, which the kernel does even if `dev` is killed.
    lifeline: Option<ChildStdin>,
}

impl Member {
    async fn start(
        dir: PathBuf,
        address: Listening,
        founder: Option<&Self>,
    ) -> Result<Self, Failure> {
        let name = dir
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut arguments: Vec<OsString> = vec!["serve".into()];
        let mut set = |flag: &str, value: OsString| arguments.extend([flag.into(), value]);
        set("--name", name.clone().into());
        set("--data-dir", dir.clone().into());
        set("--http", address.http.to_string().into());
        set("--quic", address.quic.to_string().into());
        address
            .resp
            .iter()
            .for_each(|resp| set("--resp", resp.to_string().into()));
        if let Some(founder) = founder {
            set("--join", founder.address.quic.to_string().into());
            set("--secret-file", founder.dir.join(SECRET_FILE).into());
        }

        let log = File::options()
            .create(true)
            .append(true)
            .open(dir.with_extension("log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(&arguments)
            .arg("--stop-with-stdin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log);
        NOT_INHERITED
            .iter()
            .for_each(|variable| _ = command.env_remove(variable));
        let mut process = command.spawn()?;

        let (pid, lifeline) = (process.id().unwrap_or_default(), process.stdin.take());
        let mut line = String::new();
        BufReader::new(process.stdout.take().expect("it is piped"))
            .read_line(&mut line)
            .await?;
        let address = serde_json::from_str(&line).map_err(|_| failure_of(&dir))?;
        fs::write(dir.with_extension("pid"), format!("{pid}\n"))?;
        Ok(Self {
            name,
            dir,
            address,
            arguments,
            pid,
            process,
            lifeline,
        })
    }

    async fn stop(mut self) {
        self.lifeline = None;
        if timeout(PATIENCE, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }

    fn url(&self) -> String {
        let Listening { http, quic, .. } = self.address;
        format!(
            "http://{}",
            if http.ip().is_unspecified() {
                SocketAddr::new(quic.ip(), http.port())
            } else {
                http
            }
        )
    }

    fn command_line(&self) -> String {
        let words = std::env::args_os()
            .take(1)
            .chain(self.arguments.iter().cloned());
        words.map(quote).collect::<Vec<_>>().join(" ")
    }
}

/// The id may soon be another process's.
impl Drop for Member {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.dir.with_extension("pid"));
    }
}

/// A node's last words say why it stopped.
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
fn quote(word: impl Into<OsString>) -> String {
    let word = word.into().to_string_lossy().into_owned();
    if word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
    {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
