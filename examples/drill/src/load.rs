//! What callers ask, and when.

use std::{ops::Range, time::Duration};

/// How long a caller waits, from the moment its call is due.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// The ids of the items that exist.
pub const CATALOG: Range<u32> = 0..10_000;

/// What a caller asks for. Each kind has a route, or a gRPC method, of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Item(u32),
    Reviews(u32),
}

impl Query {
    /// The right answer, which is none for an item that does not exist.
    pub fn page(self) -> Option<String> {
        let (Self::Item(id) | Self::Reviews(id)) = self;
        CATALOG.contains(&id).then(|| match self {
            Self::Item(id) => format!("item {id}"),
            Self::Reviews(id) => format!("reviews of item {id}"),
        })
    }
}

/// One call. It is sent when it is due, whether or not earlier calls have been answered.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Since the start of the run.
    pub due: Duration,
    pub query: Query,
}

/// Evenly spaced calls. The closure is given each one's number.
pub fn steady(
    window: Range<Duration>,
    per_second: u32,
    mut query: impl FnMut(u32) -> Query,
) -> Vec<Arrival> {
    (0..)
        .map(|number| (number, window.start + Duration::from_secs(number.into()) / per_second))
        .take_while(|(_, due)| *due < window.end)
        .map(|(number, due)| Arrival { due, query: query(number) })
        .collect()
}

/// Picks among this many items at random, in the same order on every run.
pub fn any_item_of(count: u32) -> impl FnMut(u32) -> Query {
    any_id_in(0..count)
}

/// The same for any range of ids, whether or not they exist.
pub fn any_id_in(ids: Range<u32>) -> impl FnMut(u32) -> Query {
    let mut random = fastrand::Rng::with_seed(0);
    move |_| Query::Item(random.u32(ids.clone()))
}
