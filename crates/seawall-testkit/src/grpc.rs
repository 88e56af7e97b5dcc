//! A tonic server on loopback that does what each request tells it to.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use seawall::Deadline;
use tokio::time::sleep;
use tonic::{
    Code, Request, Response, Status, Streaming,
    body::Body,
    service::Routes,
    transport::{Channel, Endpoint, server::TcpIncoming},
};
use tower::{BoxError, Layer, Service, layer::util::Identity};

pub use self::generated::{Echo, Script, probe_client::ProbeClient, probe_server::ProbeServer};
use crate::{Calls, Running, http::listen, ms};

#[allow(unreachable_pub)]
mod generated {
    tonic::include_proto!("probe");
}

pub const UNARY: &str = "/probe.Probe/Unary";

impl Script {
    pub fn saying(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn ending(code: Code) -> Self {
        Self { code: code.into(), ..Self::default() }
    }

    pub fn after_ms(self, delay_ms: u64) -> Self {
        Self { delay_ms, ..self }
    }

    pub fn messages(self, messages: u32) -> Self {
        Self { messages, ..self }
    }

    fn end(&self) -> Result<(), Status> {
        match Code::from(self.code) {
            Code::Ok => Ok(()),
            code => Err(Status::new(code, "scripted")),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Probe(pub Calls);

#[tonic::async_trait]
impl generated::probe_server::Probe for Probe {
    type DownloadStream = BoxStream<'static, Result<Echo, Status>>;

    async fn unary(&self, request: Request<Script>) -> Result<Response<Echo>, Status> {
        let (call, script) = (self.0.enter(), request.into_inner());
        let remaining_ms =
            Deadline::current().map(|deadline| deadline.remaining().as_millis() as u64);
        sleep(ms(script.delay_ms)).await;
        script.end()?;
        Ok(Response::new(Echo { text: script.text, call: call.number as u64, remaining_ms }))
    }

    async fn download(
        &self,
        request: Request<Script>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        let (call, script) = (self.0.enter(), request.into_inner());
        let (end, delay) = (stream::iter(script.end().err().map(Err)), ms(script.delay_ms));
        let messages =
            stream::iter(0..script.messages).then(move |_| sleep(delay)).map(move |()| {
                let call = &call;
                Ok(Echo { call: call.number as u64, ..Echo::default() })
            });
        Ok(Response::new(messages.chain(end).boxed()))
    }

    async fn upload(&self, request: Request<Streaming<Script>>) -> Result<Response<Echo>, Status> {
        let (call, mut scripts) = (self.0.enter(), request.into_inner());
        let mut echo = Echo { call: call.number as u64, ..Echo::default() };
        while let Some(script) = scripts.message().await? {
            echo.text += &script.text;
        }
        Ok(Response::new(echo))
    }
}

/// Stops when dropped.
#[derive(Debug)]
pub struct GrpcServer {
    pub address: SocketAddr,
    pub calls: Calls,
    _task: Running,
}

impl GrpcServer {
    pub async fn bare() -> Self {
        Self::behind(Identity::new()).await
    }

    pub async fn behind<L, B>(layer: L) -> Self
    where
        L: Layer<Routes> + Clone + Send + 'static,
        L::Service: Service<http::Request<Body>, Response = http::Response<B>, Future: Send>,
        L::Service: Clone + Send + 'static,
        <L::Service as Service<http::Request<Body>>>::Error: Into<BoxError> + Send,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let ((listener, address), calls) = (listen().await, Calls::default());
        let serving = tonic::transport::Server::builder()
            .layer(layer)
            .add_service(ProbeServer::new(Probe(calls.clone())))
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        Self { address, calls, _task: Running::spawn(serving) }
    }

    /// A connection of its own.
    pub fn channel(&self) -> Channel {
        channel_to(self.address)
    }

    pub fn client(&self) -> ProbeClient<Channel> {
        ProbeClient::new(self.channel())
    }
}

pub fn channel_to(address: SocketAddr) -> Channel {
    Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

/// The status that a call ended with.
pub fn code<T>(result: &Result<T, Status>) -> Code {
    result.as_ref().err().map_or(Code::Ok, Status::code)
}

/// Reads a stream to its end, and gives the number of messages and the status.
pub async fn drain(response: Result<Response<Streaming<Echo>>, Status>) -> (usize, Code) {
    let mut stream = match response {
        Ok(response) => response.into_inner(),
        Err(status) => return (0, status.code()),
    };
    let mut count = 0;
    loop {
        match stream.message().await {
            Ok(Some(_)) => count += 1,
            end => return (count, code(&end)),
        }
    }
}
