//! An HTTP/1 connection that looks for its server's close before it sends a write.
//!
//! The runtime may not have noticed that close yet. Once the request is sent, it could not be told
//! from a server that ran the request and died.

use std::{
    io::{self, ErrorKind, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
};

use hyper_util::client::legacy::connect::{Connected, Connection};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// Any other request can be sent again anyway, and is spared the system call.
const WRITES: [&[u8]; 4] = [b"POST /", b"PUT /", b"PATCH /", b"DELETE /"];

#[derive(Debug, thiserror::Error)]
#[error("the server closed the connection before the request was sent")]
pub(super) struct ClosedWhileIdle;

/// A connection, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// Asks the system, and not the runtime, whether the server has closed it.
    fn is_closed(&mut self, cx: &mut Context<'_>) -> bool;
}

impl Stream for TcpStream {
    fn is_closed(&mut self, _: &mut Context<'_>) -> bool {
        let peeked = SockRef::from(&*self).peek(&mut [MaybeUninit::uninit()]);
        matches!(peeked.map_err(|error| error.kind()), Ok(0) | Err(ErrorKind::ConnectionReset))
    }
}

pub(super) struct Socket {
    stream: Box<dyn Stream>,
    /// Whether the last thing to pass was a final response.
    is_between_calls: bool,
}

impl Socket {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, is_between_calls: false }
    }

    fn check_before(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> io::Result<()> {
        if std::mem::take(&mut self.is_between_calls)
            && WRITES.iter().any(|start| bytes.starts_with(start))
            && self.stream.is_closed(cx)
        {
            return Err(io::Error::other(ClosedWhileIdle));
        }
        Ok(())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        // After 100 Continue, what is written next is the rest of a request that the server has.
        self.is_between_calls = !buffer.filled()[before..].starts_with(b"HTTP/1.1 1");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_before(bytes, cx)?;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A head alone is the usual case, and the kernel's plain write costs less.
        if let [only] = slices {
            return self.poll_write(cx, only);
        }
        self.check_before(slices.first().map_or(&[], |first| first), cx)?;
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
