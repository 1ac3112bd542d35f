//! Which hearings wait for which.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::{Interval, MissedTickBehavior, interval},
};

const MOST_AT_ONCE: usize = 64;
/// Thousands of nodes can stay unheard, and each would otherwise have an inquest every few seconds.
const ROUTINE_GAP: Duration = Duration::from_millis(62);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    /// Nobody need be asked, as for a thaw.
    Quick,
    /// A first inquest, or one that may lead to a verdict or act on a pod.
    Pressing,
    /// Any other inquest.
    Routine,
}

/// Each has its own places, so that none can hold up another.
pub struct Queues {
    places: [Semaphore; 3],
    routine_turns: Mutex<Interval>,
}

impl Queues {
    pub fn new() -> Self {
        let mut turns = interval(ROUTINE_GAP);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { places: [MOST_AT_ONCE; 3].map(Semaphore::new), routine_turns: turns.into() }
    }

    /// First come, first served.
    pub async fn enter(&self, queue: Queue) -> SemaphorePermit<'_> {
        if queue == Queue::Routine {
            self.routine_turns.lock().await.tick().await;
        }
        self.places[queue as usize].acquire().await.expect("it is never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn routine_inquests_are_paced_and_hold_up_no_others() {
        let (start, queues) = (Instant::now(), Queues::new());
        let mut routine = Box::pin(join_all((0..4).map(|_| queues.enter(Queue::Routine))));
        assert!((&mut routine).now_or_never().is_none());
        assert!([Queue::Quick, Queue::Pressing].iter().all(|queue| queues.enter(*queue).now_or_never().is_some()));
        routine.await;
        assert!(start.elapsed() >= 3 * ROUTINE_GAP);
    }
}
