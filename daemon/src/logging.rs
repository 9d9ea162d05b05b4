//! Logs. Roles send theirs to the supervisor, which writes them to the journal or to stderr, and never to stdout.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Write as _;
use std::io::Write;
use std::panic::{Location, PanicHookInfo};
use std::sync::OnceLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing::subscriber::set_global_default;
use tracing::{Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::LogLevel;

const MAX_LINE_BYTES: usize = 32 << 10;
/// Lines kept for a stderr that nobody reads; later ones are dropped, since no call may wait on a log.
const QUEUED_LINES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Line {
    level: LogLevel,
    text: String,
    is_evidence: bool,
}

enum Job {
    Line(String),
    Flush(SyncSender<()>),
}

static STDERR: OnceLock<SyncSender<Job>> = OnceLock::new();

/// Checkpoints and spooled rows, which are evidence and not news. They go to the journal wherever there is one.
const EVIDENCE: &str = "hearthgate::evidence";
const EVIDENCE_IN_ROLES: [&str; 2] = ["hearthgate::checkpoint", "hearthgate::spool"];

/// Only a daemon shows checkpoints on stderr: elsewhere that is a terminal or a client's log. Spooled rows always show,
/// since the spool does not outlast a reboot and there may be no journal.
pub fn start(level: LogLevel, is_daemon: bool) {
    let journal = tracing_journald::layer().ok().map(|layer| {
        let priorities =
            PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..Default::default() };
        layer.with_field_prefix(Some("HEARTHGATE".into())).with_priority_mappings(priorities)
    });
    let all_to_journal = journal.is_some() && stderr_is_journal();
    let for_journal = if all_to_journal { filter(level) } else { Targets::new() }.with_target(EVIDENCE, Level::INFO);
    let for_stderr = filter(level).with_target(EVIDENCE, if is_daemon { Level::INFO } else { Level::WARN });
    let stderr = (!all_to_journal).then(|| Lines(to_stderr).with_filter(for_stderr));
    let _ = set_global_default(tracing_subscriber::registry().with(journal.with_filter(for_journal)).with(stderr));
}

pub fn start_in_role(level: LogLevel, send: fn(Line)) {
    let to_supervisor = move |_: &str, line| send(line);
    let heard = filter(level).with_targets(EVIDENCE_IN_ROLES.map(|target| (target, Level::INFO)));
    let _ = set_global_default(tracing_subscriber::registry().with(Lines(to_supervisor).with_filter(heard)));
}

/// Logs what a role said, as text that cannot steer a terminal.
pub fn relay(role: &str, line: &Line) {
    let text = crate::text::printable_lines(&crate::text::clip(&line.text, MAX_LINE_BYTES)).replace('\n', "\n  ");
    match line.level {
        LogLevel::Warn if line.is_evidence => tracing::warn!(target: EVIDENCE, role, "{text}"),
        _ if line.is_evidence => tracing::info!(target: EVIDENCE, role, "{text}"),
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

/// For a panic. A formatted message is left out, since it may quote a secret that the redactor had yet to see. It aborts
/// in every build: a role that went on without one of its tasks would be half alive, and never restarted.
pub fn report_and_abort(panic: &PanicHookInfo) {
    let place = panic.location().map(Location::to_string).unwrap_or_default();
    let message = panic.payload().downcast_ref::<&str>().unwrap_or(&"(its message may hold a secret)");
    let trace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
    let trace = trace.map(|trace| format!("stack backtrace:\n{trace:#}")).unwrap_or_default();
    let _ = std::io::stderr().write_all(format!("hearthgate panicked at {place}: {message}\n{trace}").as_bytes());
    std::process::abort()
}

/// Libraries log what they are given, secrets included, so only our own crates are heard.
fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    Targets::new().with_target("hearthgate", level)
}

fn stderr_is_journal() -> bool {
    let stderr = nix::sys::stat::fstat(std::io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM").is_ok_and(|journal| journal == stderr))
}

fn to_stderr(role: &str, Line { level, text, .. }: Line) {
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

/// Hands each event to a function, with ` ROLE` or nothing before it.
struct Lines<F>(F);

impl<S: Subscriber, F: Fn(&str, Line) + 'static> Layer<S> for Lines<F> {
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
        self.0(&role, Line { level, text, is_evidence: EVIDENCE_IN_ROLES.contains(&event.metadata().target()) });
    }
}
