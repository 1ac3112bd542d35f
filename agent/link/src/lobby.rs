//! A bound on the connections that have not proved who they are.
//!
//! When it is full the oldest is dropped, not the newest: an honest client needs its seat for milliseconds, so a
//! crowd of slow ones cannot keep it out. But nobody is dropped without having had a fair chance, or a crowd of
//! honest ones would cut each other's handshakes short.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

const FAIR_CHANCE: Duration = Duration::from_secs(1);

pub(crate) struct Lobby {
    capacity: usize,
    next_ticket: u64,
    seats: Arc<Mutex<BTreeMap<u64, Seat>>>,
}

/// Dropping it evicts the visitor.
struct Seat {
    since: Instant,
    _held: oneshot::Sender<()>,
}

impl Lobby {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, next_ticket: 0, seats: Arc::default() }
    }

    /// Returns once a seat is free, or may be taken.
    pub async fn vacancy(&self) {
        let must_wait = || {
            let seats = self.seats.lock();
            seats.len() >= self.capacity && seats.values().next().is_some_and(|seat| seat.since.elapsed() < FAIR_CHANCE)
        };
        while must_wait() {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Takes a seat now, and runs `visit` until it ends or loses the seat.
    pub fn admit<F: Future<Output = ()>>(&mut self, visit: F) -> impl Future<Output = ()> + use<F> {
        let (held, evicted) = oneshot::channel();
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        let mut seats = self.seats.lock();
        if seats.len() >= self.capacity {
            seats.pop_first();
        }
        seats.insert(ticket, Seat { since: Instant::now(), _held: held });
        let seats = self.seats.clone();
        async move {
            tokio::select! {
                biased;
                _ = evicted => {}
                () = visit => {}
            }
            seats.lock().remove(&ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_full_lobby_drops_its_oldest_visitor_after_a_fair_chance_and_serves_the_newest() {
        let (mut lobby, start) = (Lobby::new(2), Instant::now());
        let oldest = tokio::spawn(lobby.admit(pending()));
        let second = tokio::spawn(lobby.admit(pending()));
        lobby.vacancy().await;
        assert!(start.elapsed() >= FAIR_CHANCE);
        let mut served = false;
        lobby.admit(async { served = true }).await;
        oldest.await.unwrap();
        assert!(served && !second.is_finished());
    }
}
