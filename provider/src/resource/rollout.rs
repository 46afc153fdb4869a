//! `resource "remotefs_rollout"`: waits until hosts have some files, and their hooks have succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use davkeep_client::hosts::{Delivery, GROUP_PREFIX, HostStatus, HostsQuery};
use tokio::time::{Instant, sleep, timeout};

use super::location;
use crate::endpoint::{self, ConnectedPlace, EndpointBlocks, Endpoints, LocationConfig};
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Map, Model, Object, Plan, PlanRequest,
    Resource, Result, Set, flatten, model, optional, required,
};
use crate::remote::{self, RemotePath};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the server holds one request. It answers earlier if all hosts are current.
const HOLD: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
/// How long an answer may take beyond its hold.
const PATIENCE: Duration = Duration::from_secs(15);
/// A host that does not pull a path gets this long to load a new configuration.
const TIME_TO_RELOAD: Duration = Duration::from_secs(3);
const MOST_NAMED: usize = 50;

model! {
    pub(crate) struct RolloutModel {
        files: Attr<Map<String>> = required("Each path, with the `revision` of the resource that writes it. A change waits again."),
        hosts: Attr<Set<String>> = required("The names of hosts, or `group:NAME` for a group's enrolled members."),
        except: Attr<Set<String>> = optional("The names of hosts that are known to be away."),
        timeout: Attr<String> = optional("How long to wait, such as `2m`. The default is `5m`.").checked(endpoint::duration),
        endpoint: EndpointBlocks = flatten().without(EndpointBlocks::names().sftp),
    }
}

pub(crate) struct Rollout {
    endpoints: Arc<Endpoints>,
}

/// One rollout's question to its server.
struct Question {
    place: ConnectedPlace,
    query: HostsQuery,
    files: Vec<ConnectedPlace>,
}

impl RolloutModel {
    fn location(&self) -> LocationConfig {
        location::new(&Attr::Known("/".to_owned()), &self.endpoint)
    }

    fn paths(&self) -> Result<Vec<RemotePath>> {
        let keys = self.files.known().into_iter().flat_map(BTreeMap::keys);
        let paths: Result<_, String> = keys.map(|key| key.parse()).collect();
        paths.map_err(|reason| {
            Diagnostic::error("each key of files must be a path", reason).at(Self::names().files)
        })
    }
}

impl Rollout {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
        }
    }
}

impl Block for Rollout {
    type Model = RolloutModel;

    const NAME: &str = "remotefs_rollout";
    const DESCRIPTION: &str = "Waits until enrolled hosts have some files of a davkeep server, and \
        their hooks have succeeded. It changes nothing.";

    fn validate(&self, config: &RolloutModel) -> Result<()> {
        let names = RolloutModel::names();
        if config.paths()?.is_empty() && config.files.is_known() {
            return Err(
                Diagnostic::error("files is empty", "Name the paths to wait for.").at(names.files),
            );
        }
        for (name, set, prefix) in [
            (names.hosts, &config.hosts, GROUP_PREFIX),
            (names.except, &config.except, ""),
        ] {
            let is_valid = |member: &Attr<String>| match member {
                Attr::Known(word) => {
                    davkeep_certs::is_valid_name(word.strip_prefix(prefix).unwrap_or(word))
                }
                other => other.is_unknown(),
            };
            if !set.known().is_none_or(|set| set.0.iter().all(is_valid)) {
                let advice = "A host's name has lower-case letters, digits and . _ @ -. Only hosts takes a group, as \"group:app\".";
                return Err(Diagnostic::error(format!("invalid {name}"), advice).at(name));
            }
        }
        config.location().validate()
    }
}

#[async_trait]
impl Resource for Rollout {
    /// It only warns. A host that has fallen behind is no reason to change anything.
    async fn read(
        &self,
        prior: Object<RolloutModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<RolloutModel>>> {
        if let Ok(Some(place)) = self.endpoints.find_stored(&prior.state.location()) {
            let question = Question::new(place, &prior.state)?;
            match question.ask(Duration::ZERO).await {
                Ok(hosts) => {
                    let advice = "The apply does not wait for them, unless this rollout changes. `davkeep hosts` shows them.";
                    if let Some(behind) = question.describe_behind(&hosts, advice) {
                        diagnostics.add(behind.into_warning());
                    }
                }
                Err(error) => diagnostics.add(question.cannot(error).into_warning()),
            }
        }
        Ok(Some(prior))
    }

    /// Another server is refused now, before the apply has written anything.
    async fn plan(
        &self,
        request: PlanRequest<RolloutModel>,
        _: &Diagnostics,
    ) -> Result<Plan<RolloutModel>> {
        let mut state = request.proposed;
        match &request.prior {
            Some(prior) => location::keep_spelling(
                &prior.location(),
                &mut prior.location().path,
                &mut state.endpoint,
            )?,
            None => {
                if let Ok(Some(place)) = self.endpoints.find(&state.location())
                    && let Ok(Err(error)) =
                        timeout(PATIENCE, async { place.api()?.health().await }).await
                    && !error.is_temporary()
                {
                    return Err(place.cannot("wait for the hosts of")(error).with_way_to_destroy());
                }
            }
        }
        Ok(Plan {
            state,
            private: request.private,
            requires_replace: Vec::new(),
        })
    }

    /// After an error the prior state stays, so the next apply waits again.
    async fn apply(
        &self,
        request: ApplyRequest<RolloutModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<RolloutModel>> {
        let state = &request.planned.state;
        let limit = state
            .timeout
            .as_deref()
            .and_then(|text| endpoint::duration(text).ok());
        let question = Question::new(self.endpoints.place(&state.location())?, state)?;
        let waited = question.wait(limit.unwrap_or(DEFAULT_TIMEOUT));
        let hosts = request
            .stop
            .run_with_grace(Duration::ZERO, waited)
            .await
            .ok_or_else(|| {
                Diagnostic::error(
                    "interrupted",
                    "The hosts may not have the files yet. The next apply waits again.",
                )
            })??;
        question.warn_of_absent(&hosts, diagnostics).await;
        Ok(request.planned)
    }

    async fn delete(&self, _: Object<RolloutModel>, _: &Diagnostics) -> Result<()> {
        Ok(())
    }
}

impl Question {
    fn new(place: ConnectedPlace, state: &RolloutModel) -> Result<Self> {
        let words = |set: &Attr<Set<String>>| -> Vec<String> {
            let members = set.known().into_iter().flat_map(|set| &set.0);
            members.filter_map(Attr::known).cloned().collect()
        };
        let files = Vec::from_iter(state.paths()?.iter().map(|path| place.below(path)));
        let query = HostsQuery {
            hosts: Some(words(&state.hosts)),
            except: words(&state.except).into_iter().collect(),
            paths: files.iter().map(ConnectedPlace::server_path).collect(),
            invited: false,
        };
        Ok(Self {
            place,
            query,
            files,
        })
    }

    async fn ask(&self, hold: Duration) -> remote::Result<Vec<HostStatus>> {
        let answer = timeout(hold + PATIENCE, self.place.api()?.hosts(&self.query, hold)).await;
        answer.unwrap_or_else(|_| {
            Err(remote::Error::temporary(
                "the server does not answer",
                "Check that it runs.",
            ))
        })
    }

    async fn wait(&self, limit: Duration) -> Result<Vec<HostStatus>> {
        let deadline = Instant::now() + limit;
        let mut unpulled_since = None;
        let tags = self.tags().await;
        loop {
            let next = Instant::now() + PAUSE;
            let answer = self
                .ask(HOLD.min(deadline.saturating_duration_since(Instant::now())))
                .await;
            let is_over = Instant::now() >= deadline;
            match answer {
                Err(error) if is_over || !error.is_temporary() => return Err(self.cannot(error)),
                Err(_) => {}
                Ok(hosts) => {
                    let advice = "The files stay as they were written. Mend the cause, and apply again, which waits again. \
                        If a host is known to be away, list it in except.";
                    match (
                        self.describe_behind(&hosts, advice),
                        self.describe_unpulled(&hosts),
                    ) {
                        (None, None) => return self.check_unchanged(tags).await.map(|()| hosts),
                        (Some(error), _) | (None, Some(error)) if is_over => return Err(error),
                        (None, Some(error))
                            if unpulled_since.get_or_insert_with(Instant::now).elapsed()
                                >= TIME_TO_RELOAD =>
                        {
                            return Err(error);
                        }
                        _ => {}
                    }
                }
            }
            sleep(next.min(deadline).saturating_duration_since(Instant::now())).await;
        }
    }

    /// Only a group's enrolled members were waited for.
    async fn warn_of_absent(mut self, enrolled: &[HostStatus], diagnostics: &Diagnostics) {
        self.query.invited = true;
        let invited = self.ask(Duration::ZERO).await.unwrap_or_default();
        let words = self.query.hosts.iter().flatten();
        for group in words.filter_map(|word| word.strip_prefix(GROUP_PREFIX)) {
            let is_member = |host: &&HostStatus| host.groups.contains(group);
            if !enrolled.iter().any(|host| is_member(&host)) {
                diagnostics.add(Diagnostic::warning(
                    format!("the group {group} has no enrolled member to wait for"),
                    "That is as expected before its machines have booted. Otherwise check its name.",
                ));
            } else if let Some(absent) = list(
                format!(
                    "the rollout has not waited for members of {group} that have never enrolled"
                ),
                invited
                    .iter()
                    .filter(is_member)
                    .map(|host| host.name.clone())
                    .collect(),
                "That is as expected before their machines have booted. Otherwise look at their first boot.",
            ) {
                diagnostics.add(absent.into_warning());
            }
        }
    }

    /// The ETag of each file. A folder has none, nor has a file that this client may not read.
    async fn tags(&self) -> Vec<Option<String>> {
        let mut tags = Vec::new();
        for file in &self.files {
            let probe = file.remote.probe(&file.path).await;
            tags.push(probe.ok().and_then(|probe| probe.tag));
        }
        tags
    }

    /// Hosts that are current for a file which someone has rolled back say nothing about ours.
    async fn check_unchanged(&self, before: Vec<Option<String>>) -> Result<()> {
        let now = self.tags().await;
        let changed = self.files.iter().zip(before.iter().zip(&now));
        let changed = changed.filter(|(_, (before, now))| before.is_some() && before != now);
        list(
            "a file changed on the server during the rollout".to_owned(),
            changed.map(|(file, _)| file.url.clone()).collect(),
            "The hosts do not have what this apply wrote. Plan again to see what differs.",
        )
        .map_or(Ok(()), Err)
    }

    fn describe_behind(&self, hosts: &[HostStatus], advice: &str) -> Option<Diagnostic> {
        let mut behind: Vec<&HostStatus> = hosts.iter().filter(|host| !host.is_current()).collect();
        behind.sort_by_key(|host| host.state == Delivery::Pending);
        let summary = format!(
            "{} of {} host(s) are not current for {}",
            behind.len(),
            hosts.len(),
            self.query.paths.join(", ")
        );
        list(
            summary,
            behind.iter().map(ToString::to_string).collect(),
            advice,
        )
    }

    /// A group's member need not pull each path. A named host must.
    fn describe_unpulled(&self, hosts: &[HostStatus]) -> Option<Diagnostic> {
        let is_named = |host: &&HostStatus| {
            self.query
                .hosts
                .iter()
                .flatten()
                .any(|word| *word == host.name)
        };
        let mut lines = Vec::new();
        for path in &self.query.paths {
            let lacks = |host: &&HostStatus| host.files.iter().all(|file| file.remote != *path);
            let named = hosts.iter().filter(is_named).filter(lacks);
            let named: Vec<String> = named
                .map(|host| format!("{} does not pull {path}", host.name))
                .collect();
            if named.is_empty() && !hosts.is_empty() && hosts.iter().all(|host| lacks(&host)) {
                lines.push(format!("no member pulls {path}"));
            }
            lines.extend(named);
        }
        let advice = "Check the path, the hosts' pull.toml, and that a rule lets them read it.";
        list(
            "the rollout waits for a file that is not pulled".to_owned(),
            lines,
            advice,
        )
    }

    fn cannot(&self, error: remote::Error) -> Diagnostic {
        self.place.cannot("wait for the hosts of")(error)
    }
}

/// `None` if there are no lines.
fn list(summary: String, mut lines: Vec<String>, advice: &str) -> Option<Diagnostic> {
    if lines.len() > MOST_NAMED {
        let others = lines.split_off(MOST_NAMED).len();
        lines.push(format!("and {others} more"));
    }
    (!lines.is_empty())
        .then(|| Diagnostic::error(summary, format!("{}\n\n{advice}", lines.join("\n"))))
}
