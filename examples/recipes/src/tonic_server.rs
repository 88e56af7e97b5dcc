use seawall::prelude::*;
use tonic::transport::{Server, server::TcpIncoming};

use crate::proto::items_server::{Items, ItemsServer};

pub async fn serve(incoming: TcpIncoming, items: impl Items) -> anyhow::Result<()> {
    let limit = RateLimit::per_minute(600).burst(20).by_client_ip();
    let stack = Stack::server().client_limit(limit).build()?;

    let mut server = Server::builder().layer(stack.http());
    server.add_service(ItemsServer::new(items)).serve_with_incoming(incoming).await?;
    Ok(())
}
