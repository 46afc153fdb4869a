//! `/.davkeep/health` and `/.davkeep/metrics`. Both look at the disks, so both block.

use http::StatusCode;
use serde_json::json;

use crate::access::Caller;
use crate::http::Response;
use crate::http::reply::{self, JSON};
use crate::routes::context::Context;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The status is 200 even with a problem, because the server is still serving.
pub(super) fn health(context: &Context, caller: &Caller) -> Response {
    context.check_disks();
    let mut problems = context.status.problems();
    // The causes name files, so only `admin` gets them.
    if !caller.is_admin() {
        for cause in problems.values_mut() {
            "see the log".clone_into(cause);
        }
    }
    let status = if problems.is_empty() {
        "ok"
    } else {
        "degraded"
    };
    let body = json!({ "status": status, "problems": problems });
    reply::whole(StatusCode::OK, JSON, format!("{body}\n"))
}

pub(super) fn metrics(context: &Context) -> Response {
    context.check_disks();
    reply::whole(StatusCode::OK, PROMETHEUS_TEXT, context.status.metrics())
}
