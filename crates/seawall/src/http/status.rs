//! Reading a rejection out of a tonic `Status`.

use std::time::Duration;

use seawall_core::Rejection;
use tonic::Status;

use super::{
    grpc::PUSHBACK,
    render::{CAUSE, LOCAL, PROCESS},
};

/// Tells a tonic client why seawall refused its call, and on which side.
pub trait StatusExt {
    /// The rejection, whether it was the client's own stack that made it or a server's.
    fn rejection(&self) -> Option<Rejection>;

    /// Whether a layer on a client in this process made it. It goes by a mark that is random
    /// for each process, and that [`channel`](super::HttpLayer::channel) takes off a server's headers.
    fn is_rejected_locally(&self) -> bool;
}

impl StatusExt for Status {
    fn rejection(&self) -> Option<Rejection> {
        let millis = field(self, PUSHBACK.as_str()).and_then(|millis| millis.parse().ok());
        let retry_after = Duration::from_millis(millis.unwrap_or_default());
        Rejection::from_word(field(self, CAUSE.as_str())?, retry_after, self.message())
    }

    fn is_rejected_locally(&self) -> bool {
        field(self, LOCAL.as_str()).is_some_and(|process| *PROCESS == process)
    }
}

fn field<'a>(status: &'a Status, name: &str) -> Option<&'a str> {
    status.metadata().get(name)?.to_str().ok()
}
