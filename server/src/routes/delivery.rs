//! Compares what the hosts have reported with what the server has for them now.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use davkeep_client::hosts::{Delivery, FileReport, FileStatus, HostStatus};
use davkeep_client::routes::ABSENT_ETAG;

use super::context::{Context, Settings};
use super::folder_state::Folder;
use crate::access::{Caller, Rights};
use crate::enrolments::Enrolment;
use crate::reports::{Presence, Session};
use crate::store::{Entry, StorePath};

type Verdict = (Delivery, Option<String>);

/// One name, and its enrolments that are not revoked, oldest first.
pub(super) struct Host {
    pub(super) name: String,
    pub(super) enrolments: Vec<Arc<Enrolment>>,
}

/// One look at the hosts. It reads each path once, however many hosts pull it.
pub(super) struct Survey<'a> {
    context: &'a Context,
    settings: Arc<Settings>,
    /// Whether even the latest edit on disk is seen.
    rereads: bool,
    entries: HashMap<StorePath, Option<Entry>>,
    /// By the folder, and by what of it a host may read.
    folders: HashMap<(StorePath, Vec<StorePath>), Option<String>>,
}

/// One process on a host.
pub(super) struct Agent {
    enrolment: String,
    rights: Arc<Rights>,
    pub(super) session: Session,
}

impl Host {
    /// Those that have enrolled, by name.
    pub(super) fn all(context: &Context, settings: &Settings) -> BTreeMap<String, Self> {
        Self::collect(context, settings, true)
    }

    /// Those that have only been invited, by name.
    pub(super) fn invited(context: &Context, settings: &Settings) -> BTreeMap<String, Self> {
        let enrolled = Self::all(context, settings);
        let mut hosts = Self::collect(context, settings, false);
        hosts.retain(|name, _| !enrolled.contains_key(name));
        hosts
    }

    fn collect(
        context: &Context,
        settings: &Settings,
        is_enrolled: bool,
    ) -> BTreeMap<String, Self> {
        let mut enrolments = context.enrolments.all();
        enrolments.retain(|it| {
            it.is_enrolled() == is_enrolled
                && !it.is_revoked(settings.policy.verifier.revocations())
        });
        enrolments.sort_by(|one, other| one.id.cmp(&other.id));
        let mut hosts = BTreeMap::new();
        for enrolment in enrolments {
            let name = &enrolment.name;
            let host = hosts
                .entry(name.clone())
                .or_insert_with(|| Self::not_enrolled(name));
            host.enrolments.push(enrolment);
        }
        hosts
    }

    pub(super) fn not_enrolled(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            enrolments: Vec::new(),
        }
    }

    pub(super) fn groups(&self, settings: &Settings) -> BTreeSet<String> {
        let groups_of = |it: &Arc<Enrolment>| {
            settings
                .policy
                .rights
                .groups_of_host(&self.name, &it.groups)
        };
        self.enrolments.last().map(groups_of).unwrap_or_default()
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(context: &'a Context, settings: &Arc<Settings>, rereads: bool) -> Self {
        Self {
            context,
            settings: Arc::clone(settings),
            rereads,
            entries: HashMap::new(),
            folders: HashMap::new(),
        }
    }

    /// How many hosts are in each state.
    pub(super) async fn count(mut self) -> BTreeMap<Delivery, usize> {
        let mut counts = BTreeMap::from(Delivery::ALL.map(|state| (state, 0)));
        for host in Host::all(self.context, &self.settings).values() {
            *counts
                .entry(self.status(host, &[]).await.state)
                .or_default() += 1;
        }
        counts
    }

    /// If there are `paths`, only what the host pulls of them counts.
    pub(super) async fn status(&mut self, host: &Host, paths: &[StorePath]) -> HostStatus {
        let agents = self.agents(host);
        let mut verdicts = Vec::from_iter(self.why_silent(host));
        let mut files = Vec::new();
        for agent in &agents {
            let report = &agent.session.report;
            let own = report
                .files
                .iter()
                .filter(|file| !is_passing_copy(agent, file, &agents));
            let before = files.len();
            for file in own {
                if paths.is_empty() {
                    files.push(file_status(
                        file.remote.clone(),
                        self.judge(agent, file, None).await,
                    ));
                }
                for path in paths.iter().filter(|path| concerns(file, path)) {
                    // A host's folder has only what that host may read, or could read before.
                    if !file.remote.ends_with('/')
                        || agent.rights.may_see(path, true)
                        || file.kept.iter().any(|kept| overlaps(kept, path))
                        || (agent.session.is_alive() && !self.is_fresh(agent, file).await)
                    {
                        files.push(file_status(
                            path.to_text(),
                            self.judge(agent, file, Some(path)).await,
                        ));
                    }
                }
            }
            if paths.is_empty() && (files.len() > before || report.files.is_empty()) {
                verdicts.extend(why_absent(&agent.session));
                verdicts.extend(
                    report
                        .error
                        .clone()
                        .map(|error| (Delivery::Failing, Some(error))),
                );
            }
        }
        verdicts.extend(files.iter().map(|file| (file.state, file.error.clone())));
        let worst = verdicts.into_iter().rev().max_by_key(|(state, _)| *state);
        let (state, error) = worst.unwrap_or((Delivery::Current, None));
        let latest = agents
            .iter()
            .map(|it| &it.session)
            .max_by_key(|it| it.last_seen());
        HostStatus {
            name: host.name.clone(),
            groups: host.groups(&self.settings),
            state,
            error,
            last_seen: latest
                .map(|it| humantime::format_rfc3339_seconds(it.last_seen()).to_string()),
            agent: latest.map(|it| it.report.agent.clone()),
            files,
        }
    }

    /// Whether a host may read `path`, and has not said what it has of it since that changed.
    pub(super) async fn is_silent_on(&mut self, host: &Host, path: &StorePath) -> bool {
        let agents = self.agents(host);
        let mut is_silent = agents.is_empty();
        for agent in &agents {
            let files = agent.session.report.files.iter();
            for file in files.filter(|it| concerns(it, path)) {
                is_silent |= !self.is_fresh(agent, file).await;
            }
        }
        let may_read = |it: &Arc<Enrolment>| self.rights_of(host, it).may_read(path);
        is_silent && host.enrolments.last().is_some_and(may_read)
    }

    fn rights_of(&self, host: &Host, enrolment: &Enrolment) -> Arc<Rights> {
        let caller = Caller::with_certificate(&host.name);
        let rights = &self.settings.policy.rights;
        rights.of_host(caller, enrolment.groups.clone())
    }

    /// A machine that has been installed again no longer counts, unless its old agent still runs.
    pub(super) fn agents(&self, host: &Host) -> Vec<Agent> {
        let mut agents = Vec::new();
        for (age, enrolment) in host.enrolments.iter().rev().enumerate() {
            let rights = self.rights_of(host, enrolment);
            let sessions = self.context.reports.of(&enrolment.id).into_iter();
            agents.extend(
                sessions
                    .filter(|it| age == 0 || it.is_alive())
                    .map(|session| Agent {
                        enrolment: enrolment.id.clone(),
                        rights: Arc::clone(&rights),
                        session,
                    }),
            );
        }
        agents
    }

    /// Whether a report is about what the server has for that agent now.
    pub(super) async fn is_fresh(&mut self, agent: &Agent, file: &FileReport) -> bool {
        let (Ok(path), Some(version)) = (StorePath::from_text(&file.remote), &file.version) else {
            return false;
        };
        if !file.remote.ends_with('/') {
            let etag = self
                .entry(&path)
                .await
                .map_or(ABSENT_ETAG.to_owned(), |it| it.etag());
            return agent.rights.may_read(&path) && etag == *version;
        }
        let key = (path.clone(), agent.rights.readable_tops(&path));
        if !self.folders.contains_key(&key) {
            let folder = Folder::look(
                self.context,
                &self.settings,
                &agent.rights,
                &path,
                self.rereads,
            );
            self.folders
                .insert(key.clone(), folder.await.ok().map(|it| it.state()));
        }
        let state = self.folders[&key].as_ref();
        let told =
            state.and_then(|state| self.context.reports.told(&agent.enrolment, &path, state));
        told.as_ref() == Some(version)
    }

    pub(super) async fn entry(&mut self, path: &StorePath) -> Option<&Entry> {
        if !self.entries.contains_key(path) {
            let file = self.context.files.store().read(path).await.ok().flatten();
            self.entries
                .insert(path.clone(), file.map(|file| file.entry));
        }
        self.entries[path].as_ref()
    }

    fn why_silent(&self, host: &Host) -> Option<Verdict> {
        let Some(newest) = host.enrolments.last().filter(|it| it.is_enrolled()) else {
            return because(Delivery::Unknown, "it has not enrolled, or is revoked");
        };
        if let Some(reason) = self
            .context
            .enrolments
            .why_ended(newest, &self.settings.policy)
        {
            return because(Delivery::Offline, format!("{reason}; invite it again"));
        }
        if self.context.reports.of(&newest.id).is_empty() {
            let reason = "it has not reported since the server started; it may be off, or its agent is of 0.1";
            return because(Delivery::Unknown, reason);
        }
        None
    }

    /// `path` is the one that the caller has asked about.
    async fn judge(
        &mut self,
        agent: &Agent,
        file: &FileReport,
        path: Option<&StorePath>,
    ) -> Verdict {
        let remote = &file.remote;
        let pending = |reason: String| (Delivery::Pending, Some(reason));
        if let Some(verdict) = why_absent(&agent.session) {
            return verdict;
        }
        let is_fresh = self.is_fresh(agent, file).await;
        // A failure with an older version may be mended by the new one.
        if file.error.is_some() && (is_fresh || file.version.is_none()) {
            return (Delivery::Failing, file.error.clone());
        }
        if !is_fresh && !agent.session.is_watching() {
            let instance = &agent.session.report.instance;
            return pending(format!(
                "the pull for {instance} has not run since {remote} changed"
            ));
        }
        if !is_fresh {
            return pending(format!("the latest change of {remote} has not arrived yet"));
        }
        if file.is_busy {
            return pending(format!("a pull or the hook of {remote} is under way"));
        }
        if let Some(path) = path
            && self.entry(path).await.is_none()
        {
            return (
                Delivery::Failing,
                Some(format!("the server has no {}", path.to_text())),
            );
        }
        let is_asked = |kept: &&String| path.is_none_or(|path| overlaps(kept, path));
        match file
            .kept
            .iter()
            .find(is_asked)
            .filter(|_| remote.ends_with('/'))
        {
            Some(kept) => pending(format!(
                "it keeps {kept:?}, which the server no longer has for it, until remove_after is over"
            )),
            None => (Delivery::Current, None),
        }
    }
}

/// Whether an agent's entry pulls `path`, or a part of it.
pub(super) fn concerns(file: &FileReport, path: &StorePath) -> bool {
    StorePath::from_text(&file.remote).is_ok_and(|remote| {
        path.contains(&remote) || (file.remote.ends_with('/') && remote.contains(path))
    })
}

fn overlaps(remote: &str, path: &StorePath) -> bool {
    StorePath::from_text(remote).is_ok_and(|remote| path.overlaps(&remote))
}

/// Someone has pulled by hand, with no hook, what a watching agent of that host pulls too.
fn is_passing_copy(agent: &Agent, file: &FileReport, all: &[Agent]) -> bool {
    let watchers = all.iter().filter(|other| other.session.is_watching());
    let mut watched = watchers.flat_map(|other| &other.session.report.files);
    let covers = |other: &FileReport| {
        other.remote == file.remote
            || (other.remote.ends_with('/') && file.remote.starts_with(&other.remote))
    };
    !agent.session.is_watching() && !file.has_hook && watched.any(covers)
}

fn why_absent(session: &Session) -> Option<Verdict> {
    let instance = &session.report.instance;
    match session.presence() {
        Presence::Here => None,
        Presence::Returning => because(Delivery::Pending, "its agent is reconnecting"),
        Presence::Gone if session.is_watching() => because(
            Delivery::Offline,
            format!("the agent for {instance} has stopped, or cannot reach the server"),
        ),
        Presence::Gone => because(
            Delivery::Offline,
            format!("the pull for {instance} has not run for two hours"),
        ),
    }
}

fn because(state: Delivery, reason: impl Into<String>) -> Option<Verdict> {
    Some((state, Some(reason.into())))
}

fn file_status(remote: String, (state, error): Verdict) -> FileStatus {
    FileStatus {
        remote,
        state,
        error,
    }
}
