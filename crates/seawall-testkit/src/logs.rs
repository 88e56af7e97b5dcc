use std::{io, sync::Arc};

use parking_lot::Mutex;
use tracing::{Dispatch, Level, dispatcher::DefaultGuard};

/// What is logged on this thread while this lives.
#[derive(Debug)]
pub struct Logs {
    text: Text,
    _guard: DefaultGuard,
    /// With only one subscriber, tracing lets another test's thread decide that an event is off.
    _second: Dispatch,
}

#[derive(Clone, Debug, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Logs {
    pub fn capture(level: Level) -> Self {
        let text = Text::default();
        let writer = text.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(level).with_writer(move || writer.clone());
        Self {
            text,
            _second: Dispatch::new(tracing::subscriber::NoSubscriber::new()),
            _guard: tracing::subscriber::set_default(subscriber.finish()),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock()).into_owned()
    }
}
