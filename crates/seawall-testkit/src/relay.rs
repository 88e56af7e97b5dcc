//! A network between a client and a server on loopback, which can be slow or cut.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{Running, http::listen};

/// Closes its connections when it is dropped.
#[derive(Debug)]
pub struct Relay {
    pub port: u16,
    is_cut: watch::Sender<bool>,
    network: Arc<Mutex<Network>>,
    _task: Running,
}

#[derive(Debug)]
struct Network {
    round_trip: Duration,
    /// What clients have sent and when, while round trips are counted.
    sent: Option<Vec<(Instant, String)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToServer,
    ToClient,
}

impl Relay {
    pub async fn to(port: u16, round_trip: Duration) -> Self {
        let ((listener, address), (is_cut, cut)) = (listen().await, watch::channel(false));
        let network = Arc::new(Mutex::new(Network { round_trip, sent: None }));
        let shared = network.clone();
        let _task = Running::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
                let [client, server] = [client, server].map(TcpStream::into_split);
                let (mut cut, network) = (cut.clone(), shared.clone());
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = cut.wait_for(|is_cut| *is_cut) => {}
                        () = pass(client.0, server.1, &network, Direction::ToServer) => {}
                        () = pass(server.0, client.1, &network, Direction::ToClient) => {}
                    }
                });
            }
        });
        Self { port: address.port(), is_cut, network, _task }
    }

    /// Starts to count round trips afresh, and makes each take this long so that they stand apart.
    pub fn count_round_trips(&self, round_trip: Duration) {
        *self.network.lock() = Network { round_trip, sent: Some(Vec::new()) };
    }

    /// How many of them carried any of these texts. What is sent before a reply can have come back is part
    /// of the same round trip.
    pub fn round_trips_with(&self, texts: &[&str]) -> usize {
        let network = self.network.lock();
        let sent = network
            .sent
            .iter()
            .flatten()
            .filter(|(_, bytes)| texts.iter().any(|text| bytes.contains(text)));
        let mut starts: Vec<_> = sent.map(|(time, _)| *time).collect();
        starts.dedup_by(|later, start| *later < *start + network.round_trip);
        starts.len()
    }

    /// Closes every connection, and each new one, until it is mended.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    network: &Mutex<Network>,
    direction: Direction,
) {
    let (sender, mut in_transit) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let (mut network, now) = (network.lock(), Instant::now());
            if let Some(sent) = network.sent.as_mut().filter(|_| direction == Direction::ToServer) {
                sent.push((now, String::from_utf8_lossy(&buffer[..length]).into()));
            }
            _ = sender.send((now + network.round_trip / 2, buffer[..length].to_vec()));
        }
    };
    let write = async {
        _ = to.as_ref().set_nodelay(true);
        while let Some((arrival, bytes)) = in_transit.recv().await {
            sleep_until(arrival).await;
            _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}
