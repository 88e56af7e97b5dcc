//! What is served on the admin address.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body_util::Full;
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use seawall::admin::Admin;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::server::RequestBody;

const BUCKETS: &[f64] = &[0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
/// The recorder keeps every sample until it is told to sum them up.
const UPKEEP: Duration = Duration::from_secs(5);

/// Layers that are built after this report to it.
pub(crate) fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let recorder = PrometheusBuilder::new().set_buckets(BUCKETS)?.install_recorder()?;
    let kept = recorder.clone();
    tokio::spawn(async move {
        loop {
            sleep(UPKEEP).await;
            kept.run_upkeep();
        }
    });
    Ok(recorder)
}

/// `/metrics` is for Prometheus, and every other path is the admin service.
pub(crate) async fn answer(
    recorder: PrometheusHandle,
    admin: Admin,
    request: Request<RequestBody>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    if request.uri().path() != "/metrics" {
        return admin.oneshot(request).await;
    }
    let mut response = Response::new(recorder.render().into());
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, text);
    Ok(response)
}
