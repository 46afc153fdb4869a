//! What one request adds to the record.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::log::{Audit, AuditError};
use super::search::AuditEvent;
use super::stream::{Kind, OpenLines};
use crate::access::Caller;
use crate::config::AuditConfig;
use crate::store::StorePath;

const MAX_NAME_CHARS: usize = 256;

/// What a request or a command does, and to what.
#[derive(Clone, Default)]
pub(crate) struct Subject {
    pub(crate) action: &'static str,
    pub(crate) path: Option<StorePath>,
    pub(crate) destination: Option<StorePath>,
    /// See [`AuditEvent::subject`].
    pub(crate) name: Option<String>,
    /// A revocation or a renewal is carried out even if it cannot be put on record.
    pub(crate) may_go_unrecorded: bool,
}

/// Clones share it. Without `[audit]`, it is empty and each call does nothing.
#[derive(Clone, Default)]
pub(crate) struct AuditEntry(Option<Arc<Mutex<Progress>>>);

struct Progress {
    audit: Arc<Audit>,
    size: u64,
    caller: AuditEvent,
    /// Without it, the request is not audited.
    subject: Option<Subject>,
    begun: Option<OpenLines>,
}

impl Subject {
    pub(crate) fn new(action: &'static str) -> Self {
        Self {
            action,
            ..Self::default()
        }
    }

    pub(crate) fn at(mut self, path: &StorePath) -> Self {
        self.path = Some(path.clone());
        self
    }

    pub(crate) fn named(mut self, name: impl ToString) -> Self {
        self.name = Some(name.to_string().chars().take(MAX_NAME_CHARS).collect());
        self
    }

    pub(crate) fn allow_unrecorded(mut self) -> Self {
        self.may_go_unrecorded = true;
        self
    }

    /// A copy or a move has a line for each end.
    pub(super) fn events(self, caller: AuditEvent) -> Vec<AuditEvent> {
        let first = AuditEvent {
            action: self.action.to_owned(),
            path: self.path.as_ref().map(StorePath::to_text),
            to: self.destination.as_ref().map(StorePath::to_text),
            subject: self.name,
            ..caller
        };
        let second = first.to.is_some().then(|| AuditEvent {
            path: first.to.clone(),
            from: first.path.clone(),
            to: None,
            ..first.clone()
        });
        [first].into_iter().chain(second).collect()
    }
}

impl AuditEntry {
    pub(crate) fn new(audit: &Arc<Audit>, config: &AuditConfig, client: IpAddr) -> Self {
        let caller = AuditEvent {
            client: Some(client.to_canonical()),
            ..AuditEvent::default()
        };
        Self(Some(Arc::new(Mutex::new(Progress {
            audit: Arc::clone(audit),
            size: config.size.0,
            caller,
            subject: None,
            begun: None,
        }))))
    }

    pub(crate) fn set_caller(&self, caller: &Caller, serial: Option<&String>) {
        self.set_claimed_caller(|| caller.to_string(), serial);
    }

    pub(crate) fn set_claimed_caller(&self, who: impl FnOnce() -> String, serial: Option<&String>) {
        if let Some(progress) = &self.0 {
            let caller = &mut progress.lock().caller;
            // A stranger's certificate can have any name and serial.
            let shortened = |text: &str| text.chars().take(MAX_NAME_CHARS).collect();
            caller.who = Some(shortened(&who()));
            caller.serial = serial.map(|serial| shortened(serial));
        }
    }

    /// Says what to record if the request is refused, or once it begins.
    pub(crate) fn describe(&self, subject: Subject) {
        if let Some(progress) = &self.0 {
            progress.lock().subject = Some(subject);
        }
    }

    /// Call it when the request has passed its checks, and before it has any effect. So a crash
    /// cannot leave a change that is not on record.
    pub(crate) fn begin(&self) -> Result<(), AuditError> {
        let Some(progress) = &self.0 else {
            return Ok(());
        };
        let mut progress = progress.lock();
        let Some(subject) = progress.subject.take() else {
            return Ok(());
        };
        let may_go_unrecorded = subject.may_go_unrecorded;
        match progress.write(Kind::Access, subject, None) {
            Ok(lines) => progress.begun = Some(lines),
            Err(error) if !may_go_unrecorded => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    pub(crate) fn begin_with(&self, subject: Subject) -> Result<(), AuditError> {
        self.describe(subject);
        self.begin()
    }

    /// Call it before content is sent. After an error, it must not be.
    pub(crate) fn record_read(&self, status: u16) -> Result<(), AuditError> {
        let Some(progress) = &self.0 else {
            return Ok(());
        };
        let mut progress = progress.lock();
        let kind = match progress.caller.who {
            Some(_) => Kind::Access,
            None => Kind::Refusals,
        };
        match progress.subject.take() {
            Some(subject) => progress.write(kind, subject, Some(status)).map(drop),
            None => Ok(()),
        }
    }

    /// Completes the lines of a request that began, or else records its refusal.
    pub(crate) fn finish(&self, status: u16, is_refusal: bool) {
        let Some(progress) = &self.0 else {
            return;
        };
        let mut progress = progress.lock();
        if let Some(lines) = progress.begun.take() {
            // Without it, the lines say that the outcome is not known.
            let _ = lines.set_status(status);
        } else if let Some(subject) = progress.subject.take().filter(|_| is_refusal) {
            // Health reports the failure, and the request is refused anyway.
            let _ = progress.write(Kind::Refusals, subject, Some(status));
        }
    }
}

impl Progress {
    fn write(
        &mut self,
        kind: Kind,
        subject: Subject,
        status: Option<u16>,
    ) -> Result<OpenLines, AuditError> {
        let caller = AuditEvent {
            status,
            ..std::mem::take(&mut self.caller)
        };
        self.audit.add(kind, &mut subject.events(caller), self.size)
    }
}
