//! The rules for what Ignition fetches, and for the `ignition` section.

use ignition_config::v3_6::{Ignition, Resource};

use super::findings::{Fault, Path, Unique};
use super::rules::{Rules, has_entries, text};
use super::urls;

impl Rules {
    pub(super) fn ignition(&mut self, at: &Path, section: &Ignition) -> Result<(), Fault> {
        if let Some(config) = &section.config {
            let at = at.key("config");
            self.references(at.each("merge", &config.merge), self.minor >= 1)?;
            if let Some(replace) = &config.replace {
                self.reference(&at.key("replace"), replace)?;
            }
        }
        if let Some(tls) = section.security.as_ref().and_then(|it| it.tls.as_ref()) {
            let key = "security.tls.certificateAuthorities";
            self.references(at.each(key, &tls.certificate_authorities), true)?;
        }
        if let Some(proxy) = &section.proxy {
            let at = at.key("proxy");
            at.no_repeats("noProxy", &proxy.no_proxy)?;
            for (key, url) in [
                ("httpProxy", &proxy.http_proxy),
                ("httpsProxy", &proxy.https_proxy),
            ] {
                let is_valid = url.as_deref().is_none_or(urls::is_http);
                at.key(key)
                    .require(is_valid, "must be an http: or https: URL")?;
            }
            let is_plain = urls::scheme(text(&proxy.https_proxy)).as_deref() == Some("http");
            self.advise(&at.key("httpsProxy"), !is_plain, "is a plain HTTP proxy");
        }
        Ok(())
    }

    pub(super) fn resource(&self, at: &Path, resource: &Resource) -> Result<(), Fault> {
        let is_known = matches!(text(&resource.compression), "" | "gzip");
        at.key("compression").require(is_known, "must be gzip")?;
        let has_source = resource.source.is_some();
        at.key("verification.hash")
            .require(has_source || hash(resource).is_none(), "needs a source")?;
        self.source_and_hash(at, resource)?;

        let is_http = urls::is_http(text(&resource.source));
        at.key("httpHeaders").require(
            is_http || !has_entries(&resource.http_headers),
            "needs an http: or https: source",
        )?;
        let mut names = Unique::new();
        for (at, header) in at.each("httpHeaders", &resource.http_headers) {
            at.key("name")
                .require(!header.name.is_empty(), "is missing")?;
            at.key("value")
                .require(header.value.as_deref() != Some(""), "may not be empty")?;
            names.add(&at, &header.name)?;
        }
        Ok(())
    }

    fn references<'a>(
        &self,
        list: impl Iterator<Item = (Path, &'a Resource)>,
        needs_source: bool,
    ) -> Result<(), Fault> {
        let mut sources = Unique::new();
        for (at, resource) in list {
            let source = text(&resource.source);
            at.key("source")
                .require(!needs_source || !source.is_empty(), "is missing")?;
            self.reference(&at, resource)?;
            sources.add(&at, source)?;
        }
        Ok(())
    }

    /// A config or a CA. Spec 3.0 has fewer rules for these than for files.
    fn reference(&self, at: &Path, resource: &Resource) -> Result<(), Fault> {
        match self.minor {
            0 => self.source_and_hash(at, resource),
            _ => self.resource(at, resource),
        }
    }

    fn source_and_hash(&self, at: &Path, resource: &Resource) -> Result<(), Fault> {
        let source = text(&resource.source);
        if !source.is_empty() {
            let checked = urls::check_source(source, self.minor);
            checked.map_err(|reason| at.key("source").fault(reason))?;
        }
        let is_valid = hash(resource).is_none_or(|hash| match hash.split_once('-') {
            Some(("sha512", digits)) => digits.len() == 128,
            Some(("sha256", digits)) => digits.len() == 64 && self.minor >= 1,
            _ => false,
        });
        at.key("verification.hash").require(
            is_valid,
            "must be sha512- and 128 hex digits, or from spec 3.1 on sha256- and 64",
        )
    }
}

fn hash(resource: &Resource) -> Option<&str> {
    resource.verification.as_ref()?.hash.as_deref()
}
