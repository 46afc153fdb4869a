//! Where one host is, and the files that belong to it. Attributes win over ssh_config.

use std::path::PathBuf;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use percent_encoding::percent_decode_str;
use url::Url;

use super::block::HopConfig;
use super::ssh_config::{HostConfig, Line};
use crate::endpoint::address::DEFAULT_SFTP_PORT;
use crate::endpoint::text_or_file::local_path;
use crate::framework::{Attr, Diagnostic, Result};
use crate::remote::sftp::AgentSocket;

const DEFAULT_KEYS: [&str; 3] = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"];
const USER_KNOWN_HOSTS: [&str; 2] = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];
const GLOBAL_KNOWN_HOSTS: [&str; 2] = ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"];
const AGENT_VARIABLE: &str = "SSH_AUTH_SOCK";

pub(super) struct Settings {
    pub(super) attributes: HopConfig,
    has_file: bool,
    file: HostConfig,
}

impl Settings {
    pub(super) fn new(host: &str, attributes: HopConfig, ssh_config: Option<&str>) -> Result<Self> {
        let settings = Self {
            attributes,
            has_file: ssh_config.is_some(),
            file: HostConfig::read(ssh_config, host.trim_matches(['[', ']']))?,
        };
        if let Some(line) = settings.file.line("revokedhostkeys")
            && line.value() != "none"
        {
            return Err(settings.refuse(
                Some(line),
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
            let what = "a ProxyJump that is not [USER@]HOST[:PORT]";
            target.refuse(target.file.proxy(), what, "Correct it.")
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
    pub(super) fn proxy_jump(&self) -> Result<Option<String>> {
        let Some(line) = self.file.proxy() else {
            return Ok(None);
        };
        if line.is("proxycommand") {
            return Err(self.refuse(
                Some(line),
                "a ProxyCommand",
                "The provider runs no local command. Use ProxyJump, or the jump attribute.",
            ));
        }
        match line.value() {
            hops if hops.contains(',') => Err(self.second_hop()),
            url if url.starts_with("ssh://") => Ok(Some(url.to_owned())),
            host => line.expand(host, |token| self.token(token)).map(Some),
        }
    }

    pub(super) fn second_hop(&self) -> Diagnostic {
        self.refuse(
            self.file.proxy(),
            "a second hop in ProxyJump",
            "The provider goes through one host at most.",
        )
    }

    pub(super) fn host(&self) -> String {
        self.file.host.clone()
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
        let named = self.paths(self.file.every_line("identityfile"))?;
        if self.file.value("identityfile").is_none() && self.logs_in_like_ssh() {
            return Ok(DEFAULT_KEYS.map(local_path).into());
        }
        Ok(named)
    }

    pub(super) fn certificate_files(&self) -> Result<Vec<PathBuf>> {
        self.paths(self.file.every_line("certificatefile"))
    }

    pub(super) fn agent(&self) -> Result<Option<AgentSocket>> {
        let is_asked_for = self.attributes.use_agent.get();
        if !is_asked_for.unwrap_or(self.logs_in_like_ssh()) {
            return Ok(None);
        }
        let in_variable = |name| {
            std::env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let socket = match self.file.line("identityagent") {
            None => in_variable(AGENT_VARIABLE),
            Some(line) => match line.value().strip_prefix('$') {
                Some(name) if !name.starts_with('{') => in_variable(name),
                _ if line.value() == AGENT_VARIABLE => in_variable(AGENT_VARIABLE),
                _ => self.paths([line])?.pop(),
            },
        };
        let fallback = is_asked_for.map(|_| AgentSocket::Usual);
        Ok(socket.map(AgentSocket::At).or(fallback))
    }

    /// Whether the agent may sign only for the keys of the identity files.
    pub(super) fn has_identities_only(&self) -> bool {
        let line = self.file.line("identitiesonly");
        line.is_some_and(|line| line.is_one_of(&["yes", "true"]))
            && self.attributes.use_agent.is_null()
    }

    /// The user's and the system's files, of which any may be missing.
    pub(super) fn known_hosts_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = match self.file.line("userknownhostsfile") {
            Some(line) => self.paths([line])?,
            None => USER_KNOWN_HOSTS.map(local_path).into(),
        };
        match self.file.line("globalknownhostsfile") {
            // ssh replaces no tokens here.
            Some(line) => {
                for value in line.values.iter().filter(|value| *value != "none") {
                    files.push(line.path(value)?);
                }
            }
            None => files.extend(GLOBAL_KNOWN_HOSTS.map(local_path)),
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

    fn paths<'a>(&self, lines: impl IntoIterator<Item = &'a Line>) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for line in lines {
            for value in line.values.iter().filter(|value| *value != "none") {
                paths.push(line.path(&line.expand(value, |token| self.token(token))?)?);
            }
        }
        Ok(paths)
    }

    /// The value of one of ssh's tokens, such as `%h`, or of `${VARIABLE}`.
    fn token(&self, token: &str) -> Option<String> {
        match token {
            // Only newer versions of ssh put the jump host into this hash.
            "%C" if self.file.proxy().is_some() => None,
            "%C" => {
                let parts = ["%l", "%h", "%p", "%r"].map(|part| self.token(part));
                let text: String = parts.into_iter().collect::<Option<_>>()?;
                Some(hex::encode(digest(
                    &SHA1_FOR_LEGACY_USE_ONLY,
                    text.as_bytes(),
                )))
            }
            "%d" => Some(std::env::home_dir()?.display().to_string()),
            "%h" => Some(self.host().to_ascii_lowercase()),
            #[cfg(unix)]
            "%i" => Some(rustix::process::getuid().as_raw().to_string()),
            "%k" => self.host_key_alias().or_else(|| self.token("%n")),
            "%L" => Some(self.token("%l")?.split('.').next()?.to_owned()),
            "%l" => whoami::hostname().ok(),
            "%n" => Some(self.file.alias.clone()),
            "%p" => Some(self.port().to_string()),
            "%r" => self.username(),
            "%u" => local_user(),
            _ => std::env::var(token.strip_prefix("${")?.strip_suffix('}')?).ok(),
        }
    }

    fn refuse(&self, line: Option<&Line>, what: &str, advice: &str) -> Diagnostic {
        let alias = &self.file.alias;
        let place = line.map_or("ssh_config", |line| &line.place);
        Diagnostic::error(
            format!("ssh_config has {what} for {alias}, in {place}"),
            advice,
        )
    }
}

fn local_user() -> Option<String> {
    whoami::username().ok()
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use tempfile::TempDir;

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

    /// A folder with `config` and the files that it may include.
    fn folder_with(config: &str) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("config", config),
            (
                "a.conf",
                "Host web1 web9\n  Port 1\nHost web2\r\n  User late\r\n",
            ),
            ("d/.old.conf", "HostName old\n"),
            ("d/.git/x", "Port 8\n"),
            ("d/a/x", "User first\n"),
            ("d/a-b/x", "User second\n"),
            ("d/a/deep/x", "Port 9\n"),
            ("d/new.conf", "HostName new\n"),
        ] {
            let file = folder.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(
                file,
                text.replace("FOLDER", folder.path().to_str().unwrap()),
            )
            .unwrap();
        }
        folder
    }

    /// Our settings, as `ssh -G` would print them.
    fn ours(config: &Path, alias: &str) -> Result<[(&'static str, String); 10]> {
        let settings = Settings::new(alias, HopConfig::default(), config.to_str())?;
        let joined = |paths: Vec<PathBuf>| {
            let texts: Vec<_> = paths.iter().map(|path| path.to_str().unwrap()).collect();
            texts.join(" ")
        };
        let agent = match (settings.agent()?, settings.file.line("identityagent")) {
            (_, None) => String::new(),
            (Some(AgentSocket::At(socket)), _) => joined(vec![socket]),
            _ => "none".to_owned(),
        };
        let identities_only = if settings.has_identities_only() {
            "yes"
        } else {
            "no"
        };
        Ok([
            ("hostname", settings.host().to_lowercase()),
            ("user", settings.username().unwrap()),
            ("port", settings.port().to_string()),
            (
                "hostkeyalias",
                settings.host_key_alias().unwrap_or_default(),
            ),
            ("proxyjump", settings.proxy_jump()?.unwrap_or_default()),
            ("identityfile", joined(settings.identity_files()?)),
            ("identitiesonly", identities_only.to_owned()),
            ("identityagent", agent),
            ("certificatefile", joined(settings.certificate_files()?)),
            (
                "userknownhostsfile globalknownhostsfile",
                joined(settings.known_hosts_files()?),
            ),
        ])
    }

    fn assert_same_as_ssh(config: &str, alias: &str) {
        let defaults = "Host *\nIdentityFile /last\nUserKnownHostsFile /known\n";
        let folder = folder_with(&format!("{config}\n{defaults}"));
        let path = folder.path().join("config");
        let ssh = Command::new("ssh")
            .arg("-GF")
            .arg(&path)
            .arg(alias)
            .output()
            .unwrap();
        assert!(ssh.status.success(), "{ssh:?}");
        let theirs = String::from_utf8(ssh.stdout).unwrap();
        let said = |keyword: &str| {
            let start = format!("{keyword} ");
            theirs
                .lines()
                .filter_map(move |line| line.strip_prefix(&start))
        };
        for (keywords, value) in ours(&path, alias).unwrap() {
            let expected: Vec<_> = keywords.split(' ').flat_map(said).collect();
            assert_eq!(
                value,
                expected.join(" "),
                "{keywords} of {alias} in:\n{config}"
            );
        }
    }

    #[test]
    #[ignore = "run by make interop"]
    fn the_settings_are_those_of_ssh() {
        for alias in ["web1", "web2", "web9", "Db", "db", "direct", "other"] {
            assert_same_as_ssh(CONFIG, alias);
        }
    }

    #[test]
    #[ignore = "run by make interop"]
    fn include_finds_the_files_that_ssh_finds() {
        for pattern in [
            "*",
            "*.conf",
            ".*",
            "?old.conf",
            "*/x",
            "**/x",
            "[^a]*",
            "[!a]*",
            "absent",
            "./*",
        ] {
            assert_same_as_ssh(&format!("Include FOLDER/d/{pattern}"), "web");
        }
    }

    #[test]
    #[ignore = "run by make interop"]
    fn words_and_tokens_are_read_as_ssh_reads_them() {
        for config in [
            "IdentityFile '/a b'",
            r"IdentityFile /a\ b",
            "IdentityFile /a#b # c",
            r#"IdentityFile /a\b\\c\"d" e'\ f""#,
            "\"Port\" 2\nUser = 'a b'",
            "Host x,Web\nUser a\nHost 'Web' # web\nPort 2\nHost web\nUser b",
            "HostName a%%h",
            "HostName UP.%h\nUserKnownHostsFile /%C /%h/%i/%k/%L/%l/%n/%p/%r/%u ${PATH}",
            "GlobalKnownHostsFile /%h",
            "IdentitiesOnly true",
            "IdentityAgent '/run/%i/an agent'",
            "IdentityAgent none",
            "ProxyJump gate # a comment",
        ] {
            assert_same_as_ssh(config, "Web");
        }
    }

    #[test]
    #[ignore = "run by make interop"]
    fn match_selects_the_lines_that_ssh_selects() {
        for config in [
            "Match !host db",
            "Match !host web",
            "Match !all",
            "Match host=WEB,db !originalhost db",
            "Match host !web,*",
            "Match user nobody host db",
            "Match canonical",
            "Match final",
            "HostName real\nMatch final\nHost real",
            "HostName real\nCanonicalizeHostname yes\nHost real",
            "HostName a.b.c\nCanonicalizeHostname yes\nCanonicalDomains invalid\nMatch canonical",
        ] {
            assert_same_as_ssh(&format!("{config}\nUser chosen"), "web");
        }
    }

    #[test]
    fn what_cannot_be_read_as_ssh_would_is_an_error_that_names_its_line() {
        for (lines, cause) in [
            ("\nInclude ${HOME}/x", "${ is not supported in Include"),
            ("\nInclude %h.conf", "% is not supported in Include"),
            ("\nIdentityFile ~other/key", "must be written out"),
            ("\nIdentityFile /%Z", "%Z has no value"),
            ("\nIdentityFile ${NO_SUCH_VARIABLE}", "} has no value"),
            ("\nIdentityFile '/a", "quote is not closed"),
            ("\nIdentityFile /a b", "takes one value"),
            ("\nUser", "User has no value"),
            ("\nHostName %p", "%p has no value"),
            ("\nPort 0", "from 1 to 65535"),
            ("\nMatch host", "Match host has no value"),
            ("\nProxyCommand nc %h %p", "a ProxyCommand"),
            ("ProxyJump gate\nIdentityFile /%C", "%C has no value"),
            ("Match !exec true\nIdentityAgent none", "depends on a Match"),
            (
                "CanonicalizeHostname yes\nCanonicalDomains invalid",
                "full name",
            ),
        ] {
            let folder = folder_with(lines);
            let error = ours(&folder.path().join("config"), "web").unwrap_err();
            let error = format!("{error:?}");
            assert!(
                error.contains("config, line 2") && error.contains(cause),
                "{error}"
            );
        }
    }
}
