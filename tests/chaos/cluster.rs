//! Machines in network namespaces, joined by a bridge, each with a disk image and a `ringkv serve`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{SECRET, ensure, eventually};
use crate::doors::http;
use crate::image::{Image, run};

/// Five are members at any time, and the sixth is there to join.
pub const MACHINES: usize = 6;
pub const PORT: u16 = 7400;
pub const RESP_PORT: u16 = 6379;

pub struct Lab {
    engine: &'static str,
    machines: Vec<Machine>,
    logs: TempDir,
    /// The machine that is not in the ring.
    pub spare: usize,
}

struct Machine {
    process: Option<Child>,
    image: Image,
    /// A name is never used again.
    name: String,
}

pub fn ip(place: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, place as u8 + 1)
}

fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script]));
}

impl Lab {
    /// The caller must be alone in its namespaces.
    pub fn new(engine: &'static str) -> Self {
        shell("mount -t tmpfs none /run; ip link set lo up; ip link add name hub up type bridge");
        shell("ip address add 10.77.0.254/24 dev hub");
        let machines = (0..MACHINES).map(|place| {
            shell(&format!(
                "ip netns add m{place}
                 ip link add name wire{place} up master hub type veth peer name eth0 netns m{place}
                 ip -n m{place} address add {}/24 dev eth0
                 ip -n m{place} link set eth0 up",
                ip(place)
            ));
            Machine {
                process: None,
                image: Image::new(512),
                name: format!("n{place}"),
            }
        });
        let mut lab = Self {
            engine,
            machines: machines.collect(),
            logs: TempDir::new().unwrap(),
            spare: 5,
        };
        lab.end_faults();
        lab.await_ring(&lab.members());
        lab
    }

    pub fn members(&self) -> Vec<usize> {
        (0..MACHINES).filter(|&place| place != self.spare).collect()
    }

    pub fn name(&self, place: usize) -> &str {
        &self.machines[place].name
    }

    pub fn ca_pem(&self) -> Vec<u8> {
        fs::read(self.machines[0].image.root().join("data/ca.pem")).unwrap()
    }

    /// Every node has the same arguments, as in a deployment.
    pub fn start(&mut self, place: usize) {
        let binary = std::env::var("RINGKV_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ringkv").into());
        let seeds =
            Vec::from_iter((0..MACHINES).map(|seed| format!("{}:{PORT}", ip(seed)))).join(",");
        let (
            Machine {
                process,
                image,
                name,
            },
            ip,
        ) = (&mut self.machines[place], ip(place));
        let flags = format!(
            "--name {name} --http {ip}:{PORT} --quic {ip}:{PORT} --resp {ip}:{RESP_PORT} --join {seeds} --engine {} \
             --bootstrap-expect 5 --partitions 64 --cache-size 16MiB --allow-anonymous --data-dir",
            self.engine
        );
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.logs.path().join(&name))
            .unwrap();
        let mut command = Command::new("ip");
        command
            .args(["netns", "exec", &format!("m{place}"), &binary, "serve"])
            .args(flags.split_whitespace());
        command
            .arg(image.root().join("data"))
            .env("RINGKV_SECRET", SECRET)
            .stdout(Stdio::null())
            .stderr(log);
        process.get_or_insert_with(|| command.spawn().unwrap());
    }

    pub fn signal(&mut self, place: usize, signal: Signal) {
        let Machine {
            process: Some(process),
            name,
            ..
        } = &mut self.machines[place]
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

    pub fn kill(&mut self, place: usize) {
        self.signal(place, Signal::KILL);
        self.machines[place]
            .process
            .take()
            .map(|mut process| process.wait());
    }

    pub fn cut_power(&mut self, places: &[usize]) {
        places
            .iter()
            .for_each(|&place| self.signal(place, Signal::STOP));
        places.iter().for_each(|&place| self.kill(place));
        places
            .iter()
            .for_each(|&place| self.machines[place].image.cut_power());
    }

    /// Drops this share of the packets that reach `to` from these machines. Clients are not affected.
    pub fn drop_packets(&self, from: &[usize], to: usize, percent: u32) {
        let from = Vec::from_iter(from.iter().map(|&place| ip(place).to_string())).join(",");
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

    pub fn end_faults(&mut self) {
        for place in 0..MACHINES {
            shell(&format!("ip netns exec m{place} nft flush ruleset"));
        }
        // A leaver may have exited, and no member may have.
        if let Some(leaver) = &self.machines[self.spare].process {
            kill_process(Pid::from_child(leaver), Signal::CONT).unwrap();
        }
        for place in self.members() {
            self.signal(place, Signal::CONT);
            self.start(place);
        }
    }

    pub fn await_ring(&self, members: &[usize]) {
        for &place in members {
            eventually(&format!("{} sees a settled ring", self.name(place)), || {
                http::fetch(place, "GET", "/readyz")?;
                let status = http::fetch(place, "GET", "/v1/cluster")?;
                let alive = status["nodes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|node| &node["alive"]);
                let is_whole = alive.eq(members.iter().map(|_| &Value::Bool(true)));
                ensure(status["settled"] == true && is_whole, status.to_string())
            });
        }
    }

    /// Takes the machine out of the cluster, with an empty disk and a new name.
    pub fn retire(&mut self, place: usize) {
        let machine = &mut self.machines[place];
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
        self.spare = place;
    }

    /// Resident MiB, open files, and MiB on disk.
    pub fn usage(&self, place: usize) -> [u64; 3] {
        let Machine { process, image, .. } = &self.machines[place];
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
        let files = fs::read_dir(format!("{process}/fd")).unwrap().count() as u64;
        [
            resident.parse::<u64>().unwrap() >> 10,
            files,
            ((disk.f_blocks - disk.f_bfree) * disk.f_frsize) >> 20,
        ]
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

impl Drop for Lab {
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
