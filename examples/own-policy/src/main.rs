//! An app with a policy of its own, which its config makes and its admin service controls.

mod maintenance;
#[cfg(test)]
mod tests;

use std::error::Error;

use axum::{Router, routing::get};
use seawall::{
    admin::Admin,
    config::{LiveStack, StackConfig},
    stack::Stage,
};
use tokio::net::TcpListener;

use self::maintenance::Maintenance;

const CONFIG: &str = r#"
custom.maintenance = { on = true, retry_after = "5m" }
routes = [{ match = "/status", custom.maintenance = false }]
"#;
const TOKEN: &str = "only-for-this-example";

async fn stack() -> Result<LiveStack, Box<dyn Error>> {
    let config = toml::from_str::<StackConfig>(CONFIG)?;
    Ok(config.with_policy("maintenance", Stage::Call, Maintenance::new).build("shop").await?)
}

fn app(stack: &LiveStack) -> Result<Router, Box<dyn Error>> {
    let admin = Admin::builder().watch("shop", stack).token(TOKEN).build()?;
    let pages =
        Router::new().route("/", get(async || "open\n")).route("/status", get(async || "ok\n"));
    Ok(pages.layer(stack.http()).route_service("/admin", admin))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    let url = format!("http://{}", listener.local_addr()?);
    println!("`curl -i {url}` is turned away, until:");
    println!(
        r#"curl {url}/admin -H 'authorization: Bearer {TOKEN}' -d '{{"layer": "shop.custom.maintenance", "force": "closed"}}'"#
    );
    Ok(axum::serve(listener, app(&stack().await?)?).await?)
}
