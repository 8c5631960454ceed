//! `dev`: a cluster of real processes on this machine.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use http::Method;
use tokio::time::{sleep, timeout};

use super::dev_node::{DevNode, shell_quote};
use super::failure::Failure;
use super::output::{emit_line, or_dash, say, table};
use super::remote::{RESPONSE_TIMEOUT, Remote};
use super::serve::Listening;
use super::signals::StopSignals;
use crate::api::http::wire::to_json;
use crate::node::DEFAULT_ADDRESS;
use crate::ring::MAX_REGIONS;
use crate::{NamespaceSettings, RegionalQuorum};

const MAX_NODES: u16 = 100;
const READY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many nodes to run [default: as many as have data, or 3 for each region]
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

    /// The first node's HTTP address. The others take the next ports, and QUIC the same ones on
    /// loopback
    #[arg(long, env = "RINGKV_HTTP", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    http: SocketAddr,

    /// The first node's address for the Redis protocol. The others take the next ports [default:
    /// off]
    #[arg(long, env = "RINGKV_RESP", value_name = "ADDR")]
    resp: Option<SocketAddr>,

    /// The same for Memcached's protocols [default: off]
    #[arg(long, env = "RINGKV_MEMCACHED", value_name = "ADDR")]
    memcached: Option<SocketAddr>,

    /// Make the namespace `default` of a new cluster transactional
    #[arg(long)]
    transactions: bool,

    /// Deal the nodes into regions r1, r2 and so on, with the namespace `default` in all of them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=MAX_REGIONS as i64))]
    regions: Option<u16>,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let mut signals = StopSignals::new()?;
    let mut nodes = Vec::new();
    let result = tokio::select! {
        biased;
        () = signals.received() => Ok(()),
        result = supervise(&args, &mut nodes) => result,
    };
    join_all(nodes.into_iter().map(DevNode::stop)).await;
    result
}

/// Starts the cluster, and reports each node that stops until none is left. `run` owns `nodes`,
/// so that it can stop them when this future is dropped.
async fn supervise(args: &Args, nodes: &mut Vec<DevNode>) -> Result<(), Failure> {
    start_nodes(args, nodes).await?;
    match timeout(READY_TIMEOUT, wait_until_ready(nodes)).await {
        Ok(ready) => {
            ready?;
            if let Some(regions) = args.regions {
                spread_default(nodes, regions).await?;
            }
            let dir = args.data_dir.display();
            emit_line(format_args!(
                "The cluster is ready. Its data and logs are in {dir}."
            ))?;
        }
        Err(_) => {
            emit_line("The cluster has not settled yet: `ringkv status` says what it waits for.")?
        }
    }
    emit_line(welcome(nodes))?;

    while !nodes.is_empty() {
        let exits = nodes.iter_mut().map(|node| Box::pin(node.wait_for_exit()));
        let (status, index, _) = select_all(exits).await;
        let node = nodes.remove(index);
        say(format_args!(
            "{} has stopped ({}). To start it again:\n  {}",
            node.name,
            status?,
            node.command_line()
        ));
    }
    Ok(())
}

async fn start_nodes(args: &Args, nodes: &mut Vec<DevNode>) -> Result<(), Failure> {
    let dir = &args.data_dir;
    let node_dir = |number: u16| dir.join(format!("n{number}"));
    let existing = (1..=MAX_NODES)
        .rev()
        .find(|&number| node_dir(number).is_dir());
    let regions = args.regions.unwrap_or(1);
    let count = args.nodes.or(existing).unwrap_or(3 * regions);
    if count < regions {
        return Err(Failure::Usage(format!(
            "{count} nodes are too few for {regions} regions"
        )));
    }
    let addresses = free_addresses(args, count)?;

    fs::create_dir_all(dir)
        .map_err(|error| Failure::Other(format!("cannot create {}: {error}", dir.display())))?;
    for (number, address) in (1..).zip(addresses) {
        let mut flags = Vec::from_iter(args.transactions.then(|| "--transactions".to_owned()));
        flags.extend(
            args.regions
                .map(|all| format!("--region=r{}", (number - 1) % all + 1)),
        );
        nodes.push(DevNode::start(node_dir(number), address, nodes.first(), flags).await?);
    }
    Ok(())
}

/// Gives `default` three replicas in each region, and local quorums, unless it has regions already.
async fn spread_default(nodes: &mut [DevNode], regions: u16) -> Result<(), Failure> {
    const PATH: &str = "/v1/namespaces/default";
    let secret = fs::read_to_string(nodes[0].secret_file())?;
    let remote = Remote::new(&nodes[0].url(), Some(&secret), None)?;
    let present: NamespaceSettings = remote
        .fetch_json(Method::GET, PATH, RESPONSE_TIMEOUT)
        .await?;
    if present.regions.is_some() {
        return Ok(());
    }
    let settings = NamespaceSettings {
        regions: Some(
            (1..=regions)
                .map(|number| (format!("r{number}"), 3))
                .collect(),
        ),
        regional_r: Some(RegionalQuorum::Local),
        regional_w: Some(RegionalQuorum::Local),
        ..NamespaceSettings::default()
    };
    let body = to_json(&settings).into();
    let _: NamespaceSettings = remote
        .send_json(Method::PUT, PATH, body, RESPONSE_TIMEOUT)
        .await?;
    timeout(READY_TIMEOUT, wait_until_ready(nodes))
        .await
        .unwrap_or(Ok(()))
}

/// Each node's addresses. It tries every port, so that one in use is found before anything is
/// created.
fn free_addresses(args: &Args, count: u16) -> Result<Vec<Listening>, Failure> {
    let mut addresses = Vec::new();
    for offset in 0..count {
        let http = free_address("http", args.http, offset, count)?;
        let if_given = |flag, first: Option<SocketAddr>| {
            first
                .map(|it| free_address(flag, it, offset, count))
                .transpose()
        };
        addresses.push(Listening {
            http,
            quic: on_loopback(http),
            resp: if_given("resp", args.resp)?,
            memcached: if_given("memcached", args.memcached)?,
        });
    }
    Ok(addresses)
}

/// The address `offset` ports after `first`, if that port is free for both TCP and UDP.
fn free_address(
    flag: &str,
    first: SocketAddr,
    offset: u16,
    count: u16,
) -> Result<SocketAddr, Failure> {
    let port = match first.port() {
        0 => 0,
        port => port.checked_add(offset).ok_or_else(|| {
            Failure::Usage(format!(
                "--{flag} {first} leaves no ports for {count} nodes"
            ))
        })?,
    };
    let address = SocketAddr::new(first.ip(), port);
    let bound = crate::api::tcp::bind(address).and(UdpSocket::bind(on_loopback(address)));
    match bound {
        Ok(_) => Ok(address),
        Err(error) => Err(Failure::Other(format!(
            "cannot listen on {address}: {error}. Choose other ports with --{flag}"
        ))),
    }
}

/// The same port on a loopback address.
fn on_loopback(address: SocketAddr) -> SocketAddr {
    if address.ip().is_loopback() {
        address
    } else {
        SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port())
    }
}

/// Resolves when every node is ready and sees all the others. It fails if a node stops before that.
async fn wait_until_ready(nodes: &mut [DevNode]) -> Result<(), Failure> {
    let secret = fs::read_to_string(nodes[0].secret_file())?;
    for index in 0..nodes.len() {
        let remote = Remote::new(&nodes[index].url(), Some(&secret), None)?;
        while !is_ready(&remote, nodes.len()).await {
            nodes.iter_mut().try_for_each(DevNode::check_running)?;
            sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}

async fn is_ready(remote: &Remote, node_count: usize) -> bool {
    let probe = remote.request(Method::GET, "/readyz");
    let response = remote.send(probe, Bytes::new(), RESPONSE_TIMEOUT).await;
    if !response.is_ok_and(|response| response.status().is_success()) {
        return false;
    }
    let Ok(status) = remote.status().await else {
        return false;
    };
    let alive = status.nodes.iter().filter(|node| node.alive).count();
    status.settled && alive >= node_count
}

/// The table of nodes, and some commands to try.
fn welcome(nodes: &[DevNode]) -> String {
    let rows = nodes.iter().map(|node| {
        [
            node.name.clone(),
            node.url(),
            node.address.quic.to_string(),
            or_dash(node.address.resp),
            node.pid.to_string(),
            or_dash(node.address.memcached),
        ]
    });
    let node_table = table(["NODE", "HTTP", "QUIC", "REDIS", "PID", "MEMCACHED"], rows);
    let first = &nodes[0];
    let last = &nodes[nodes.len() - 1];
    let curl = if first.address.http.ip().is_loopback() {
        "curl".into()
    } else {
        format!(
            "curl -H \"Authorization: Bearer $(cat {})\"",
            shell_quote(first.secret_file())
        )
    };
    format!(
        "\n{node_table}\n\n\
         Write through one node, and read through another:\n  \
         {curl} -X PUT -d 'two apples' {}/v1/kv/default/cart\n  \
         {curl} {}/v1/kv/default/cart\n\n\
         Stop one node with `kill {}`, and all of them with Ctrl-C.",
        first.url(),
        last.url(),
        first.pid,
    )
}
