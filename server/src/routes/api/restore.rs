//! `/.davkeep/restore`: makes an old version the file's content again, as an ordinary change.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use davkeep_client::RestoreRequest;
use http::{HeaderMap, StatusCode};

use super::ApiCall;
use crate::audit::Subject;
use crate::config::HistoryConfig;
use crate::files::{
    Change, Content, Digests, FileError, FileRequest, Files, Preconditions, WantedMode,
};
use crate::http::conditions::Conditions;
use crate::http::{Refusal, Response, reply};
use crate::routes::context::blocking;
use crate::store::{StorePath, mode_without_acl};

const PIECE_SIZE: usize = 1 << 20;

pub(super) async fn restore(call: ApiCall) -> Result<Response, Refusal> {
    if !call.rights.caller.is_admin() {
        return Err(Refusal::forbidden("only admin may restore a version"));
    }
    let RestoreRequest { path, version } = call.json(r#"{"path": "/a", "version": 1}"#)?;
    let path = StorePath::from_listed(&path)?;
    call.audit
        .describe(Subject::new("restore").at(&path).named(version));
    let files = Arc::clone(&call.context.files);
    let history = files.history().clone();
    let wanted = path.clone();
    let Some(old) = blocking(move || Ok(history.open(&wanted, version)?)).await? else {
        let reason = format!(
            "{} has no version {version}; see `davkeep history`",
            path.to_text()
        );
        return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    };

    call.audit.begin()?;
    // The file's folders may have been deleted with it.
    let mut folder = StorePath::default();
    for name in path.parent().unwrap_or_default().names() {
        folder = folder.join(name)?;
        match files
            .change(request(&call, &folder), Change::CreateFolder)
            .await
        {
            Ok(_) | Err(FileError::AlreadyExists { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let request = request(&call, &path);
    let content = {
        let files = Arc::clone(&files);
        let request = Arc::clone(&request);
        blocking(move || copy(&files, &request, old)).await?
    };
    files
        .change(request, Change::Write(Box::new(content)))
        .await?;
    tracing::info!({ path = path.to_text(), version, by = %call.rights.caller }, "restored");
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn request(call: &ApiCall, path: &StorePath) -> Arc<FileRequest> {
    let config = &call.settings.config;
    Arc::new(FileRequest {
        rights: Arc::clone(&call.rights),
        path: path.clone(),
        names_folder: false,
        preconditions: Preconditions {
            version: Box::new(Conditions::of(&HeaderMap::new())),
            lists: Vec::new(),
        },
        limits: config.limits.clone(),
        checks_ignition: call.context.checks_ignition(&call.settings),
        history: Some(HistoryConfig::for_restore(config.history.as_ref())),
        audit: call.audit.clone(),
    })
}

fn copy(files: &Files, request: &FileRequest, mut old: File) -> Result<Content, Refusal> {
    let mode = WantedMode::IfNew(mode_without_acl(&old)?);
    let mut content = Content::new(mode, Digests::default());
    let mut piece = vec![0; PIECE_SIZE];
    while let length @ 1.. = old.read(&mut piece)? {
        files.append(request, &mut content, &piece[..length])?;
    }
    Ok(content)
}
