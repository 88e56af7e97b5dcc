//! The upstream client and tonic channels, against nginx, grpcio and servers that misbehave.

mod grpcio;
mod nginx;
mod program;
mod sockets;
mod tls;
mod websockets;
