//! The log, on standard error.

use std::fmt;
use std::io::stderr;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::arguments::LogFormat;

/// Starts each line with its priority, which the journal takes off again. See `sd-daemon(3)`.
struct WithPriority<F>(F);

/// Logs until the guard is dropped. If nobody reads the log, lines are lost and the server goes on.
pub(crate) fn start(log_format: LogFormat, level: LevelFilter, log_requests: bool) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(8192)
        .finish(stderr());
    let access_level = if log_requests {
        LevelFilter::INFO
    } else {
        LevelFilter::OFF
    };
    let filter = Targets::new()
        .with_target("davkeep", level)
        .with_target("access", access_level);
    let layer = layer().with_writer(writer);
    let line = format().with_target(false);
    // The journal adds the time itself.
    let layer = match (log_format, goes_to_journal()) {
        (LogFormat::Text, false) => layer.event_format(line).boxed(),
        (LogFormat::Text, true) => layer
            .event_format(WithPriority(line.without_time().with_level(false)))
            .boxed(),
        (LogFormat::Json, false) => layer
            .json()
            .event_format(line.json().flatten_event(true))
            .boxed(),
        (LogFormat::Json, true) => layer
            .json()
            .event_format(WithPriority(line.json().flatten_event(true)))
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
    guard
}

/// Sets up the log of a short command, which shows only warnings and errors.
pub(crate) fn show_warnings() {
    let filter = Targets::new().with_target("davkeep", LevelFilter::WARN);
    let layer = layer()
        .with_writer(stderr)
        .without_time()
        .with_target(false);
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
}

/// Prints the error with which the program ends.
pub(crate) fn fatal(error: &anyhow::Error) {
    let priority = if goes_to_journal() {
        priority(Level::ERROR)
    } else {
        ""
    };
    eprintln!("{priority}davkeep: {error:#}");
}

/// Whether standard error is the stream that `JOURNAL_STREAM` names. It is not enough that the
/// variable is set, because child processes inherit it.
fn goes_to_journal() -> bool {
    let Ok(stat) = rustix::fs::fstat(stderr()) else {
        return false;
    };
    let stream = format!("{}:{}", stat.st_dev, stat.st_ino);
    std::env::var("JOURNAL_STREAM") == Ok(stream)
}

fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}

impl<S, N, F> FormatEvent<S, N> for WithPriority<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut writer: Writer,
        event: &Event,
    ) -> fmt::Result {
        writer.write_str(priority(*event.metadata().level()))?;
        self.0.format_event(context, writer, event)
    }
}
