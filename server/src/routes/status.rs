//! How the server is doing: what health and the metrics report.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use davkeep_client::hosts::Delivery;
use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

const CLASSES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];

type Label = [(&'static str, String); 1];

pub(crate) struct Status {
    responses: Family<Label, Counter>,
    /// The counters of `responses`, in the order of [`CLASSES`]. A request needs no lookup.
    responses_by_class: [Counter; 4],
    refused_handshakes: Counter,
    held_requests: Gauge,
    count_connections: Box<dyn Fn() -> usize + Send + Sync>,
    /// By the part of the server that has the problem.
    problems: Mutex<BTreeMap<&'static str, String>>,
    /// By the role of the certificate.
    expiries: Mutex<BTreeMap<&'static str, SystemTime>>,
}

/// Counts one request as held, until it is dropped.
pub(super) struct HeldRequest(Gauge);

impl Status {
    pub(crate) fn new(count_connections: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        let responses = Family::<Label, Counter>::default();
        let responses_by_class =
            CLASSES.map(|class| responses.get_or_create_owned(&[("class", class.to_owned())]));
        Self {
            responses,
            responses_by_class,
            refused_handshakes: Counter::default(),
            held_requests: Gauge::default(),
            count_connections: Box::new(count_connections),
            problems: Mutex::default(),
            expiries: Mutex::default(),
        }
    }

    pub(super) fn count_response(&self, status: StatusCode) {
        let first_digit = usize::from(status.as_u16() / 100);
        self.responses_by_class[first_digit.clamp(2, 5) - 2].inc();
    }

    pub(crate) fn count_refused_handshake(&self) {
        self.refused_handshakes.inc();
    }

    pub(super) fn count_held_request(&self) -> HeldRequest {
        self.held_requests.inc();
        HeldRequest(self.held_requests.clone())
    }

    /// Records how a part of the server is doing. A problem is logged when it is new.
    pub(crate) fn report<T, E: ToString>(&self, part: &'static str, outcome: &Result<T, E>) {
        let Err(error) = outcome else {
            self.problems.lock().remove(part);
            return;
        };
        let problem = error.to_string();
        let earlier = self.problems.lock().insert(part, problem.clone());
        if earlier.as_ref() != Some(&problem) {
            tracing::error!("{part}: {problem}; the server goes on with what it has");
        }
    }

    pub(crate) fn set_expiry(&self, certificate: &'static str, expiry: Option<SystemTime>) {
        match expiry {
            Some(expiry) => self.expiries.lock().insert(certificate, expiry),
            None => self.expiries.lock().remove(certificate),
        };
    }

    /// The cause of each problem, by the part that has it.
    pub(super) fn problems(&self) -> BTreeMap<&'static str, String> {
        let mut problems = BTreeMap::new();
        for (certificate, expiry) in self.expiries.lock().iter() {
            if *expiry < SystemTime::now() {
                problems.insert(*certificate, "the certificate has expired".to_owned());
            }
        }
        problems.extend(self.problems.lock().clone());
        problems
    }

    /// In Prometheus's text format. `hosts` has the end of each host's certificate, by name.
    pub(super) fn metrics(
        &self,
        hosts: BTreeMap<String, SystemTime>,
        counts: BTreeMap<Delivery, usize>,
    ) -> String {
        let states = Family::<Label, Gauge>::default();
        for (state, count) in counts {
            states
                .get_or_create(&[("state", state.to_string())])
                .set(count as i64);
        }
        let host_expiries = Family::<Label, Gauge>::default();
        for (name, expiry) in hosts {
            let gauge = host_expiries.get_or_create_owned(&[("name", name)]);
            gauge.set(unix_time(expiry));
        }
        let expiries = Family::<Label, Gauge>::default();
        for (certificate, expiry) in self.expiries.lock().iter() {
            let label = [("certificate", (*certificate).to_owned())];
            expiries.get_or_create(&label).set(unix_time(*expiry));
        }
        let connections = ConstGauge::new((self.count_connections)() as i64);
        let problems = ConstGauge::new(self.problems().len() as i64);

        let mut registry = Registry::with_prefix("davkeep");
        let responses = self.responses.clone();
        registry.register("responses", "Responses, by class of status", responses);
        let refused = self.refused_handshakes.clone();
        registry.register("refused_handshakes", "TLS handshakes that failed", refused);
        registry.register("connections", "Open connections", connections);
        let held = self.held_requests.clone();
        registry.register(
            "held_requests",
            "Requests that wait for a file to change",
            held,
        );
        registry.register("hosts", "Enrolled hosts, by state of delivery", states);
        registry.register("problems", "Problems that health reports", problems);
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When a certificate expires",
            expiries,
        );
        registry.register(
            "host_certificate_expiry_timestamp_seconds",
            "When the certificate of an enrolled host expires",
            host_expiries,
        );
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
        text
    }
}

impl HeldRequest {
    /// How many requests are held, this one included.
    pub(super) fn total(&self) -> u32 {
        self.0.get() as u32
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn unix_time(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_secs() as i64
}
