//! Where one host is, and the files that belong to it. Attributes win over ssh_config.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use super::block::HopConfig;
use super::ssh_config::HostConfig;
use crate::endpoint::address::DEFAULT_SFTP_PORT;
use crate::endpoint::text_or_file::local_path;
use crate::framework::{Attr, Diagnostic, Result};

const DEFAULT_KEYS: [&str; 3] = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"];
const DEFAULT_KNOWN_HOSTS: [(&str, [&str; 2]); 2] = [
    (
        "userknownhostsfile",
        ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"],
    ),
    (
        "globalknownhostsfile",
        ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"],
    ),
];

pub(super) struct Settings {
    pub(super) attributes: HopConfig,
    /// The name that the user gave.
    alias: String,
    has_file: bool,
    file: HostConfig,
}

impl Settings {
    pub(super) fn new(host: &str, attributes: HopConfig, ssh_config: Option<&str>) -> Result<Self> {
        let alias = host.trim_matches(['[', ']']).to_owned();
        let file = ssh_config
            .map(|path| HostConfig::read(path, &alias))
            .transpose()?;
        let settings = Self {
            attributes,
            alias,
            has_file: file.is_some(),
            file: file.unwrap_or_default(),
        };
        if settings
            .file
            .value("revokedhostkeys")
            .is_some_and(|file| file != "none")
        {
            return Err(settings.refuse(
                "RevokedHostKeys",
                "Mark those keys @revoked in known_hosts.",
            ));
        }
        Ok(settings)
    }

    /// The host of a ProxyJump. What the file does not say of it comes from `target`.
    pub(super) fn for_proxy_jump(
        jump: &str,
        target: &Self,
        ssh_config: Option<&str>,
    ) -> Result<Self> {
        let url = Url::parse(&format!("ssh://{}", jump.trim_start_matches("ssh://")));
        let url = url.map_err(|_| {
            target.refuse("a ProxyJump that is not [USER@]HOST[:PORT]", "Correct it.")
        })?;
        let mut settings = Self::new(
            url.host_str().unwrap_or_default(),
            HopConfig::default(),
            ssh_config,
        )?;

        let mut inherited = target.attributes.clone();
        if settings.file.value("identityfile").is_some() {
            inherited.login.key_pair = Default::default();
        }
        let named = percent_decode_str(url.username()).decode_utf8_lossy();
        let user = Some(&*named)
            .filter(|name| !name.is_empty())
            .or(settings.file.value("user"));
        settings.attributes.login.username = user.map(str::to_owned).into();
        settings.attributes.port = url.port().into();
        settings.attributes.complete(&Attr::Null, &inherited);
        Ok(settings)
    }

    /// The one host that the file says to go through.
    pub(super) fn proxy_jump(&self) -> Result<Option<&str>> {
        match self.file.proxy() {
            None => Ok(None),
            Some(("proxyjump", [host])) => Ok(Some(host)),
            Some(("proxyjump", _)) => Err(self.second_hop()),
            Some(_) => Err(self.refuse(
                "a ProxyCommand",
                "The provider runs no local command. Use ProxyJump, or the jump attribute.",
            )),
        }
    }

    pub(super) fn second_hop(&self) -> Diagnostic {
        self.refuse(
            "a second hop in ProxyJump",
            "The provider goes through one host at most.",
        )
    }

    pub(super) fn host(&self) -> String {
        self.file.host_name(&self.alias)
    }

    pub(super) fn port(&self) -> u16 {
        let from_file = || self.file.value("port")?.parse().ok();
        self.attributes
            .port
            .get()
            .or_else(from_file)
            .unwrap_or(DEFAULT_SFTP_PORT)
    }

    pub(super) fn username(&self) -> Option<String> {
        let named = self
            .attributes
            .login
            .username
            .as_deref()
            .or(self.file.value("user"));
        named
            .map(str::to_owned)
            .or_else(|| local_user().filter(|_| self.has_file))
    }

    pub(super) fn host_key_alias(&self) -> Option<String> {
        self.file.value("hostkeyalias").map(str::to_ascii_lowercase)
    }

    /// The private keys to try, of which any may be missing.
    pub(super) fn identity_files(&self) -> Result<Vec<PathBuf>> {
        let named = self.paths(self.file.every_value("identityfile"))?;
        if self.file.value("identityfile").is_none() && self.logs_in_like_ssh() {
            return Ok(DEFAULT_KEYS.map(local_path).into());
        }
        Ok(named)
    }

    pub(super) fn certificate_files(&self) -> Result<Vec<PathBuf>> {
        self.paths(self.file.every_value("certificatefile"))
    }

    pub(super) fn uses_agent(&self) -> bool {
        let by_default = self.logs_in_like_ssh() && std::env::var_os("SSH_AUTH_SOCK").is_some();
        self.attributes.use_agent.get().unwrap_or(by_default)
    }

    /// Whether the agent may sign only for the keys of the identity files.
    pub(super) fn has_identities_only(&self) -> bool {
        let is_set = self
            .file
            .value("identitiesonly")
            .is_some_and(|it| it.eq_ignore_ascii_case("yes"));
        is_set && self.attributes.use_agent.is_null()
    }

    /// The user's and the system's files, of which any may be missing.
    pub(super) fn known_hosts_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for (keyword, defaults) in DEFAULT_KNOWN_HOSTS {
            match self.file.values(keyword) {
                Some(named) => files.extend(self.paths(named)?),
                None => files.extend(defaults.map(local_path)),
            }
        }
        Ok(files)
    }

    /// With ssh_config and no attribute for it, the login has ssh's defaults.
    fn logs_in_like_ssh(&self) -> bool {
        let login = &self.attributes.login;
        self.has_file
            && login.key_pair.private_key == Default::default()
            && login.password.is_null()
            && self.attributes.use_agent.get() != Some(true)
    }

    fn paths<'a>(&self, values: impl IntoIterator<Item = &'a String>) -> Result<Vec<PathBuf>> {
        let named = values.into_iter().filter(|value| *value != "none");
        named
            .map(|value| Ok(local_path(&self.expand(value)?)))
            .collect()
    }

    /// Replaces ssh's tokens, such as `%h`, and `${VARIABLE}`.
    fn expand(&self, mut text: &str) -> Result<String> {
        let mut expanded = String::new();
        while let Some(start) = [text.find('%'), text.find("${")]
            .into_iter()
            .flatten()
            .min()
        {
            let (before, rest) = text.split_at(start);
            let length = match rest.find('}') {
                Some(end) if rest.starts_with('$') => end + 1,
                _ => rest.ceil_char_boundary(2),
            };
            let (token, after) = rest.split_at(length);
            let value = self.token(token).ok_or_else(|| {
                self.refuse(
                    &format!("a path with {token}"),
                    "It has no value here. Write the path out.",
                )
            })?;
            expanded.extend([before, &value]);
            text = after;
        }
        Ok(expanded + text)
    }

    fn token(&self, token: &str) -> Option<String> {
        match token {
            "%%" => Some("%".to_owned()),
            "%d" => Some(std::env::home_dir()?.display().to_string()),
            "%h" => Some(self.host()),
            "%k" => self.host_key_alias().or_else(|| Some(self.alias.clone())),
            "%n" => Some(self.alias.clone()),
            "%p" => Some(self.port().to_string()),
            "%r" => self.username(),
            "%u" => local_user(),
            _ => std::env::var(token.strip_prefix("${")?.strip_suffix('}')?).ok(),
        }
    }

    fn refuse(&self, what: &str, advice: &str) -> Diagnostic {
        Diagnostic::error(format!("ssh_config has {what} for {}", self.alias), advice)
    }
}

fn local_user() -> Option<String> {
    whoami::username().ok()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const CONFIG: &str = r#"
# The first value wins, in a block too.
Host web? !web9 Db
    User=deploy
    user other
    HOSTNAME %h.example.test
    IdentityFile "/keys/with space"
    IdentityFile /keys/second # a comment
    AddKeysToAgent confirm
    Include FOLDER/*.conf
    Port 2
Match host *.example.test originalhost web2,web3
    HostKeyAlias Shared
    ProxyJump admin@bastion:2200
Match host elsewhere exec false
    ProxyCommand false
Match user nobody
    ForwardAgent yes
Host direct
    ProxyJump none
    UserKnownHostsFile /a/%h-%p-%r "/b c/%n"
Host *
    ProxyJump gate
    IdentityFile /keys/last
    CertificateFile /keys/one-cert.pub
    CertificateFile /keys/two-cert.pub
    GlobalKnownHostsFile /global
    UserKnownHostsFile /known
"#;

    #[test]
    #[ignore = "run by make interop"]
    fn the_settings_are_those_of_ssh() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        std::fs::write(
            &path,
            CONFIG.replace("FOLDER", folder.path().to_str().unwrap()),
        )
        .unwrap();
        let included = "Host web1 web9\n  Port 1\nHost web2\r\n  User late\r\n";
        std::fs::write(folder.path().join("a.conf"), included).unwrap();

        for alias in ["web1", "web2", "web9", "Db", "db", "direct", "other"] {
            let ssh = Command::new("ssh")
                .arg("-GF")
                .arg(&path)
                .arg(alias)
                .output()
                .unwrap();
            let theirs = String::from_utf8(ssh.stdout).unwrap();
            let said = |keyword: &str| {
                let values = theirs
                    .lines()
                    .filter_map(|line| line.strip_prefix(&format!("{keyword} ")));
                values.collect::<Vec<_>>().join(" ")
            };
            let joined = |paths: Result<Vec<PathBuf>>| {
                let paths = paths.unwrap();
                paths
                    .iter()
                    .map(|path| path.to_str().unwrap())
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            let ours = Settings::new(alias, HopConfig::default(), path.to_str()).unwrap();
            assert_eq!(ours.host().to_lowercase(), said("hostname"), "{alias}");
            assert_eq!(ours.username().unwrap(), said("user"), "{alias}");
            assert_eq!(ours.port().to_string(), said("port"), "{alias}");
            assert_eq!(
                ours.host_key_alias().unwrap_or_default(),
                said("hostkeyalias")
            );
            assert_eq!(
                ours.proxy_jump().unwrap().unwrap_or_default(),
                said("proxyjump")
            );
            assert_eq!(joined(ours.identity_files()), said("identityfile"));
            assert_eq!(joined(ours.certificate_files()), said("certificatefile"));
            let known_hosts = [said("userknownhostsfile"), said("globalknownhostsfile")];
            assert_eq!(joined(ours.known_hosts_files()), known_hosts.join(" "));
        }
    }
}
