//! Edits to the dead properties of one resource.

use super::error::FileError;
use crate::config::Limits;
use crate::store::Property;

pub(crate) enum PropertyEdit {
    Set(Property),
    Remove { namespace: String, name: String },
}

/// Makes the edits in order. Edits that only remove are allowed even beyond the limits.
pub(super) fn apply(
    mut properties: Vec<Property>,
    edits: Vec<PropertyEdit>,
    limits: &Limits,
) -> Result<Vec<Property>, FileError> {
    let mut has_set = false;
    for edit in edits {
        match edit {
            PropertyEdit::Set(new) => {
                remove(&mut properties, &new.namespace, &new.name);
                properties.push(new);
                has_set = true;
            }
            PropertyEdit::Remove { namespace, name } => remove(&mut properties, &namespace, &name),
        }
    }
    let size: usize = properties.iter().map(|property| property.xml.len()).sum();
    let is_too_much =
        properties.len() > limits.properties_per_resource || size as u64 > limits.property_size.0;
    if has_set && is_too_much {
        return Err(FileError::TooManyProperties);
    }
    Ok(properties)
}

fn remove(properties: &mut Vec<Property>, namespace: &str, name: &str) {
    properties.retain(|property| property.namespace != namespace || property.name != name);
}
