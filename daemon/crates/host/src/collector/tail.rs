//! The last lines of a file, at a cost that does not depend on its size.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::kernel;
use crate::facts::Tail;
use crate::scrub;

const FIRST_WINDOW: u64 = 16 << 10;
const LARGEST_WINDOW: u64 = 4 << 20;

pub fn tail(file: &File, wanted: usize) -> io::Result<Tail> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut window = FIRST_WINDOW;
    loop {
        let start = metadata.len().saturating_sub(window);
        let mut bytes = vec![0; (metadata.len() - start) as usize];
        // A log may be truncated while it is read.
        let length = file.read_at(&mut bytes, start)?;
        let (found, from_start) = last_lines(&bytes[..length], wanted, start == 0);
        if found.len() == wanted || from_start || window >= LARGEST_WINDOW {
            let mut lines: Vec<String> = found.into_iter().rev().map(scrub::line).collect();
            scrub::mask_keys(&mut lines);
            let cut_short = lines.len() < wanted && !from_start;
            return Ok(Tail { lines, file_bytes: metadata.len(), modified: kernel::time(metadata.mtime()), cut_short });
        }
        window *= 16;
    }
}

/// Up to `wanted` whole lines, newest first, and whether nothing older can be had.
fn last_lines(bytes: &[u8], wanted: usize, from_start: bool) -> (Vec<&[u8]>, bool) {
    // Rotation by copy and truncate leaves a hole of zeros before the writer's next line.
    let hole = bytes.iter().take_while(|byte| **byte == 0).count();
    let from_start = from_start || hole >= 512;
    let bytes = &bytes[hole..];
    let body = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    let mut end = body.len();
    let mut lines = Vec::new();
    for newline in memchr::memrchr_iter(b'\n', body).take(wanted) {
        lines.push(&body[newline + 1..end]);
        end = newline;
    }
    // A line whose start lies outside the window may have lost the name of a secret, so it is never shown.
    if from_start && lines.len() < wanted && !bytes.is_empty() {
        lines.push(body[..end].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body[..end]));
    }
    (lines, from_start)
}
