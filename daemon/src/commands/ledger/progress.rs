//! A progress bar on a terminal's stderr, for work that turns out to take a while.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const WIDTH: u64 = 30;
const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress {
    /// `None` off a terminal.
    last_drawn: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { last_drawn: stderr().is_terminal().then(Instant::now), is_shown: false }
    }

    pub fn set(&mut self, done: u64, total: u64) {
        // The size of a pipe is unknown.
        if total > 0 && self.last_drawn.is_some_and(|drawn| drawn.elapsed() >= REDRAW) {
            let percent = done.min(total).saturating_mul(100) / total;
            let bar = "#".repeat((percent * WIDTH / 100) as usize);
            let _ = write!(stderr(), "\rverifying [{bar:width$}] {percent:3}%", width = WIDTH as usize);
            (self.last_drawn, self.is_shown) = (Some(Instant::now()), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }
}
