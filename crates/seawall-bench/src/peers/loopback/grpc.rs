//! A whole gRPC call to a tonic server, behind `Stack::server()` and bare.

use futures_util::stream;
use seawall::prelude::*;
use seawall_testkit::grpc::{GrpcServer, Script};
use tower::BoxError;

use super::{CLIENT_ROUNDS, Setup, ensure, runtime, time_calls};
use crate::peers::turns::{self, Figures};

const CALLS: u32 = 200;
const TEXT: &str = "hello";

pub(crate) fn measure(setup: &Setup) -> Result<Figures, BoxError> {
    let runtime = runtime()?;
    let _context = runtime.enter();
    let guarded = runtime.block_on(GrpcServer::behind(Stack::server().build()?.http()));
    let bare = runtime.block_on(GrpcServer::bare());
    let sides = [guarded.client(), bare.client()];
    turns::take(setup.rounds.unwrap_or(CLIENT_ROUNDS), sides, |client| {
        let mut client = client.clone();
        runtime.block_on(time_calls(CALLS, async |_| {
            // This has one message each way, like the unary method, which would wait for a timer.
            let echo = client.upload(stream::iter([Script::saying(TEXT)])).await?;
            ensure(echo.get_ref().text == TEXT, "the answer was wrong")
        }))
    })
}
