//! Logs. Roles send theirs to the supervisor, which writes them to the journal or to stderr, and never to stdout.

use std::fmt::Write as _;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::LogLevel;
use crate::roles::protocol::Ask;

const MAX_LINE_BYTES: usize = 8 << 10;
/// Lines kept for a stderr that nobody reads; later ones are dropped, since no call may wait on a log.
const QUEUED_LINES: usize = 1024;

enum Job {
    Line(String),
    Flush(SyncSender<()>),
}

static STDERR: OnceLock<SyncSender<Job>> = OnceLock::new();

pub fn start_in_supervisor(level: LogLevel) {
    let journal = stderr_is_journal().then(|| tracing_journald::layer().ok()).flatten().map(|layer| {
        let priorities = tracing_journald::PriorityMappings {
            info: tracing_journald::Priority::Informational,
            debug: tracing_journald::Priority::Debug,
            ..Default::default()
        };
        layer.with_field_prefix(Some("HEARTHGATE".into())).with_priority_mappings(priorities)
    });
    let stderr = journal.is_none().then_some(Lines(to_stderr));
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter(level)).with(journal).with(stderr),
    );
}

pub fn start_in_role(level: LogLevel) {
    let to_supervisor = |level, _: &str, text| {
        let _ = crate::roles::supervisor().map(|supervisor| supervisor.tell(&Ask::Log { level, text }));
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter(level)).with(Lines(to_supervisor)),
    );
}

/// Logs what a role said, as text that cannot steer a terminal.
pub fn relay(role: &str, level: LogLevel, text: &str) {
    let text = crate::text::printable_lines(&crate::text::clip(text, MAX_LINE_BYTES)).replace('\n', "\n  ");
    match level {
        LogLevel::Error => tracing::error!(role, "{text}"),
        LogLevel::Warn => tracing::warn!(role, "{text}"),
        LogLevel::Info => tracing::info!(role, "{text}"),
        LogLevel::Debug => tracing::debug!(role, "{text}"),
    }
}

/// Gives queued lines a moment to reach stderr.
pub fn flush() {
    let (done, flushed) = sync_channel(1);
    if STDERR.get().is_some_and(|queue| queue.try_send(Job::Flush(done)).is_ok()) {
        let _ = flushed.recv_timeout(Duration::from_millis(200));
    }
}

/// Libraries log what they are given, secrets included, so only our own crates are heard.
fn filter(level: LogLevel) -> tracing_subscriber::filter::Targets {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    tracing_subscriber::filter::Targets::new().with_target("hearthgate", level)
}

fn stderr_is_journal() -> bool {
    let stderr = nix::sys::stat::fstat(std::io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM").is_ok_and(|journal| journal == stderr))
}

fn to_stderr(level: LogLevel, role: &str, text: String) {
    let queue = STDERR.get_or_init(|| {
        let (queue, jobs) = sync_channel(QUEUED_LINES);
        std::thread::spawn(move || {
            for job in jobs {
                match job {
                    Job::Line(line) => drop(std::io::stderr().write_all(line.as_bytes())),
                    Job::Flush(done) => drop(done.send(())),
                }
            }
        });
        queue
    });
    let label = match level {
        LogLevel::Error => "error: ",
        LogLevel::Warn => "warning: ",
        LogLevel::Info | LogLevel::Debug => "",
    };
    let _ = queue.try_send(Job::Line(format!("hearthgate{role}: {label}{text}\n")));
}

/// Hands each event to a function, as its level, ` ROLE` or nothing, and one text.
struct Lines<F>(F);

impl<S: Subscriber, F: Fn(LogLevel, &str, String) + 'static> Layer<S> for Lines<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut role, mut text) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                "role" => write!(role, " {}", format!("{value:?}").trim_matches('"')),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            Level::ERROR => LogLevel::Error,
            Level::WARN => LogLevel::Warn,
            Level::INFO => LogLevel::Info,
            _ => LogLevel::Debug,
        };
        self.0(level, &role, text);
    }
}
