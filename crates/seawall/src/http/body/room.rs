use bytes::Bytes;
use http_body::Frame;

/// What is left of a buffer's allowance. Frames count too, for even an empty one takes memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    bytes: usize,
    frames: usize,
}

impl Room {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { bytes, frames: (bytes / size_of::<Frame<Bytes>>()).max(64) }
    }

    /// `None` if the frame does not fit.
    pub(crate) fn after(self, frame: &Frame<Bytes>) -> Option<Self> {
        let bytes = self.bytes.checked_sub(frame.data_ref().map_or(0, Bytes::len))?;
        Some(Self { bytes, frames: self.frames.checked_sub(1)? })
    }
}
