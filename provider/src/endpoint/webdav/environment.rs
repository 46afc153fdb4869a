//! The `REMOTEFS_*` variables. There is one for each attribute of the provider's `webdav` block.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::block::WebdavBlock;
use crate::framework::{Attribute, BlockKind, Diagnostic, Kind, Model, Result, Value};

/// The block that the variables describe. An empty variable counts as not set.
pub(in crate::endpoint) fn block_from_environment() -> Result<WebdavBlock> {
    let mut values = BTreeMap::new();
    for attribute in WebdavBlock::attributes(BlockKind::Provider) {
        let (variable, text) = read_variable(attribute.name);
        for other in &attribute.other_names {
            let (misspelled, text) = read_variable(other.name);
            if !text.is_empty() {
                let advice = format!("This variable is called {variable}.");
                return Err(Diagnostic::error(format!("invalid {misspelled}"), advice));
            }
        }
        if text.is_empty() {
            continue;
        }
        let value = parse(&attribute, text)
            .map_err(|reason| Diagnostic::error(format!("invalid {variable}"), reason))?;
        values.insert(attribute.name.to_owned(), value);
    }
    Ok(WebdavBlock::from_object(Value::Map(values)))
}

/// The name and the value of an attribute's variable.
fn read_variable(attribute: &str) -> (String, OsString) {
    let name = format!("REMOTEFS_{}", attribute.to_uppercase());
    let value = std::env::var_os(&name).unwrap_or_default();
    (name, value)
}

fn parse(attribute: &Attribute, text: OsString) -> std::result::Result<Value, String> {
    let Ok(text) = text.into_string() else {
        return Err("It must be UTF-8.".to_owned());
    };
    let value = match attribute.kind {
        Kind::Bool => match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Value::Bool(true),
            "false" | "0" => Value::Bool(false),
            _ => return Err("It must be true or false.".to_owned()),
        },
        Kind::Number => match text.parse() {
            Ok(number) => Value::Number(number),
            // The attribute's own check refuses this, and says which numbers it takes.
            Err(_) => Value::String(text),
        },
        _ => Value::String(text),
    };
    attribute.check(&value)?;
    Ok(value)
}
