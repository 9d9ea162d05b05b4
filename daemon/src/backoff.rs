//! Pauses between restarts.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);

/// Doubles the pause while something keeps dying young.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST, longest }
    }

    /// The pause before the next start. A life longer than the pause that it had earned starts the count again.
    pub fn after(&mut self, lifetime: Duration) -> Duration {
        if lifetime > self.next * 2 {
            self.next = FIRST;
        }
        let pause = self.next;
        self.next = self.longest.min(pause * 2);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_to_its_cap_and_resets_after_a_long_life() {
        let mut backoff = Backoff::up_to(Duration::from_millis(300));
        let pauses = [0, 0, 0, 0, 0, 5000].map(|life| backoff.after(Duration::from_millis(life)).as_millis());
        assert_eq!(pauses, [50, 100, 200, 300, 300, 50]);
    }
}
