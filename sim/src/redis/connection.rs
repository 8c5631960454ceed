//! Sends a pipeline to a node, and reads the replies.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::{sleep, timeout};

use super::Reply;
use crate::world::{Cluster, MachineId, SECRET, Unanswered};

/// How long a client waits for its replies. A command may be many requests, each with a deadline.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// How often go-redis sends a pipeline again, by default.
const MAX_RESENDS: usize = 3;
const RESEND_PAUSE: Duration = Duration::from_millis(20);

/// A command's name and arguments.
pub type Command = Vec<String>;

/// For each command of a pipeline, its reply or why there was none.
pub type Exchange = Vec<Result<Reply, Unanswered>>;

/// Sends the commands at once, on a connection of their own.
pub async fn exchange(cluster: &Cluster, via: MachineId, commands: &[Command]) -> Exchange {
    exchange_in(cluster, via, None, commands).await
}

/// As [`exchange`]. If the namespace cannot be selected, that error is the reply to every command.
pub async fn exchange_in(
    cluster: &Cluster,
    via: MachineId,
    namespace: Option<&str>,
    commands: &[Command],
) -> Exchange {
    let connection = cluster
        .process(via)
        .and_then(|process| Some((process.connect_redis()?, process)));
    let Some((stream, process)) = connection else {
        return vec![Err(Unanswered::NotRunning); commands.len()];
    };

    let began = cluster.journal.now();
    let mut replies = Vec::new();
    let _ = timeout(
        REPLY_TIMEOUT,
        converse(stream, namespace, commands, &mut replies),
    )
    .await;
    let mut exchange = Vec::from_iter(replies.into_iter().map(Ok));
    exchange.resize(commands.len(), Err(process.why_silent_since(began)));
    let traced = format!("{exchange:?}");
    cluster.journal.trace(via, via, traced.as_bytes());
    exchange
}

/// As go-redis does, sends all commands again if the first reply is `TRYAGAIN`, and returns only the
/// last replies. Unlike it, this resends nothing after a lost connection, which no server can make
/// safe.
pub async fn exchange_with_resends(
    cluster: &Cluster,
    via: MachineId,
    commands: &[Command],
) -> Exchange {
    for _ in 0..MAX_RESENDS {
        let replies = exchange(cluster, via, commands).await;
        if !matches!(replies.first(), Some(Ok(first)) if first.error_kind() == Some("TRYAGAIN")) {
            return replies;
        }
        sleep(RESEND_PAUSE).await;
    }
    exchange(cluster, via, commands).await
}

/// Keeps the replies that came before a failure.
async fn converse(
    stream: DuplexStream,
    namespace: Option<&str>,
    commands: &[Command],
    replies: &mut Vec<Reply>,
) -> io::Result<()> {
    let mut connection = Connection::log_in(stream).await?;
    if let Some(namespace) = namespace
        && let refusal @ Reply::Error(_) = connection.call(&format!("SELECT {namespace}")).await?
    {
        replies.resize(commands.len(), refusal);
        return Ok(());
    }
    connection.0.write_all(encode(commands).as_bytes()).await?;
    for _ in commands {
        replies.push(connection.read().await?);
    }
    Ok(())
}

/// For a client that keeps its connection.
pub struct Connection(BufReader<DuplexStream>);

impl Connection {
    pub async fn open(cluster: &Cluster, via: MachineId) -> io::Result<Self> {
        let stream = cluster.process(via).and_then(|it| it.connect_redis());
        Self::log_in(stream.ok_or(io::ErrorKind::ConnectionRefused)?).await
    }

    async fn log_in(stream: DuplexStream) -> io::Result<Self> {
        let mut connection = Self(BufReader::new(stream));
        connection.call(&format!("AUTH {SECRET}")).await?;
        Ok(connection)
    }

    /// Sends a command, and returns whatever comes next.
    pub async fn call(&mut self, command: &str) -> io::Result<Reply> {
        self.0
            .write_all(encode(&[words_of(command)]).as_bytes())
            .await?;
        self.read().await
    }

    pub async fn read(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.0).await
    }
}

pub fn words_of(command: &str) -> Command {
    command.split(' ').map(String::from).collect()
}

fn encode(commands: &[Command]) -> String {
    let mut text = String::new();
    for command in commands {
        text += &format!("*{}\r\n", command.len());
        for word in command {
            text += &format!("${}\r\n{word}\r\n", word.len());
        }
    }
    text
}
