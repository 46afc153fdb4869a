use crate::framework::{Attr, AttrType};

/// How a planned value compares with the prior one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Difference {
    Same,
    Changed,
    Unknown,
}

impl Difference {
    pub(super) fn between<T: AttrType + PartialEq>(prior: &Attr<T>, proposed: &Attr<T>) -> Self {
        if proposed.has_unknown() {
            return Self::Unknown;
        }
        Self::between_options(Some(prior), Some(proposed))
    }

    /// `None` stands for unknown.
    pub(super) fn between_options<T: PartialEq>(prior: Option<T>, proposed: Option<T>) -> Self {
        match (prior, proposed) {
            (Some(prior), Some(proposed)) if prior == proposed => Self::Same,
            (Some(_), Some(_)) => Self::Changed,
            _ => Self::Unknown,
        }
    }
}
