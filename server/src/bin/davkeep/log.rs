use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::arguments::LogFormat;

/// Logs to standard error until the guard is dropped. If nobody reads it, lines are lost and the server goes on.
pub(crate) fn start(format: LogFormat, level: LevelFilter, access: bool) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(8192).finish(std::io::stderr());
    let access = if access { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_target("davkeep", level).with_target("access", access);
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
    guard
}
