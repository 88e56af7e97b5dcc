use metrics_exporter_prometheus::PrometheusBuilder;
use seawall_testkit::{
    grpc::{GrpcServer, Script},
    http::Server,
};
use serde_json::{Value, json};
use tonic::Code;

use super::*;

#[tokio::test]
async fn the_policy_has_http_grpc_config_metrics_and_admin() {
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let stack = stack().await.unwrap();
    let (server, grpc) =
        (Server::start(app(&stack).unwrap()).await, GrpcServer::behind(stack.http()).await);

    let page = server.get("/").await;
    assert_eq!((page.status.as_u16(), page.header("retry-after")), (503, "300"));
    assert_eq!(grpc.client().unary(Script::default()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(server.get("/status").await.status, 200);
    let series =
        r#"seawall_rejected_total{layer="shop.custom.maintenance",cause="circuit_open"} 2"#;
    assert!(metrics.render().contains(series), "{}", metrics.render());

    let command = json!({ "layer": "shop.custom.maintenance", "force": "closed" }).to_string();
    server.post("/admin").header("authorization", format!("Bearer {TOKEN}")).body(command).await;
    assert_eq!(server.get("/").await.status, 200);

    let reload =
        |keys| stack.apply(&toml::from_str(&format!("custom.maintenance = {{ {keys} }}")).unwrap());
    assert_eq!(reload("retry_after = '0s'").unwrap_err().setting(), "retry_after");
    assert!(reload("of = true").unwrap_err().to_string().contains("`shop.custom.maintenance.of`"));
    reload("on = true, retry_after = '1h'").unwrap();
    assert_eq!(server.get("/status").await.header("retry-after"), "3600");
    let snapshot: Value = serde_json::from_str(&server.get("/admin").await.text).unwrap();
    assert_eq!(
        snapshot["shop.custom.maintenance"]["settings"],
        json!({ "on": true, "retry_after": "1h" })
    );
}
