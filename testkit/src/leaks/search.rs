//! Unwraps archives, JSON, URL encoding and base64, and looks for the secret's forms in each layer.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::percent_decode;
use regex::bytes::Regex;
use serde_json::Value;

use super::Leak;
use super::forms::Forms;

const DEEPEST: usize = 6;
/// Larger files are searched a window at a time, as plain bytes.
const WINDOW: u64 = 256 << 20;
const ZIP: &[u8] = b"PK\x03\x04";
const GZIP: &[u8] = b"\x1f\x8b\x08";

/// A run of base64, which may be wrapped over lines.
static BASE64: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(?:[A-Za-z0-9+/]{60,76}(?:\r?\n|\\n) *)+[A-Za-z0-9+/]*|[A-Za-z0-9+/]{12,}")
        .expect("the pattern is valid")
});
static PERCENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)%[0-9A-Fa-f]{2}|[^ ]\+").expect("the pattern is valid"));
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct Search<'a> {
    forms: &'a Forms,
    leaks: Vec<Leak>,
}

impl<'a> Search<'a> {
    pub(super) fn new(forms: &'a Forms) -> Self {
        Self { forms, leaks: Vec::new() }
    }

    pub(super) fn into_leaks(self) -> Vec<Leak> {
        self.leaks
    }

    pub(super) fn entry(&mut self, path: &Path) -> io::Result<()> {
        let place = path.to_string_lossy();
        if let Some((_, form)) = self.forms.find(path.file_name().unwrap_or_default().as_bytes()) {
            self.report(&place, Some("its name".to_owned()), form.to_owned());
        }
        if path.is_file() { self.stream(&place, &mut File::open(path)?, 0) } else { Ok(()) }
    }

    fn stream(&mut self, place: &str, reader: &mut dyn Read, depth: usize) -> io::Result<()> {
        let mut window = Vec::new();
        if reader.take(WINDOW).read_to_end(&mut window)? < WINDOW as usize {
            return self.document(place, &window, depth);
        }
        if window.starts_with(ZIP) || window.starts_with(GZIP) {
            return Err(io::Error::other("an archive of more than 256 MiB cannot be searched"));
        }
        loop {
            if let Some((_, form)) = self.forms.find(&window) {
                self.report(place, None, form.to_owned());
                return Ok(());
            }
            window.drain(..window.len().saturating_sub(self.forms.longest()));
            if reader.take(WINDOW).read_to_end(&mut window)? == 0 {
                return Ok(());
            }
        }
    }

    fn document(&mut self, place: &str, bytes: &[u8], depth: usize) -> io::Result<()> {
        if bytes.starts_with(ZIP) && depth < DEEPEST {
            let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
            return (0..archive.len()).try_for_each(|index| {
                let mut member = archive.by_index(index)?;
                self.stream(&format!("{place}!{}", String::from_utf8_lossy(member.name_raw())), &mut member, depth + 1)
            });
        }
        if bytes.starts_with(GZIP) && depth < DEEPEST {
            return self.stream(place, &mut flate2::read::MultiGzDecoder::new(bytes), depth + 1);
        }
        let before = self.leaks.len();
        for value in serde_json::Deserializer::from_slice(bytes).into_iter::<Value>().map_while(Result::ok) {
            self.json(place, "", &value);
        }
        if self.leaks.len() == before
            && let Some((offset, form)) = self.find(bytes, 0)
        {
            self.report(place, offset.and_then(|offset| locate(&bytes[..offset], bytes)), form);
        }
        Ok(())
    }

    fn json(&mut self, place: &str, attribute: &str, value: &Value) {
        let below = |name: &str| if attribute.is_empty() { name.to_owned() } else { format!("{attribute}.{name}") };
        match value {
            Value::String(text) => {
                if let Some((_, form)) = self.find(text.as_bytes(), 0) {
                    self.report(place, Some(attribute.to_owned()), form);
                }
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, item)| self.json(place, &format!("{attribute}[{at}]"), item))
            }
            Value::Object(entries) => {
                match value["address"].as_str().map(str::to_owned).or_else(|| crate::state::address(value)) {
                    Some(address) if entries.contains_key("mode") => self.resource(place, &address, value),
                    _ => entries.iter().for_each(|(name, entry)| self.json(place, &below(name), entry)),
                }
            }
            _ => {}
        }
    }

    /// Names what is inside a resource of a state or a plan as the configuration would.
    fn resource(&mut self, place: &str, address: &str, resource: &Value) {
        for (name, value) in resource.as_object().into_iter().flatten() {
            match (name.as_str(), value) {
                ("instances", Value::Array(instances)) => {
                    for instance in instances {
                        let index = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
                        self.resource(place, &format!("{address}{index}"), instance);
                    }
                }
                ("change", Value::Object(_)) => self.resource(place, address, value),
                ("attributes" | "values" | "before" | "after", _) => self.json(place, address, value),
                _ => self.json(place, &format!("{address}.{name}"), value),
            }
        }
    }

    /// The form in which `bytes` hold the secret, and where, if that can be told.
    fn find(&self, bytes: &[u8], depth: usize) -> Option<(Option<usize>, String)> {
        if bytes.len() < self.forms.shortest() || depth > DEEPEST {
            return None;
        }
        if let Some((offset, form)) = self.forms.find(bytes) {
            return Some((Some(offset), form.to_owned()));
        }
        let inside = |form: String, wrapper: &str| {
            if form == "raw" { wrapper.to_owned() } else { format!("{form}, inside {wrapper}") }
        };
        if bytes.starts_with(GZIP) {
            let mut unpacked = Vec::new();
            // What came out before any damage is worth searching too.
            let _ = flate2::read::MultiGzDecoder::new(bytes).take(WINDOW).read_to_end(&mut unpacked);
            return self.find(&unpacked, depth + 1).map(|(_, form)| (None, inside(form, "gzip")));
        }
        // Encoders disagree on what to escape, so the text is decoded instead of the secret encoded.
        if PERCENT.is_match(bytes) {
            let with_spaces: Vec<u8> = bytes.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
            let decoded = |text: &[u8]| {
                self.forms.find(&std::borrow::Cow::from(percent_decode(text))).map(|(_, form)| form.to_owned())
            };
            if let Some(form) = decoded(bytes).or_else(|| decoded(&with_spaces)) {
                return Some((None, inside(form, "URL encoding")));
            }
        }
        BASE64.find_iter(bytes).filter(|run| run.len() * 3 / 4 >= self.forms.shortest()).find_map(|run| {
            let mut text: Vec<u8> = String::from_utf8_lossy(run.as_bytes()).replace("\\n", "").into_bytes();
            text.retain(|byte| !byte.is_ascii_whitespace());
            text.truncate(text.len() - usize::from(text.len() % 4 == 1));
            let (_, form) = self.find(&LENIENT.decode(text).ok()?, depth + 1)?;
            Some((Some(run.start()), inside(form, "base64")))
        })
    }

    fn report(&mut self, place: &str, attribute: Option<String>, form: String) {
        let leak = Leak { place: self.forms.hide(place), attribute: attribute.map(|it| self.forms.hide(&it)), form };
        if !self.leaks.contains(&leak) {
            self.leaks.push(leak);
        }
    }
}

/// The line of a text. In a saved plan's msgpack, the key of the string that starts where `before` ends.
fn locate(before: &[u8], whole: &[u8]) -> Option<String> {
    if str::from_utf8(whole).is_ok() {
        return Some(format!("line {}", before.iter().filter(|&&byte| byte == b'\n').count() + 1));
    }
    let ([head @ .., 0xd9, _] | [head @ .., 0xda, _, _] | [head @ .., 0xa0..=0xbf]) = before else { return None };
    let marker = head.iter().rposition(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')?;
    let key = &head[marker + 1..];
    (usize::from(head[marker]) == 0xa0 + key.len()).then(|| String::from_utf8_lossy(key).into_owned())
}
