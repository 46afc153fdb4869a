//! `permissions`, `owner` and `group`.

use crate::framework::{Attribute, Diagnostic, Diagnostics, Kind, Value};

const NAMES: [&str; 3] = ["permissions", "owner", "group"];

pub(super) fn attributes() -> Vec<Attribute> {
    let account = |name, number, description| {
        let inner = vec![
            Attribute::optional("name", Kind::String, "Looked up in the host's `/etc/passwd` or `/etc/group`."),
            Attribute::optional(number, Kind::Number, "The number, which needs no look-up.")
                .checked(|it| it.number::<u32>().map(drop).ok_or("It must be a whole number from 0.".into())),
        ];
        Attribute::optional(name, Kind::Object(inner), description)
    };
    vec![
        Attribute::optional("permissions", Kind::String, "SFTP only. The mode in octal: `644`, `0644` or `0o644`.")
            .checked(|it| {
                mode(it).map(drop).ok_or("It must be an octal mode, such as \"644\", \"0644\" or \"0o644\".".into())
            }),
        account("owner", "uid", "SFTP only. The owner, by name or by number."),
        account("group", "gid", "SFTP only. The group, by name or by number."),
    ]
}

pub(super) fn warn_if_unsupported(config: &Value, notes: &Diagnostics) {
    for name in NAMES.into_iter().filter(|name| config[name].is_set()) {
        let detail = "WebDAV has no modes or owners. Remove it, or use SFTP.";
        notes.add(Diagnostic::warning(format!("{name} has no effect over WebDAV"), detail).at(name));
    }
}

fn mode(permissions: &Value) -> Option<u32> {
    let text = permissions.str()?;
    let digits = text.strip_prefix("0o").unwrap_or(text);
    u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o7777 && digits.len() >= 3 && !digits.starts_with('+'))
}
