//! What the agents have reported. It is in memory alone: after a restart they report again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use davkeep_client::hosts::Report;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::store::StorePath;

/// A host without a watching agent is offline after this long. An agent beside others is forgotten.
const SILENCE: Duration = Duration::from_secs(2 * 3600);
/// How long a watching agent has for its next report, after the server has answered the last.
const TIME_TO_RETURN: Duration = Duration::from_secs(5);
/// The same after the agent has withdrawn its report, as it does for a newer one.
const TIME_TO_REPLACE: Duration = Duration::from_secs(1);
/// For one enrolment.
const MAX_PROCESSES: usize = 32;
const MAX_FOLDERS: usize = 1000;
const MAX_TEXT_CHARS: usize = 1000;

pub(crate) struct Reports {
    by_enrolment: Mutex<HashMap<String, Host>>,
    changes: watch::Sender<()>,
    pub(crate) started: Instant,
}

#[derive(Default)]
struct Host {
    /// The latest report comes last.
    sessions: Vec<Session>,
    /// For each folder: the state that the host was last told, and how many came before it.
    told: HashMap<StorePath, (String, u64)>,
}

/// One process of an agent, and its last report.
#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) report: Arc<Report>,
    link: Link,
}

#[derive(Clone)]
enum Link {
    /// The agent does not watch.
    Once(SystemTime),
    /// Its request is open. The token makes the server answer it.
    Held(CancellationToken),
    Answered(SystemTime),
    Withdrawn(SystemTime),
}

#[derive(PartialEq)]
pub(crate) enum Presence {
    Here,
    /// Its report is no longer true, and the next is on its way.
    Returning,
    Gone,
}

/// The request of a watching agent. The agent counts as alive until this is dropped.
pub(crate) struct Hold<'a> {
    reports: &'a Reports,
    enrolment: &'a str,
    report: Arc<Report>,
    /// Cancelled if the agent has to show that it is still there.
    pub(crate) challenge: CancellationToken,
    pub(crate) is_answered: bool,
}

impl Default for Reports {
    fn default() -> Self {
        Self {
            by_enrolment: Mutex::default(),
            changes: watch::Sender::new(()),
            started: Instant::now(),
        }
    }
}

impl Reports {
    pub(crate) fn add(&self, enrolment: &str, report: Report) {
        self.insert(enrolment, report, Link::Once(SystemTime::now()));
    }

    pub(crate) fn hold<'a>(&'a self, enrolment: &'a str, report: Report) -> Hold<'a> {
        let challenge = CancellationToken::new();
        Hold {
            report: self.insert(enrolment, report, Link::Held(challenge.clone())),
            reports: self,
            enrolment,
            challenge,
            is_answered: false,
        }
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The sessions that speak for a host now.
    pub(crate) fn of(&self, enrolment: &str) -> Vec<Session> {
        let by_enrolment = self.by_enrolment.lock();
        let all = by_enrolment
            .get(enrolment)
            .map_or(&[][..], |host| &host.sessions);
        let gives_way = |session: &Session, other: &Session| {
            let is_twin = other.report.instance == session.report.instance;
            let is_later = other.is_alive() || other.last_seen() > session.last_seen();
            !session.is_alive() && is_later && (is_twin || session.silence() > SILENCE)
        };
        let counts = |session: &&Session| !all.iter().any(|other| gives_way(session, other));
        all.iter().filter(counts).cloned().collect()
    }

    /// The version under which a host is told this state of a folder.
    ///
    /// A state can come back, as when a change is undone. It then has another version, so that no
    /// report from before the change passes for current.
    pub(crate) fn tell(&self, enrolment: &str, folder: &StorePath, state: String) -> String {
        let mut by_enrolment = self.by_enrolment.lock();
        let told = &mut by_enrolment.entry(enrolment.to_owned()).or_default().told;
        if told.len() >= MAX_FOLDERS {
            told.clear();
        }
        let (last, count) = told.entry(folder.clone()).or_default();
        if *last != state {
            (*last, *count) = (state, *count + 1);
            self.changes.send_replace(());
        }
        format!("\"{last}-{count}\"")
    }

    /// What [`tell`](Self::tell) has last returned, if that was for this state.
    pub(crate) fn told(&self, enrolment: &str, folder: &StorePath, state: &str) -> Option<String> {
        let by_enrolment = self.by_enrolment.lock();
        let (last, count) = by_enrolment.get(enrolment)?.told.get(folder)?;
        (last == state).then(|| format!("\"{last}-{count}\""))
    }

    fn insert(&self, enrolment: &str, mut report: Report, link: Link) -> Arc<Report> {
        let Report {
            agent,
            instance,
            error,
            files,
            ..
        } = &mut report;
        let of_files = files
            .iter_mut()
            .flat_map(|file| file.error.iter_mut().chain([&mut file.remote]));
        for text in of_files.chain(error).chain([agent, instance]) {
            *text = plain_line(text);
        }
        let report = Arc::new(report);

        let mut by_enrolment = self.by_enrolment.lock();
        let sessions = &mut by_enrolment
            .entry(enrolment.to_owned())
            .or_default()
            .sessions;
        let last = sessions
            .iter()
            .find(|other| other.report.process == report.process);
        if last.is_some_and(|last| last.report.sequence > report.sequence) {
            return report;
        }
        let is_new = last.is_none();
        sessions.retain(|other| {
            let is_twin = other.report.instance == report.instance;
            // It may be a clone of this host, or this host before it lost power.
            if let (true, Link::Held(challenge)) = (is_twin && is_new, &other.link) {
                challenge.cancel();
            }
            other.report.process != report.process && (!is_twin || other.is_alive())
        });
        if sessions.len() >= MAX_PROCESSES {
            sessions.remove(sessions.iter().position(|it| !it.is_alive()).unwrap_or(0));
        }
        sessions.push(Session {
            report: Arc::clone(&report),
            link,
        });
        self.changes.send_replace(());
        report
    }
}

impl Session {
    pub(crate) fn is_watching(&self) -> bool {
        !matches!(self.link, Link::Once(_))
    }

    /// Whether it is a watching agent that still runs.
    pub(crate) fn is_alive(&self) -> bool {
        self.is_watching() && self.presence() == Presence::Here
    }

    pub(crate) fn presence(&self) -> Presence {
        match self.link {
            Link::Held(_) => Presence::Here,
            Link::Once(_) if self.silence() < SILENCE => Presence::Here,
            Link::Answered(_) if self.silence() < TIME_TO_RETURN => Presence::Here,
            Link::Withdrawn(_) if self.silence() < TIME_TO_REPLACE => Presence::Returning,
            _ => Presence::Gone,
        }
    }

    pub(crate) fn last_seen(&self) -> SystemTime {
        match self.link {
            Link::Held(_) => SystemTime::now(),
            Link::Once(time) | Link::Answered(time) | Link::Withdrawn(time) => time,
        }
    }

    fn silence(&self) -> Duration {
        self.last_seen().elapsed().unwrap_or_default()
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut by_enrolment = self.reports.by_enrolment.lock();
        let mut sessions = by_enrolment
            .get_mut(self.enrolment)
            .into_iter()
            .flat_map(|it| &mut it.sessions);
        if let Some(own) = sessions.find(|it| Arc::ptr_eq(&it.report, &self.report)) {
            let end = if self.is_answered {
                Link::Answered
            } else {
                Link::Withdrawn
            };
            own.link = end(SystemTime::now());
            self.reports.changes.send_replace(());
        }
    }
}

/// A host's text goes to terminals and into Terraform's errors. It cannot start a line there, move
/// the cursor or turn the direction of writing.
fn plain_line(text: &str) -> String {
    let is_special = |it: char| {
        it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .take(MAX_TEXT_CHARS)
        .map(|it| if is_special(it) { '\u{fffd}' } else { it })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_withdrawn_report_that_arrives_late_does_not_end_the_next() {
        let report = |sequence| Report {
            agent: String::new(),
            process: 1,
            sequence,
            instance: String::new(),
            error: None,
            files: Vec::new(),
        };
        let reports = Reports::default();
        let _next = reports.hold("host", report(2));
        drop(reports.hold("host", report(1)));
        assert!(reports.of("host")[0].is_alive());
    }
}
