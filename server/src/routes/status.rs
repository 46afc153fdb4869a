//! `/.davkeep/health` and `/.davkeep/metrics`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use http::StatusCode;

use crate::http::reply::{self, JSON, Response};

#[derive(Default)]
pub(crate) struct Status {
    /// By the first digit of the status, from 1.
    responses: [AtomicU64; 5],
    refused_handshakes: AtomicU64,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    problems: BTreeMap<&'static str, String>,
    expiries: BTreeMap<&'static str, SystemTime>,
}

impl Status {
    pub(crate) fn count_response(&self, status: StatusCode) {
        self.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1]
            .fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn count_refused_handshake(&self) {
        self.refused_handshakes.fetch_add(1, Ordering::Relaxed);
    }

    /// Notes how a part of the server is doing, and logs a problem when it is new.
    pub(crate) fn report<T, E: ToString>(&self, part: &'static str, outcome: &Result<T, E>) {
        let Err(error) = outcome else {
            return drop(self.facts().problems.remove(part));
        };
        let problem = error.to_string();
        if self.facts().problems.insert(part, problem.clone()).as_ref() != Some(&problem) {
            tracing::error!("{part}: {problem}; the server goes on with what it has");
        }
    }

    pub(crate) fn set_expiry(&self, certificate: &'static str, expiry: Option<SystemTime>) {
        match expiry {
            Some(expiry) => self.facts().expiries.insert(certificate, expiry),
            None => self.facts().expiries.remove(certificate),
        };
    }

    /// 200 even when degraded, since the server is still serving. The causes name files, so only `admin` gets them.
    pub(crate) fn health(&self, with_causes: bool) -> Response {
        let problems: BTreeMap<_, _> = self
            .problems()
            .into_iter()
            .map(|(part, cause)| {
                (
                    part,
                    if with_causes {
                        cause
                    } else {
                        "see the log".into()
                    },
                )
            })
            .collect();
        let body = serde_json::json!({ "status": if problems.is_empty() { "ok" } else { "degraded" }, "problems": problems });
        reply::whole(StatusCode::OK, JSON, format!("{body}\n"))
    }

    pub(crate) fn metrics(&self, connections: usize) -> Response {
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, u64)>| {
            text += &format!("# HELP davkeep_{name} {help}\n# TYPE davkeep_{name} {kind}\n");
            text.extend(
                samples
                    .iter()
                    .map(|(labels, value)| format!("davkeep_{name}{labels} {value}\n")),
            );
        };
        let single = |value: u64| vec![(String::new(), value)];
        let responses = (1..).zip(&self.responses).map(|(digit, count)| {
            (
                format!("{{class=\"{digit}xx\"}}"),
                count.load(Ordering::Relaxed),
            )
        });
        family(
            "responses_total",
            "counter",
            "Responses, by class of status.",
            responses.skip(1).collect(),
        );
        family(
            "refused_handshakes_total",
            "counter",
            "TLS handshakes that failed.",
            single(self.refused_handshakes.load(Ordering::Relaxed)),
        );
        family(
            "connections",
            "gauge",
            "Open connections.",
            single(connections as u64),
        );
        family(
            "problems",
            "gauge",
            "Problems that health reports.",
            single(self.problems().len() as u64),
        );
        let seconds = |time: &SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs()
        };
        let expiries = self
            .facts()
            .expiries
            .iter()
            .map(|(name, end)| (format!("{{certificate=\"{name}\"}}"), seconds(end)))
            .collect();
        family(
            "certificate_expiry_timestamp_seconds",
            "gauge",
            "When a certificate expires.",
            expiries,
        );
        reply::whole(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            text,
        )
    }

    fn problems(&self) -> BTreeMap<&'static str, String> {
        let facts = self.facts();
        let expired = facts
            .expiries
            .iter()
            .filter(|(_, end)| **end < SystemTime::now());
        expired
            .map(|(name, _)| (*name, "the certificate has expired".to_owned()))
            .chain(facts.problems.clone())
            .collect()
    }

    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
