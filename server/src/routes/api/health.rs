//! `/.davkeep/health` and `/.davkeep/metrics`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use davkeep_certs::Summary;
use davkeep_client::hosts::Delivery;
use http::StatusCode;
use serde_json::json;

use super::ApiCall;
use crate::http::{Refusal, Response, reply};
use crate::routes::context::{Context, Settings, blocking};
use crate::routes::delivery::Survey;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// How many overdue hosts a problem names.
const MOST_NAMED: usize = 20;

type Counts = BTreeMap<Delivery, usize>;

/// Counts the hosts' states. `handler` then looks at the disks, so it blocks.
pub(super) async fn answer(
    call: ApiCall,
    handler: fn(&ApiCall, Counts) -> Response,
) -> Result<Response, Refusal> {
    let counts = Survey::new(&call.context, &call.settings, false)
        .count()
        .await;
    let outcome = match (counts[&Delivery::Failing], counts[&Delivery::Offline]) {
        (0, 0) => Ok(()),
        (failing, offline) => Err(format!(
            "{failing} host(s) are failing and {offline} offline; see `davkeep hosts`"
        )),
    };
    call.context.status.report("delivery", &outcome);
    blocking(move || Ok(handler(&call, counts))).await
}

/// The status is 200 even with a problem, because the server is still serving.
pub(super) fn health(call: &ApiCall, counts: Counts) -> Response {
    let ApiCall {
        context, settings, ..
    } = call;
    context.check_disks();
    context.check_audit();
    let hosts = check_hosts(context, settings);
    let mut problems = context.status.problems();
    // The causes name files and hosts, so only `admin` gets them.
    if !call.rights.caller.is_admin() {
        for cause in problems.values_mut() {
            "see the log".clone_into(cause);
        }
    }
    let status = if problems.is_empty() {
        "ok"
    } else {
        "degraded"
    };
    let mut body = json!({ "status": status, "problems": problems });
    if context.checks_ignition(settings) {
        body["checks_ignition"] = json!(true);
    }
    if let Some(next_expiry) = hosts.values().min() {
        body["hosts"] = json!({ "enrolled": hosts.len(), "next_expiry": date(*next_expiry) });
        for (state, count) in counts {
            body["hosts"][state.to_string()] = json!(count);
        }
    }
    reply::json(StatusCode::OK, &body)
}

pub(super) fn metrics(call: &ApiCall, counts: Counts) -> Response {
    let ApiCall {
        context, settings, ..
    } = call;
    context.check_disks();
    context.check_audit();
    let mut hosts = check_hosts(context, settings);
    // One host is not told the names of the others.
    if !call.rights.caller.is_admin() {
        hosts.clear();
    }
    let text = context.status.metrics(hosts, counts);
    reply::whole(StatusCode::OK, PROMETHEUS_TEXT, text)
}

/// Reports the hosts that have failed to renew. Returns when each host's certificate ends.
fn check_hosts(context: &Context, settings: &Settings) -> BTreeMap<String, SystemTime> {
    let mut expiries = BTreeMap::new();
    let mut overdue = Vec::new();
    for (name, certificate) in context.enrolments.hosts(&settings.policy) {
        if !settings.policy.verifier.own.has(&certificate.issuer) {
            overdue.push(format!("{name} (its CA is retired)"));
        } else if is_overdue(&certificate) {
            overdue.push(format!("{name} (expiry {})", date(certificate.not_after)));
        }
        expiries.insert(name, certificate.not_after);
    }
    let count = overdue.len();
    overdue.truncate(MOST_NAMED);
    let outcome = match count {
        0 => Ok(()),
        _ => Err(format!(
            "{count} enrolled host(s) did not renew in time: {}. Revoke any that is gone",
            overdue.join(", ")
        )),
    };
    context.status.report("hosts", &outcome);
    let next_expiry = expiries.values().min().copied();
    context.status.set_expiry("hosts", next_expiry);
    expiries
}

/// Half of the time between the due date and the end has passed.
fn is_overdue(certificate: &Summary) -> bool {
    let due = certificate.renew_at();
    let margin = certificate
        .not_after
        .duration_since(due)
        .unwrap_or_default();
    SystemTime::now() > due + margin / 2
}

fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
