//! `/.davkeep/host/report`, `hosts` and `copies`: agents report, and others ask how they stand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davkeep_client::hosts::{Copies, GROUP_PREFIX, HostStatus, HostsQuery, Report};
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::ApiCall;
use crate::enrolments::{Enrolment, EnrolmentError};
use crate::http::{Refusal, Response, reply};
use crate::routes::delivery::{Host, Survey, concerns};
use crate::store::StorePath;

/// Reports that come within this time share one look at all hosts.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// An enrolment or an edit on disk wakes no request.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// After a start of the server, each watching agent has pulled and reported within this time.
const TIME_TO_REPORT: Duration = Duration::from_secs(20);
const MAX_PATHS: usize = 1000;

pub(super) async fn report(call: ApiCall) -> Result<Response, Refusal> {
    let enrolment = call.enrolment().ok_or(EnrolmentError::NotEnrolled)?;
    let report: Report = call.json("that of `davkeep pull`")?;
    let reports = &call.context.reports;
    if call.wait.is_zero() {
        reports.add(enrolment, report);
    } else {
        let mut hold = reports.hold(enrolment, report);
        tokio::select! {
            () = sleep(call.wait) => {}
            () = hold.challenge.cancelled() => {}
            () = call.context.stop.cancelled() => {}
        }
        hold.is_answered = true;
        drop(hold);
    }
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub(super) async fn list(mut call: ApiCall, query: HostsQuery) -> Result<Response, Refusal> {
    if query.paths.len() > MAX_PATHS {
        return Err(Refusal::bad_request(format!(
            "ask about at most {MAX_PATHS} paths"
        )));
    }
    let paths: Result<Vec<_>, _> = query
        .paths
        .iter()
        .map(|it| StorePath::from_text(it))
        .collect();
    let paths = paths?;
    let mut pauses = Pauses::new(&call);
    // Only the look that is the answer has to read the folders from the disk.
    let mut is_final = call.wait.is_zero();
    loop {
        call.settings = Arc::clone(&call.context.latest.borrow());
        let mut survey = Survey::new(&call.context, &call.settings, is_final);
        let mut statuses = Vec::new();
        for host in select(&call, &query)?.values() {
            statuses.push(survey.status(host, &paths).await);
        }
        let is_done = statuses.iter().all(HostStatus::is_current) || pauses.is_over(&call);
        if is_done && is_final {
            return Ok(reply::json(StatusCode::OK, &statuses));
        }
        is_final = is_done;
        if !is_done {
            pauses.pause(statuses.len()).await;
        }
    }
}

pub(super) async fn copies(call: ApiCall) -> Result<Response, Refusal> {
    let path = StorePath::from_text(&call.parameter("path").unwrap_or_default())?;
    call.rights.require_write(&path)?;
    let has_vanished = call.parameter("vanished").is_some();
    let is_kept = |kept: &String| StorePath::from_text(kept).is_ok_and(|kept| kept.contains(&path));
    let mut pauses = Pauses::new(&call);
    loop {
        let mut survey = Survey::new(&call.context, &call.settings, has_vanished);
        let mut copies = Copies::default();
        let is_starting = call.context.reports.started.elapsed() < TIME_TO_REPORT;
        let mut has_all_reports = true;
        let mut has_found = false;
        let mut hosts = Host::all(&call.context, &call.settings);
        if hosts.is_empty() || survey.entry(&path).await.is_some() {
            hosts.clear();
        } else if has_vanished && is_starting {
            // A restore may also have lost the records of the hosts that have the file.
            has_all_reports = false;
        }
        for host in hosts.values() {
            let mut has_copy = false;
            for agent in survey.agents(host) {
                for file in agent
                    .session
                    .report
                    .files
                    .iter()
                    .filter(|it| concerns(it, &path))
                {
                    // A single file may have been on the host before the server ever had one.
                    has_copy |= (has_vanished || file.remote.ends_with('/'))
                        && file.kept.iter().any(is_kept);
                    has_all_reports &=
                        !agent.session.is_alive() || survey.is_fresh(&agent, file).await;
                }
            }
            has_found |= has_copy;
            let is_silent = has_vanished && survey.is_silent_on(host, &path).await;
            match (has_copy, is_silent, may_see(&call, host)) {
                (false, false, _) => {}
                (_, _, false) => copies.others += 1,
                (true, _, true) => copies.hosts.push(host.name.clone()),
                (false, true, true) => copies.silent.push(host.name.clone()),
            }
        }
        if has_found || has_all_reports || pauses.is_over(&call) {
            return Ok(reply::json(StatusCode::OK, &copies));
        }
        pauses.pause(hosts.len()).await;
    }
}

/// The pauses between the looks of one held request.
struct Pauses {
    reports: watch::Receiver<()>,
    deadline: Instant,
}

impl Pauses {
    fn new(call: &ApiCall) -> Self {
        Self {
            reports: call.context.reports.changes(),
            deadline: Instant::now() + call.wait,
        }
    }

    fn is_over(&self, call: &ApiCall) -> bool {
        Instant::now() >= self.deadline || call.context.stop.is_cancelled()
    }

    /// A look at many hosts costs more, so it comes less often.
    async fn pause(&mut self, host_count: usize) {
        sleep(SHORTEST_PAUSE * (1 + host_count as u32 / 500)).await;
        tokio::select! {
            _ = self.reports.changed() => {}
            () = sleep_until(self.deadline.min(Instant::now() + LONGEST_PAUSE)) => {}
        }
    }
}

/// A named host is among them even before it has enrolled.
fn select(call: &ApiCall, query: &HostsQuery) -> Result<BTreeMap<String, Host>, Refusal> {
    let caller = &call.rights.caller;
    let mut hosts = Host::all(&call.context, &call.settings);
    if query.invited {
        hosts = Host::invited(&call.context, &call.settings);
        hosts.retain(|_, host| may_see(call, host));
    }
    hosts.retain(|name, _| !query.except.contains(name));
    if !call.rights.is_issuer() && call.enrolment().is_none() {
        return Err(Refusal::forbidden(format!(
            "this client is known as {caller}, and no [[issuer]] rule lets it see any host"
        )));
    }
    let Some(wanted) = &query.hosts else {
        hosts.retain(|_, host| may_see(call, host));
        return Ok(hosts);
    };
    let mut chosen = BTreeMap::new();
    for word in wanted.iter().filter(|word| !query.except.contains(*word)) {
        let group = word.strip_prefix(GROUP_PREFIX);
        davkeep_certs::check_name(group.unwrap_or(word))
            .map_err(|error| Refusal::bad_request(error.to_string()))?;
        let is_meant = |name: &String, host: &mut Host| match group {
            Some(group) => host.groups(&call.settings).contains(group),
            None => name == word,
        };
        let mut found: BTreeMap<String, Host> = hosts.extract_if(.., is_meant).collect();
        let may_ask = match group {
            Some(_) => call.rights.is_issuer(),
            None => call.rights.require_issuer_of(word).is_ok() || *word == caller.name,
        };
        if !may_ask || !found.values().all(|host| may_see(call, host)) {
            let whom = group.map_or(word.clone(), |group| format!("every member of {group}; `davkeep hosts group:{group}` on the server lists them. Widen the rule's names, or list the others in the rollout's except"));
            return Err(Refusal::forbidden(format!(
                "this client is known as {caller}, and no [[issuer]] rule lets it see {whom}"
            )));
        }
        chosen.append(&mut found);
        if group.is_none() && !query.invited {
            chosen
                .entry(word.clone())
                .or_insert_with(|| Host::not_enrolled(word));
        }
    }
    Ok(chosen)
}

fn may_see(call: &ApiCall, host: &Host) -> bool {
    let is_visible =
        |it: &Arc<Enrolment>| call.enrolment() == Some(&it.id) || call.requester().may_manage(it);
    host.enrolments.last().is_some_and(is_visible)
}
