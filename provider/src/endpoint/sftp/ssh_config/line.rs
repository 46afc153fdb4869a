//! One line of the file: its words, and the tokens in them.

use std::path::{Path, PathBuf};

use crate::endpoint::text_or_file::local_path;
use crate::framework::{Diagnostic, Result};

pub(crate) struct Line {
    /// As the file spells it.
    pub(super) keyword: String,
    pub(crate) values: Vec<String>,
    /// The file and the line's number.
    pub(crate) place: String,
}

impl Line {
    /// `rest` is what follows the keyword. There is at least one value.
    pub(super) fn parse(keyword: &str, rest: &str, file: &Path, number: usize) -> Result<Self> {
        let mut line = Self {
            keyword: keyword.to_owned(),
            values: Vec::new(),
            place: format!("{}, line {number}", file.display()),
        };
        line.values = split(rest).ok_or_else(|| line.error("a quote is not closed"))?;
        if line.values.first().is_none_or(String::is_empty) {
            return Err(line.error(&format!("{keyword} has no value")));
        }
        Ok(line)
    }

    pub(crate) fn is(&self, keyword: &str) -> bool {
        self.keyword.eq_ignore_ascii_case(keyword)
    }

    pub(crate) fn value(&self) -> &str {
        &self.values[0]
    }

    pub(crate) fn is_one_of(&self, words: &[&str]) -> bool {
        let mut words = words.iter();
        words.any(|word| self.value().eq_ignore_ascii_case(word))
    }

    /// Replaces each token in one of its values, such as `%h` or `${HOME}`, by what `look_up` gives.
    pub(crate) fn expand(
        &self,
        mut text: &str,
        look_up: impl Fn(&str) -> Option<String>,
    ) -> Result<String> {
        let mut expanded = String::new();
        while let Some(start) = [text.find('%'), text.find("${")]
            .into_iter()
            .flatten()
            .min()
        {
            let (before, rest) = text.split_at(start);
            let length = match rest.find('}') {
                Some(end) if rest.starts_with('$') => end + 1,
                _ => rest.ceil_char_boundary(2),
            };
            let (token, after) = rest.split_at(length);
            let value = match token {
                "%%" => Some("%".to_owned()),
                _ => look_up(token),
            };
            let value = value.ok_or_else(|| self.error(&format!("{token} has no value here")))?;
            expanded.extend([before, &value]);
            text = after;
        }
        Ok(expanded + text)
    }

    /// One of its values as a path on this machine.
    pub(crate) fn path(&self, text: &str) -> Result<PathBuf> {
        let path = local_path(text);
        if path.to_string_lossy().starts_with('~') {
            return Err(self.error(&format!("the home folder in {text} must be written out")));
        }
        Ok(path)
    }

    pub(super) fn error(&self, reason: &str) -> Diagnostic {
        Diagnostic::error(
            format!("cannot use {}: {reason}", self.place),
            "Change that line, or point ssh_config at a file without it.",
        )
    }
}

/// `None` if a quote is not closed. Unlike in a shell, a backslash stays before any other
/// character than a quote, a backslash or a bare space.
fn split(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '#' if word.is_none() => break,
            ' ' | '\t' if quote.is_none() => words.extend(word.take()),
            '"' | '\'' if quote.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote == Some(character) => quote = None,
            '\\' => {
                let is_escaped = |next: &char| {
                    matches!(next, '"' | '\'' | '\\') || (*next == ' ' && quote.is_none())
                };
                let escaped = characters.next_if(is_escaped);
                word.get_or_insert_default().push(escaped.unwrap_or('\\'));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
