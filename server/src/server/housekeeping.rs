//! What a running server does for its records, once a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::routes::Context;

const INTERVAL: Duration = Duration::from_secs(1);
/// Looking for old versions reads every folder of the history.
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) async fn run(context: Arc<Context>) {
    let at_start = Arc::clone(&context);
    let _ = tokio::task::spawn_blocking(move || at_start.trim_records()).await;
    let mut last_sweep: Option<Instant> = None;
    loop {
        let settings = Arc::clone(&context.latest.borrow());
        let max_age = settings
            .config
            .history
            .as_ref()
            .and_then(|history| history.max_age);
        let is_due = |age: &Duration| {
            last_sweep.is_none_or(|last| last.elapsed() >= LONGEST_SWEEP_INTERVAL.min(*age / 10))
        };
        let sweep = max_age.filter(is_due);
        last_sweep = sweep.map(|_| Instant::now()).or(last_sweep);
        if sweep.is_some() || settings.config.audit.is_some() {
            let context = Arc::clone(&context);
            let _ = tokio::task::spawn_blocking(move || look_after(&context, sweep)).await;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn look_after(context: &Context, max_age: Option<Duration>) {
    context.status.report("audit_sync", &context.audit.sync());
    context.check_audit();
    if let Some(age) = max_age {
        context
            .status
            .report("history", &context.files.history().remove_older_than(age));
    }
}
