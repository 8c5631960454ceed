//! Machines in network namespaces, joined by a bridge, each with a disk image and a `ringkv serve`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};

use ringkv::Client;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Handle;

use crate::common::{SECRET, ensure, eventually};
use crate::image::{Image, run};
use crate::protocols::http;

/// Five are members at any time, and the sixth is there to join.
pub const MACHINES: usize = 6;
pub const PORT: u16 = 7400;
pub const RESP_PORT: u16 = 6379;

/// With [`Layout::TwoRegions`], the machines are dealt into these.
pub const REGIONS: [&str; 2] = ["eu", "us"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OneRegion,
    /// Each has three replicas, or two while the spare is its third machine.
    TwoRegions,
}

pub struct Cluster {
    pub layout: Layout,
    engine: &'static str,
    machines: Vec<Machine>,
    logs: TempDir,
    /// The binary of release 1, as long as nodes are to start with that.
    release_1: Option<String>,
    /// The machine that is not in the ring.
    pub spare: usize,
}

/// The resources of one node.
#[derive(Debug)]
pub struct Usage {
    pub resident_mib: u64,
    pub open_files: u64,
    pub disk_mib: u64,
}

struct Machine {
    process: Option<Child>,
    image: Image,
    /// A name is never used again.
    name: String,
    runs_release_1: bool,
}

pub fn ip(id: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, id as u8 + 1)
}

pub fn region(id: usize) -> &'static str {
    REGIONS[id % REGIONS.len()]
}

fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script]));
}

impl Cluster {
    /// Builds the network, and starts five nodes. The caller must be alone in its namespaces. With
    /// `release_1`, each runs that binary until its first restart.
    pub fn new(engine: &'static str, layout: Layout, release_1: Option<String>) -> Self {
        shell("mount -t tmpfs none /run; ip link set lo up; ip link add name hub up type bridge");
        shell("ip address add 10.77.0.254/24 dev hub");
        let machines = (0..MACHINES).map(|id| {
            shell(&format!(
                "ip netns add m{id}
                 ip link add name wire{id} up master hub type veth peer name eth0 netns m{id}
                 ip -n m{id} address add {}/24 dev eth0
                 ip -n m{id} link set eth0 up",
                ip(id)
            ));
            Machine {
                process: None,
                image: Image::new(1024),
                name: format!("n{id}"),
                runs_release_1: false,
            }
        });
        let mut cluster = Self {
            layout,
            engine,
            machines: machines.collect(),
            logs: TempDir::new().unwrap(),
            release_1,
            spare: 5,
        };
        cluster.end_faults();
        cluster.await_ring(&cluster.members());
        cluster.release_1 = None;
        if layout == Layout::TwoRegions {
            let spread = "/v1/cluster/replicas?namespace=default&regions=eu=3,us=3";
            eventually("the change is taken", || http::fetch(0, "POST", spread));
            cluster.await_ring(&cluster.members());
        }
        cluster
    }

    pub fn members(&self) -> Vec<usize> {
        (0..MACHINES).filter(|&id| id != self.spare).collect()
    }

    pub fn name(&self, id: usize) -> &str {
        &self.machines[id].name
    }

    pub fn connect(&self, token: &str, runtime: &Handle) -> Client {
        let ca_pem = fs::read(self.machines[0].image.root().join("data/ca.pem")).unwrap();
        let seeds = (0..MACHINES).map(|id| format!("{}:{PORT}", ip(id)));
        eventually("a client connects", || {
            let builder = Client::builder(seeds.clone(), ca_pem.clone());
            runtime.block_on(builder.token(token).connect())
        })
    }

    /// Restarts, one by one, the members that faults have left on release 1, and waits for level 2.
    pub fn finish_upgrade(&mut self) {
        for id in self.members() {
            if self.machines[id].runs_release_1 {
                self.signal(id, Signal::TERM);
                self.machines[id].process.take().unwrap().wait().unwrap();
                self.start(id);
                self.await_ring(&self.members());
            }
        }
        for id in self.members() {
            eventually("the level rises", || {
                let status = http::fetch(id, "GET", "/v1/cluster")?;
                ensure(status["level"] == 2, status.to_string())
            });
        }
    }

    /// Starts the machine's node, unless it is running. Every node has the same arguments, as in a
    /// deployment.
    pub fn start(&mut self, id: usize) {
        let current = std::env::var("RINGKV_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ringkv").into());
        let binary = self.release_1.clone().unwrap_or(current);
        let seeds =
            Vec::from_iter((0..MACHINES).map(|seed| format!("{}:{PORT}", ip(seed)))).join(",");
        let ip = ip(id);
        let Machine {
            process,
            image,
            name,
            runs_release_1,
        } = &mut self.machines[id];
        if process.is_some() {
            return;
        }
        *runs_release_1 = self.release_1.is_some();
        let flags = format!(
            "--name {name} --http {ip}:{PORT} --quic {ip}:{PORT} --resp {ip}:{RESP_PORT} --join {seeds} --engine {} \
             --bootstrap-expect 5 --partitions 64 --cache-size 16MiB --data-dir",
            self.engine
        );
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.logs.path().join(&name))
            .unwrap();
        let mut command = Command::new("ip");
        command
            .args(["netns", "exec", &format!("m{id}"), &binary, "serve"])
            .args(flags.split_whitespace());
        command
            .arg(image.root().join("data"))
            .env("RINGKV_SECRET", SECRET)
            .env("RINGKV_THREADS", ["1", "4"][id % 2])
            .stdout(Stdio::null())
            .stderr(log);
        if self.layout == Layout::TwoRegions {
            command.args(["--region", region(id)]);
        }
        *process = Some(command.spawn().unwrap());
    }

    /// Signals the machine's node, if it has one. A node that has exited by itself fails the test.
    pub fn signal(&mut self, id: usize, signal: Signal) {
        let Machine {
            process: Some(process),
            name,
            ..
        } = &mut self.machines[id]
        else {
            return;
        };
        assert_eq!(
            process.try_wait().unwrap(),
            None,
            "{name} has ended by itself"
        );
        kill_process(Pid::from_child(process), signal).unwrap();
    }

    pub fn kill(&mut self, id: usize) {
        self.signal(id, Signal::KILL);
        if let Some(mut process) = self.machines[id].process.take() {
            let _ = process.wait();
        }
    }

    /// Cuts the power of these machines at one moment, which loses what they have not synced.
    pub fn cut_power(&mut self, ids: &[usize]) {
        // Freeze them all first, so that none outlives the others.
        for &id in ids {
            self.signal(id, Signal::STOP);
        }
        for &id in ids {
            self.kill(id);
        }
        for &id in ids {
            self.machines[id].image.cut_power();
        }
    }

    /// Drops this share of the packets that reach `to` from these machines. Clients are not affected.
    pub fn drop_packets(&self, from: &[usize], to: usize, percent: u32) {
        let from = Vec::from_iter(from.iter().map(|&id| ip(id).to_string())).join(",");
        let some = if percent < 100 {
            format!("numgen random mod 100 < {percent}")
        } else {
            String::new()
        };
        shell(&format!(
            "ip netns exec m{to} nft 'add table ip faults
                add chain ip faults arriving {{ type filter hook input priority 0; }}
                add rule ip faults arriving ip saddr {{ {from} }} {some} drop'"
        ));
    }

    /// Mends the network, and resumes or starts every member.
    pub fn end_faults(&mut self) {
        for id in 0..MACHINES {
            shell(&format!("ip netns exec m{id} nft flush ruleset"));
        }
        // Not through `signal`: unlike a member, the leaver may rightly have exited.
        if let Some(leaver) = &self.machines[self.spare].process {
            kill_process(Pid::from_child(leaver), Signal::CONT).unwrap();
        }
        for id in self.members() {
            self.signal(id, Signal::CONT);
            self.start(id);
        }
    }

    /// Waits until each of these nodes sees a settled ring in which all of them are alive.
    pub fn await_ring(&self, members: &[usize]) {
        for &id in members {
            eventually(&format!("{} sees a settled ring", self.name(id)), || {
                http::fetch(id, "GET", "/readyz")?;
                let status = http::fetch(id, "GET", "/v1/cluster")?;
                let alive = status["nodes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|node| &node["alive"]);
                let all_alive = alive.eq(members.iter().map(|_| &Value::Bool(true)));
                ensure(status["settled"] == true && all_alive, status.to_string())
            });
        }
    }

    /// Takes the machine out of the cluster, with an empty disk and a new name.
    pub fn retire(&mut self, id: usize) {
        let machine = &mut self.machines[id];
        if let Some(mut process) = machine.process.take() {
            let status = eventually("the leaver exits", || {
                process.try_wait().unwrap().ok_or("it runs")
            });
            assert!(status.success(), "{} has left with {status}", machine.name);
        }
        fs::remove_dir_all(machine.image.root().join("data")).unwrap();
        machine.name = format!(
            "n{}",
            machine.name[1..].parse::<usize>().unwrap() + MACHINES
        );
        self.spare = id;
    }

    /// What the machine's node uses at present.
    pub fn usage(&self, id: usize) -> Usage {
        let Machine { process, image, .. } = &self.machines[id];
        let process = format!("/proc/{}", process.as_ref().unwrap().id());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let resident = status
            .split_once("VmRSS:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap();
        let disk = rustix::fs::statvfs(image.root()).unwrap();
        Usage {
            resident_mib: resident.parse::<u64>().unwrap() >> 10,
            open_files: fs::read_dir(format!("{process}/fd")).unwrap().count() as u64,
            disk_mib: ((disk.f_blocks - disk.f_bfree) * disk.f_frsize) >> 20,
        }
    }

    pub fn assert_no_panic(&self) {
        for log in fs::read_dir(self.logs.path()).unwrap() {
            let text = fs::read_to_string(log.unwrap().path()).unwrap();
            assert_eq!(
                text.lines()
                    .find(|line| line.contains("panicked") || line.contains("is damaged")),
                None
            );
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for Machine { process, name, .. } in &mut self.machines {
            let _ = process
                .as_mut()
                .map(|process| process.kill().and_then(|()| process.wait()));
            let log = fs::read_to_string(self.logs.path().join(&name)).unwrap_or_default();
            if std::thread::panicking() {
                let lines = Vec::from_iter(log.lines());
                eprintln!(
                    "--- {name} ---\n{}",
                    lines[lines.len().saturating_sub(25)..].join("\n")
                );
            }
        }
    }
}
