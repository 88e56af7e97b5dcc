//! A network between a client and a server on loopback, which can be slow or cut.

use std::time::Duration;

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
    _task: Running,
}

impl Relay {
    pub async fn to(port: u16, round_trip: Duration) -> Self {
        let ((listener, address), (is_cut, cut)) = (listen().await, watch::channel(false));
        let _task = Running::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
                let [client, server] = [client, server].map(TcpStream::into_split);
                let mut cut = cut.clone();
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = cut.wait_for(|is_cut| *is_cut) => {}
                        () = pass(client.0, server.1, round_trip / 2) => {}
                        () = pass(server.0, client.1, round_trip / 2) => {}
                    }
                });
            }
        });
        Self { port: address.port(), is_cut, _task }
    }

    /// Closes every connection, and each new one, until it is mended.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}

async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut in_transit) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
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
