//! `/.davkeep/links` on the mTLS listener.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{CACHE_CONTROL, ORIGIN};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{OwnCertificate, Rights};
use crate::http::body::LimitedBody;
use crate::links::table::{Link, hash};
use crate::routes::boot::LINKS;

use crate::http::reply::{self, JSON, Refusal, Request, Response};
use crate::routes::context::{Settings, Site};
use crate::store::StorePath;
use davkeep_api::ignition;

const DEFAULT_TTL: Duration = Duration::from_secs(3600);

/// The body of a POST, or of a PATCH, which reads only `ttl`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wish {
    #[serde(default)]
    path: String,
    ttl: Option<String>,
    uses: Option<u32>,
    #[serde(default)]
    in_url: bool,
}

pub(crate) struct Api {
    pub(crate) site: Arc<Site>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) rights: Arc<Rights>,
    pub(crate) certificate: Option<OwnCertificate>,
}

impl Api {
    pub(crate) async fn handle(self, request: Request) -> Result<Response, Refusal> {
        let ((head, body), limits) = (request.into_parts(), &self.settings.config.limits);
        // A page on any site can make a browser POST with its client certificate.
        if head.headers.contains_key(ORIGIN) {
            return Err(Refusal::forbidden(
                "links cannot be managed from a web page",
            ));
        }
        let body = LimitedBody::xml(body, limits)?.collect().await?;
        let store = Arc::clone(&self.site.store);
        let work = move |_: &_| {
            let wish = || {
                serde_json::from_slice::<Wish>(&body).map_err(|error| {
                    Refusal::bad_request(format!(
                        r#"the body must be JSON such as {{"path": "/a.ign", "ttl": "1h", "uses": 1}}: {error}"#
                    ))
                })
            };
            match (
                head.method.as_str(),
                head.uri.path()[LINKS.len()..].trim_start_matches('/'),
            ) {
                ("POST", "") => self
                    .create(wish()?)
                    .map(|created| answer(StatusCode::CREATED, &created)),
                ("GET", "") => Ok(answer(StatusCode::OK, &self.list())),
                (_, "") => Err(Refusal::method_not_allowed(
                    "links are made with POST and listed with GET",
                    "GET, POST",
                )),
                ("GET", id) => Ok(answer(StatusCode::OK, &self.describe(&self.own(id)?))),
                ("PATCH", id) => Ok(answer(
                    StatusCode::OK,
                    &self.describe(&self.extend(id, &wish()?)?),
                )),
                ("DELETE", id) => {
                    self.revoke(id, &serde_json::from_slice(&body).unwrap_or_default())
                }
                _ => Err(Refusal::method_not_allowed(
                    "a link is read, extended or revoked",
                    "GET, PATCH, DELETE",
                )),
            }
        };
        store.run(work).await
    }

    fn create(&self, wish: Wish) -> Result<Value, Refusal> {
        let path = self
            .settings
            .parse_path(&StorePath::from_text(&wish.path)?.to_string())?;
        self.rights.require_write(&path)?;
        let boot = self.site.boot.as_ref().ok_or_else(|| {
            Refusal::new(
                StatusCode::CONFLICT,
                "this server has no boot listener; start it with --boot-listen",
            )
        })?;
        if self
            .site
            .store
            .entry(&path)?
            .is_some_and(|entry| entry.is_folder)
        {
            return Err(Refusal::bad_request(
                "a link names one file, and that path is a folder",
            ));
        }
        let uses_left = Some(wish.uses.unwrap_or(1))
            .filter(|uses| *uses > 0)
            .ok_or_else(|| Refusal::bad_request("uses must be 1 or more"))?;
        let (token, created) = (hex::encode(rand::random::<[u8; 32]>()), SystemTime::now());
        let link = Link {
            id: hex::encode(rand::random::<[u8; 12]>()),
            path,
            creator: self.rights.caller.clone(),
            certificate: self.certificate.clone(),
            token_sha256: hash(token.as_bytes()),
            uses_left,
            created,
            expires: created + self.ttl(&wish)?,
        };
        self.site
            .links
            .add(link.clone(), self.settings.config.limits.links_per_caller)?;
        tracing::info!({ link = %link.id, path = link.path.to_text(), creator = %link.creator }, "link made");

        let url = format!(
            "{}{LINKS}/{}{}",
            boot.url,
            link.id,
            if wish.in_url {
                format!("?token={token}")
            } else {
                String::new()
            }
        );
        let mut created = self.describe(&link);
        created["pointer"] = ignition::pointer(
            &url,
            (!wish.in_url).then_some(&token),
            self.settings.pointer_ca(&boot.host).as_deref(),
        )
        .into();
        (created["url"], created["token"]) = (url.into(), token.into());
        Ok(created)
    }

    fn list(&self) -> Value {
        let mut links = self.site.links.all();
        links.sort_by_key(|link| link.created);
        links
            .iter()
            .filter(|link| self.manages(link))
            .map(|link| self.describe(link))
            .collect()
    }

    /// Counts the `ttl` from now, but never past the operator's cap on a link's whole life.
    fn extend(&self, id: &str, wish: &Wish) -> Result<Link, Refusal> {
        let (expires, cap) = (
            SystemTime::now() + self.ttl(wish)?,
            self.settings.config.boot.max_link_ttl,
        );
        self.rights.require_write(&self.own(id)?.path)?;
        self.site.links.change(id, |link| {
            link.expires = cap.map_or(expires, |cap| expires.min(link.created + cap));
            Ok(())
        })
    }

    /// Whoever shows the token may revoke the link, since they could also use it up.
    fn revoke(&self, id: &str, body: &Value) -> Result<Response, Refusal> {
        let shown = body["token"].as_str().map(|token| hash(token.as_bytes()));
        let held = self
            .site
            .links
            .get(id)
            .filter(|link| Some(&link.token_sha256) == shown.as_ref());
        self.site
            .links
            .remove(&held.map_or_else(|| self.own(id), Ok)?.id)?;
        tracing::info!({ link = %id, by = %self.rights.caller }, "link revoked");
        Ok(reply::empty(StatusCode::NO_CONTENT))
    }

    /// Someone else's link is as good as none.
    fn own(&self, id: &str) -> Result<Link, Refusal> {
        self.site
            .links
            .get(id)
            .filter(|link| self.manages(link))
            .ok_or_else(Refusal::not_found)
    }

    fn manages(&self, link: &Link) -> bool {
        link.creator == self.rights.caller || self.rights.caller.is_admin()
    }

    fn ttl(&self, wish: &Wish) -> Result<Duration, Refusal> {
        let cap = self
            .settings
            .config
            .boot
            .max_link_ttl
            .unwrap_or(Duration::MAX);
        match wish
            .ttl
            .as_deref()
            .map(davkeep_api::duration)
            .transpose()
            .map_err(Refusal::bad_request)?
        {
            Some(ttl) if ttl > cap => Err(Refusal::bad_request(format!(
                "a link may live at most {} here",
                humantime::format_duration(cap)
            ))),
            ttl => Ok(ttl.unwrap_or(DEFAULT_TTL.min(cap))),
        }
    }

    fn describe(&self, link: &Link) -> Value {
        let reason = link.why_dead(&self.settings);
        json!({
            "id": link.id,
            "url": self.site.boot.as_ref().map(|boot| format!("{}{LINKS}/{}", boot.url, link.id)),
            "path": format!("/{}", String::from_utf8_lossy(link.path.as_bytes())),
            "creator": link.creator.to_string(),
            "uses": link.uses_left,
            "status": if reason.is_some() { "dead" } else { "live" },
            "reason": reason,
            "expires": humantime::format_rfc3339_seconds(link.expires).to_string(),
        })
    }
}

fn answer(status: StatusCode, body: &Value) -> Response {
    let mut response = reply::whole(status, JSON, format!("{body}\n"));
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
