//! Learning from their responses which gRPC methods stream.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::quality::FixedState;
use seawall_core::protocol::Cardinality;

const SLOTS: usize = 4096;
const STREAMS: u64 = 1;
/// A flag and a length come before each message.
const PREFIX: u8 = 5;

/// Each has a method's hash, whose lowest bit says that it streams. A method's name is the same
/// everywhere, so all layers share them. One that loses its slot is learnt again.
static METHODS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

#[derive(Clone, Copy, Debug)]
pub(super) struct GrpcMethod(u64);

impl GrpcMethod {
    pub(super) fn of(path: &str) -> Self {
        Self(FixedState::default().hash_one(path) & !STREAMS)
    }

    pub(super) fn cardinality(self) -> Cardinality {
        match self.slot().load(Relaxed) ^ self.0 {
            0 => Cardinality::Unary,
            STREAMS => Cardinality::Streaming,
            _ => Cardinality::Unknown,
        }
    }

    fn slot(self) -> &'static AtomicU64 {
        &METHODS[(self.0 >> 1) as usize % SLOTS]
    }
}

/// Counts the messages of one response, as far as two.
pub(super) struct MessageCount {
    method: GrpcMethod,
    begun: u8,
    prefix_left: u8,
    /// While the prefix is being read, its last four bytes so far.
    message_left: u32,
}

impl MessageCount {
    pub(super) fn new(method: GrpcMethod) -> Self {
        Self { method, begun: 0, prefix_left: 0, message_left: 0 }
    }

    pub(super) fn read(&mut self, mut data: &[u8]) {
        while let ([byte, rest @ ..], ..2) = (data, self.begun) {
            if self.prefix_left > 0 {
                self.prefix_left -= 1;
                (self.message_left, data) = (self.message_left << 8 | u32::from(*byte), rest);
            } else if self.message_left > 0 {
                let taken = data.len().min(self.message_left as usize);
                (self.message_left, data) = (self.message_left - taken as u32, &data[taken..]);
            } else {
                (self.begun, self.prefix_left) = (self.begun + 1, PREFIX);
            }
        }
        if self.begun > 1 && self.method.cardinality() != Cardinality::Streaming {
            self.method.slot().store(self.method.0 | STREAMS, Relaxed);
        }
    }

    /// A stream can have one message too, so this does not overrule an earlier one that had more.
    pub(super) fn ended_well(&self) {
        if self.begun == 1 && self.method.cardinality() == Cardinality::Unknown {
            self.method.slot().store(self.method.0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_message_shows_a_stream_however_the_bytes_are_split() {
        let message = [[0, 0, 0, 1, 2].as_slice(), &[0; 258]].concat();
        for size in [1, 3, 5, 263, 1000] {
            let method = GrpcMethod::of(&format!("/a.B/Split{size}"));
            for (messages, expected) in [
                (0, Cardinality::Unknown),
                (1, Cardinality::Unary),
                (2, Cardinality::Streaming),
                (1, Cardinality::Streaming),
            ] {
                let mut count = MessageCount::new(method);
                message.repeat(messages).chunks(size).for_each(|chunk| count.read(chunk));
                count.ended_well();
                assert_eq!(method.cardinality(), expected, "{messages} in chunks of {size}");
            }
        }
    }
}
