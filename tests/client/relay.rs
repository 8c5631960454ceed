//! A relay of UDP packets, which shows where a client sends its requests, and can lose them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::net::UdpSocket;

/// No packet of a client but one that carries this value is between 700 and 1,000 bytes long.
pub const MARKED: &[u8] = &[b'm'; 700];

/// Stands between a node and everyone who dials it. It tampers only with the packets of clients.
#[derive(Default)]
pub struct Relay {
    /// The addresses of the nodes, whose packets always pass.
    pub peers: Arc<parking_lot::Mutex<BTreeSet<SocketAddr>>>,
    /// How many packets with [`MARKED`] have passed.
    pub marked: AtomicUsize,
    /// Nothing passes, as if the node were frozen.
    pub frozen: AtomicBool,
    /// A marked request passes, and then nothing does.
    pub freeze_after_mark: AtomicBool,
}

impl Relay {
    pub async fn run(self: Arc<Self>, front: Arc<UdpSocket>, node: SocketAddr) {
        // One socket toward the node for each dialer, so that the replies can be told apart.
        let mut backs = BTreeMap::new();
        let mut packet = vec![0; 1 << 16];
        while let Ok((length, from)) = front.recv_from(&mut packet).await {
            if self.drops(from) {
                continue;
            }
            if (700..1000).contains(&length) && !self.peers.lock().contains(&from) {
                self.marked.fetch_add(1, SeqCst);
                self.frozen
                    .fetch_or(self.freeze_after_mark.load(SeqCst), SeqCst);
            }
            let back = backs.entry(from).or_insert_with(|| {
                let back = socket();
                tokio::spawn(self.clone().run_back(back.clone(), front.clone(), from));
                back
            });
            back.send_to(&packet[..length], node).await.unwrap();
        }
    }

    async fn run_back(
        self: Arc<Self>,
        back: Arc<UdpSocket>,
        front: Arc<UdpSocket>,
        to: SocketAddr,
    ) {
        let mut packet = vec![0; 1 << 16];
        while let Ok(length) = back.recv(&mut packet).await {
            if !self.drops(to) {
                front.send_to(&packet[..length], to).await.unwrap();
            }
        }
    }

    fn drops(&self, dialer: SocketAddr) -> bool {
        self.frozen.load(SeqCst) && !self.peers.lock().contains(&dialer)
    }
}

pub fn socket() -> Arc<UdpSocket> {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    Arc::new(UdpSocket::from_std(socket).unwrap())
}
