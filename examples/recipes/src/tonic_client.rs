use std::time::Duration;

use seawall::{http::GuardedChannel, prelude::*};
use tonic::transport::Endpoint;

use crate::proto::items_client::ItemsClient;

pub fn connect(url: String) -> anyhow::Result<ItemsClient<GuardedChannel>> {
    let timeout = Timeout::after(Duration::from_secs(2)).overall(Duration::from_secs(5));
    let stack = Stack::client().timeout(timeout).build()?;
    // Only the methods that you list are retried after the server has seen them.
    let layer = stack.http().read_only_methods(["/items.Items/Get"]);

    Ok(ItemsClient::new(layer.channel(Endpoint::from_shared(url)?.connect_lazy())))
}
