//! JSON objects whose key `format` numbers their shape.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Why stored JSON cannot be used. It reads as the rest of a sentence that names what was stored.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// It must be left as it is.
    #[error("has format {found}, and this version knows only format {known}")]
    Newer { found: u64, known: u32 },
    /// The cause may quote the JSON.
    #[error("is damaged")]
    Damaged(#[source] serde_json::Error),
}

#[derive(Deserialize)]
struct Header {
    format: u64,
}

#[derive(Serialize)]
struct Stored<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

/// `T` must read every format up to `known`.
pub fn read<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, Unreadable> {
    // The number comes first, because a newer format may have any shape.
    let Header { format } = serde_json::from_slice(json).map_err(Unreadable::Damaged)?;
    if format > known.into() {
        return Err(Unreadable::Newer {
            found: format,
            known,
        });
    }
    serde_json::from_slice(json).map_err(Unreadable::Damaged)
}

/// `content` is a struct of plain data.
pub fn write(content: &impl Serialize, format: u32) -> String {
    serde_json::to_string(&Stored { format, content }).expect("it is plain data")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Named {
        name: String,
    }

    #[test]
    fn an_older_format_is_read() {
        let named = Named { name: "a".into() };
        let json = write(&named, 1);
        assert_eq!(json, r#"{"format":1,"name":"a"}"#);
        assert_eq!(read::<Named>(json.as_bytes(), 2).unwrap(), named);
    }

    #[test]
    fn only_a_known_format_in_another_shape_is_damage() {
        let json = br#"{"format":2,"name":[]}"#;
        let newer = read::<Named>(json, 1).unwrap_err();
        assert!(matches!(newer, Unreadable::Newer { found: 2, known: 1 }));
        let damaged = read::<Named>(json, 2).unwrap_err();
        assert!(matches!(damaged, Unreadable::Damaged(_)));
    }
}
