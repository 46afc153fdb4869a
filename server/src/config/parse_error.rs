//! Explains why a configuration file could not be parsed.

/// A good value for each key.
pub(super) const EXAMPLES: &str = include_str!("examples.toml");

/// The parser's own report quotes the line, which may hold a secret. This one gives only the line's
/// number, and shows a good value if there is one.
pub(super) fn explain(error: &toml::de::Error, text: &str) -> String {
    let offset = error.span().map_or(0, |span| span.start);
    let before_error = text.get(..offset).unwrap_or_default();
    let line_number = before_error.matches('\n').count() + 1;
    let explanation = format!("line {line_number}: {}", error.message());
    match last_key(before_error).and_then(|key| example_for(key, before_error)) {
        Some(example) => format!("{explanation}; for example: {example}"),
        None => explanation,
    }
}

/// The key before the last `=` on the last line of `text`.
fn last_key(text: &str) -> Option<&str> {
    let line = text.rsplit('\n').next()?;
    let (before_equals, _) = line.rsplit_once('=')?;
    let separators = [' ', '\t', '.', ',', '{'];
    before_equals.trim_end().rsplit(separators).next()
}

/// A key such as `names` is in two sections. The example from the section of the error comes first.
fn example_for(key: &str, before_error: &str) -> Option<&'static str> {
    let mut lines = before_error.lines().map(str::trim);
    let heading = lines.rfind(|line| line.starts_with('['));
    let section_start = heading.and_then(|heading| EXAMPLES.find(heading));
    let from_section = EXAMPLES[section_start.unwrap_or(0)..].lines();
    from_section.chain(EXAMPLES.lines()).find(|line| {
        line.split_once(" = ")
            .is_some_and(|(example_key, _)| example_key == key)
    })
}
