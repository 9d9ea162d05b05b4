//! Ending the processes that were left to a subreaper.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

const ROUNDS: usize = 1000;

/// The children of this process, zombies included.
pub fn children() -> Vec<u32> {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let lists: Vec<_> = threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
    lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|pid| pid.parse().ok()).collect()
}

/// Kills and reaps every child that is not in `kept`. Their own children then become ours, for the next round, so no
/// descendant is missed; and a child's pid is not reused before we reap it, so no stranger is hit.
pub async fn end_all_but(kept: impl Fn() -> Vec<u32>) {
    for _ in 0..ROUNDS {
        let kept = kept();
        let strays: Vec<_> = children().into_iter().filter(|child| !kept.contains(child)).collect();
        if strays.is_empty() {
            return;
        }
        for stray in strays.into_iter().map(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill(stray, Signal::SIGKILL);
            let _ = waitpid(stray, Some(WaitPidFlag::WNOHANG));
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
