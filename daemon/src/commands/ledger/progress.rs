//! A progress bar on a terminal's stderr.

use std::io::{IsTerminal, Write, stderr};

const WIDTH: u64 = 30;

pub struct Progress {
    is_terminal: bool,
    shown: Option<u64>,
}

impl Progress {
    pub fn new() -> Self {
        Self { is_terminal: stderr().is_terminal(), shown: None }
    }

    pub fn set(&mut self, done: u64, total: u64) {
        // The size of a pipe is unknown, and given as zero.
        let percent = done.min(total).saturating_mul(100).checked_div(total);
        if let Some(percent) = percent.filter(|_| self.is_terminal && done < total && percent != self.shown) {
            let bar = "#".repeat((percent * WIDTH / 100) as usize);
            let _ = write!(stderr(), "\rverifying [{bar:width$}] {percent:3}%", width = WIDTH as usize);
            self.shown = Some(percent);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }
}
