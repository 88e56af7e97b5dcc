//! What stands in for a database's connection pool, with faults that a test can switch on.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct User {
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Pool(Arc<Mutex<State>>);

#[derive(Debug, Default)]
pub struct State {
    rows: HashMap<u64, User>,
    /// How many queries have begun.
    pub queries: usize,
    /// How many of the next queries run, and then lose their reply.
    pub lost_replies: usize,
    pub latency: Duration,
}

impl Pool {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of the lock panics")
    }

    pub async fn select(&self, id: u64) -> io::Result<Option<User>> {
        self.query(|rows| rows.get(&id).cloned()).await
    }

    pub async fn upsert(&self, id: u64, user: User) -> io::Result<()> {
        self.query(|rows| drop(rows.insert(id, user))).await
    }

    async fn query<T>(&self, run: impl FnOnce(&mut HashMap<u64, User>) -> T) -> io::Result<T> {
        self.state().queries += 1;
        let latency = self.state().latency;
        tokio::time::sleep(latency).await;

        let mut state = self.state();
        let reply = run(&mut state.rows);
        if state.lost_replies == 0 {
            return Ok(reply);
        }
        state.lost_replies -= 1;
        Err(io::ErrorKind::ConnectionReset.into())
    }
}
