use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;
use parking_lot::Mutex;

/// What the ephemeral `remotefs_file` has read in this run. A new file that holds any of it gets
/// the mode of a secret.
#[derive(Default)]
pub(crate) struct ReadSecrets(Mutex<Vec<Vec<u8>>>);

impl ReadSecrets {
    pub(super) fn add(&self, content: &[u8]) {
        // A configuration often cuts the final line break off.
        let trimmed = content.trim_ascii();
        if !trimmed.is_empty() {
            let forms = [
                trimmed.to_vec(),
                STANDARD.encode(content).into(),
                STANDARD.encode(trimmed).into(),
                escaped_for_json(trimmed),
            ];
            self.0
                .lock()
                .extend(forms.into_iter().chain(inside_base64(trimmed)));
        }
    }

    pub(super) fn are_in(&self, content: &[u8]) -> bool {
        let secrets = self.0.lock();
        secrets.iter().any(|it| memmem::find(content, it).is_some())
    }
}

/// What the base64 of any longer text has of it. That depends on where in a group of three it starts.
fn inside_base64(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let tails = (0..3).filter_map(|skipped| text.get(skipped..));
    let groups = tails.map(|tail| &tail[..tail.len() / 3 * 3]);
    let long = groups.filter(|groups| groups.len() >= 6);
    long.map(|groups| STANDARD.encode(groups).into())
}

/// As `jsonencode()` spells it between the quotes.
fn escaped_for_json(text: &[u8]) -> Vec<u8> {
    let quoted = serde_json::Value::from(String::from_utf8_lossy(text)).to_string();
    quoted[1..quoted.len() - 1]
        .replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
        .into()
}
