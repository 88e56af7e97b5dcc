use std::{pin::Pin, task::Context};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use http_body_util::combinators::BoxBody;
use parking_lot::Mutex;

use super::Polled;

/// Makes any body `Sync`, as some boxes demand. Polling takes no lock.
pub(crate) struct Synced<B>(Mutex<Pin<Box<B>>>);

impl<B: Body<Data = Bytes> + Send + 'static> Synced<B> {
    pub(crate) fn boxed(body: B) -> BoxBody<Bytes, B::Error> {
        BoxBody::new(Self(Mutex::new(Box::pin(body))))
    }
}

impl<B: Body<Data = Bytes>> Body for Synced<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        self.get_mut().0.get_mut().as_mut().poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}
