//! The attributes for authentication. They are in the endpoint blocks, and in each entry of the
//! provider's `credentials`.

use super::attributes::{inherit, is_left_out, secret};
use super::text_or_file::TextOrFile;
use crate::framework::{Attr, Declaration, Model, Result, flatten, model, optional};

model! {
    /// An entry of the provider's `credentials`.
    pub(crate) struct Credentials {
        http: HttpAuth = flatten(),
        login: LoginConfig = flatten().without(LoginConfig::names().credentials),
        use_agent: Attr<bool> = use_agent(),
    }
}

model! {
    /// The attributes that say who we are, for either protocol.
    pub(crate) struct LoginConfig for block {
        username: Attr<String> = optional("The user to log in as."),
        password: Attr<String> = secret(block, "That user's password."),
        key_pair: KeyPair = flatten(),
        credentials: Attr<String> =
            optional("The name of an entry in the provider's `credentials`."),
    }
}

model! {
    pub(crate) struct KeyPair for block {
        certificate: CertificateSource = flatten(),
        private_key: PrivateKeySource = flatten(),
        private_key_passphrase: Attr<String> =
            secret(block, "The passphrase of an encrypted private key."),
    }
}

model! {
    pub(crate) struct CertificateSource {
        certificate: Attr<String> = optional(
            "The client certificate, as text: PEM for WebDAV, an OpenSSH certificate for SFTP.",
        ),
        certificate_path: Attr<String> =
            optional("The file of the client certificate.").mistaken_as("certificate_file", ""),
    }
}

model! {
    pub(crate) struct PrivateKeySource for block {
        private_key: Attr<String> = secret(block, "The private key, as text."),
        private_key_path: Attr<String> =
            optional("The file of the private key.").mistaken_as("private_key_file", ""),
    }
}

model! {
    /// The attributes for authentication that only WebDAV has.
    pub(crate) struct HttpAuth {
        ca: CaSource = flatten(),
        authentication_method: Attr<String> = optional(
            "`basic` or `cert`, to use only that. By default, whatever is configured is used.",
        )
        .checked(AuthMethod::parse),
    }
}

model! {
    pub(crate) struct CaSource {
        ca_file: Attr<String> =
            optional("The CAs to trust in place of the system's, as PEM text."),
        ca_file_path: Attr<String> =
            optional("A PEM file of the CAs to trust in place of the system's.")
                .mistaken_as("ca_cert_file", ""),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AuthMethod {
    Basic,
    Certificate,
}

/// The attribute for authentication that only SFTP has.
pub(super) fn use_agent() -> Declaration<bool> {
    optional("Try the keys of the SSH agent at `SSH_AUTH_SOCK`.").mistaken_as(
        "agent_sock_path",
        "It is true or false. The socket comes from SSH_AUTH_SOCK, or from IdentityAgent in an \
         ssh_config.",
    )
}

impl LoginConfig {
    pub(super) fn inherit_username_and_password(&mut self, source: &Self) {
        inherit(&mut self.username, &source.username);
        inherit(&mut self.password, &source.password);
    }
}

impl KeyPair {
    pub(super) fn validate(&self) -> Result<()> {
        self.certificate.text_or_file().validate()?;
        self.private_key.text_or_file().validate()
    }

    pub(super) fn has_certificate_or_key(&self) -> bool {
        !is_left_out(&self.certificate) || !is_left_out(&self.private_key)
    }

    pub(super) fn inherit(&mut self, source: &Self) {
        inherit(&mut self.certificate, &source.certificate);
        inherit(&mut self.private_key, &source.private_key);
        inherit(
            &mut self.private_key_passphrase,
            &source.private_key_passphrase,
        );
    }
}

impl CertificateSource {
    pub(super) fn text_or_file(&self) -> TextOrFile<'_> {
        TextOrFile {
            text: &self.certificate,
            text_name: Self::names().certificate,
            path: &self.certificate_path,
            path_name: Self::names().certificate_path,
        }
    }
}

impl PrivateKeySource {
    pub(super) fn text_or_file(&self) -> TextOrFile<'_> {
        TextOrFile {
            text: &self.private_key,
            text_name: Self::names().private_key,
            path: &self.private_key_path,
            path_name: Self::names().private_key_path,
        }
    }
}

impl CaSource {
    pub(super) fn text_or_file(&self) -> TextOrFile<'_> {
        TextOrFile {
            text: &self.ca_file,
            text_name: Self::names().ca_file,
            path: &self.ca_file_path,
            path_name: Self::names().ca_file_path,
        }
    }
}

impl HttpAuth {
    pub(super) fn inherit(&mut self, source: &Self) {
        inherit(&mut self.ca, &source.ca);
        inherit(
            &mut self.authentication_method,
            &source.authentication_method,
        );
    }

    /// `None` if the user has not chosen a method.
    pub(super) fn method(&self) -> Option<AuthMethod> {
        AuthMethod::parse(self.authentication_method.as_deref()?).ok()
    }
}

impl AuthMethod {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "basic" => Ok(Self::Basic),
            "cert" => Ok(Self::Certificate),
            _ => Err("It must be \"basic\" or \"cert\".".to_owned()),
        }
    }
}
