//! What a sealed file shows without a key.

use std::io::{BufRead, Read};

use age::armor::ArmoredReader;

/// How many keys a file is sealed to. The format does not say which. A damaged header counts for as
/// far as it can be read.
pub fn count_recipients(sealed: impl Read) -> usize {
    let lines = ArmoredReader::new(sealed).lines().map_while(Result::ok);
    let is_for_a_key = |line: &String| {
        let mut words = line.split(' ');
        // The age crate adds a random entry, to keep readers tolerant of unknown ones.
        words.next() == Some("->") && words.next().is_some_and(|it| !it.ends_with("-grease"))
    };
    let header = lines.take_while(|line| !line.starts_with("---"));
    header.filter(is_for_a_key).count()
}
