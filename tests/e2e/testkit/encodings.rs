//! The ways in which Terraform users encode a value. Each is given as a Terraform expression, and
//! as a Rust function that does the same without a CLI.

use std::io::{Cursor, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub(super) struct Encoding {
    /// `VALUE` stands for the value.
    pub(super) expression: &'static str,
    pub(super) model: fn(&str) -> String,
}

const fn encoding(expression: &'static str, model: fn(&str) -> String) -> Encoding {
    Encoding { expression, model }
}

pub(super) const ENCODINGS: &[Encoding] = &[
    encoding("jsonencode({ key = VALUE })", |text| {
        format!("{{\"key\":{}}}", json_string(text))
    }),
    encoding("yamlencode({ key = VALUE })", yamlencode),
    encoding("indent(4, VALUE)", |text| text.replace('\n', "\n    ")),
    encoding(r#"replace(VALUE, "\n", "\r\n")"#, |text| {
        text.replace('\n', "\r\n")
    }),
    encoding("base64encode(VALUE)", |text| STANDARD.encode(text)),
    encoding("base64gzip(VALUE)", |text| STANDARD.encode(gzip(text))),
    encoding("urlencode(VALUE)", urlencode),
    encoding(r#"textencodebase64(VALUE, "UTF-16LE")"#, |text| {
        utf16(text, u16::to_le_bytes)
    }),
    encoding(r#"textencodebase64(VALUE, "UTF-16")"#, |text| {
        utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)
    }),
    encoding(
        r#"format("KEY='%s'", replace(VALUE, "'", "'\\''"))"#,
        |text| format!("KEY='{}'", text.replace('\'', r"'\''")),
    ),
    encoding(
        r#"format("'%s'", replace(VALUE, "'", "'\"'\"'"))"#,
        |text| format!("'{}'", text.replace('\'', r#"'"'"'"#)),
    ),
    encoding(
        r#"format("KEY=\"%s\"", replace(VALUE, "/([\\\\\"$`])/", "\\$1"))"#,
        |text| {
            format!(
                "KEY=\"{}\"",
                text.replace('\\', r"\\")
                    .replace('"', "\\\"")
                    .replace('$', r"\$")
                    .replace('`', r"\`")
            )
        },
    ),
    encoding(
        r#"format("key: '%s'", replace(VALUE, "'", "''"))"#,
        |text| format!("key: '{}'", text.replace('\'', "''")),
    ),
    encoding(
        concat!(
            r#"format("<a>%s</a>", replace(replace(replace("#,
            r#"VALUE, "&", "&amp;"), "<", "&lt;"), "\"", "&#34;"))"#
        ),
        |text| {
            format!(
                "<a>{}</a>",
                text.replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('"', "&#34;")
            )
        },
    ),
];

/// A JSON string, escaped as Go does it.
pub(super) fn json_string(text: &str) -> String {
    serde_json::json!(text)
        .to_string()
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026")
}

/// A block scalar for many lines. Otherwise a quoted string, which is folded at a space after 80
/// columns.
fn yamlencode(text: &str) -> String {
    if text.contains('\n') && !text.contains('\r') && !text.contains(" \n") {
        return format!("\"key\": |-\n  {}\n", text.replace('\n', "\n  "));
    }
    let quoted = serde_json::json!(text)
        .to_string()
        .replace('🔑', r"\U0001F511");
    let mut yaml = String::from("\"key\":");
    let mut column = yaml.len();
    for word in quoted.split(' ') {
        if column > 80 {
            yaml += if word.is_empty() { "\n  \\" } else { "\n  " };
            column = 2;
        } else {
            yaml.push(' ');
        }
        yaml += word;
        column += word.len() + 1;
    }
    yaml + "\n"
}

fn urlencode(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b' ' => "+".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> String {
    STANDARD.encode(text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>())
}

pub(super) fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub(super) fn zip(name: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(name, zip::write::SimpleFileOptions::default())
        .unwrap();
    zip.write_all(content.as_ref()).unwrap();
    zip.finish().unwrap().into_inner()
}

/// A state whose attributes `s0`, `s1` and so on have these values.
pub(super) fn state(values: &[String]) -> String {
    let entries: Vec<_> = values
        .iter()
        .enumerate()
        .map(|(index, text)| format!("\"s{index}\":{}", json_string(text)))
        .collect();
    let instance = format!("{{\"attributes\":{{{}}}}}", entries.join(","));
    format!(
        r#"{{"resources":[{{"mode":"managed","type":"a","name":"b","instances":[{instance}]}}]}}"#
    )
}

/// A saved plan with the same attributes: a msgpack map in a zip.
pub(super) fn saved_plan(values: &[String]) -> Vec<u8> {
    let mut msgpack = [&[0xde], &(values.len() as u16).to_be_bytes()[..]].concat();
    for (index, value) in values.iter().enumerate() {
        for text in [&format!("s{index}"), value] {
            match u16::try_from(text.len()).unwrap() {
                length @ ..32 => msgpack.push(0xa0 + length as u8),
                length @ ..256 => msgpack.extend([0xd9, length as u8]),
                length => msgpack.extend([0xda].into_iter().chain(length.to_be_bytes())),
            }
            msgpack.extend(text.bytes());
        }
    }
    zip("tfplan", msgpack)
}
