//! The syntax of a unit file, as far as Ignition checks it.

const MAX_LINE: usize = 2048;
/// Ignition reads this much at a time, and notices a long line only within what it has read.
const BUFFER: usize = 4096;

struct Reader<'a> {
    text: &'a str,
    position: usize,
    buffered_until: usize,
}

/// Returns whether there is a setting under `[Install]`.
pub(super) fn check(text: &str) -> Result<bool, String> {
    let mut reader = Reader {
        text,
        position: 0,
        buffered_until: 0,
    };
    let mut section = None;
    let mut has_install = false;
    loop {
        let start = reader.position;
        let outcome = reader.check_length().and_then(|()| match reader.next() {
            None => Ok(false),
            Some('[') => reader
                .section()
                .map(|name| section = Some(name))
                .map(|()| true),
            Some('#' | ';') => reader.comment().map(|()| true),
            // Anything may stand before the first section.
            Some(first) if first.is_whitespace() || section.is_none() => Ok(true),
            Some(_) => {
                reader.position = start;
                has_install |= section == Some("Install");
                reader.setting().map(|()| true)
            }
        });
        match outcome {
            Ok(true) => {}
            Ok(false) => return Ok(has_install),
            Err(reason) => {
                let line = 1 + text[..start].matches('\n').count();
                return Err(format!("is not a valid unit: its line {line} {reason}"));
            }
        }
    }
}

impl<'a> Reader<'a> {
    fn section(&mut self) -> Result<&'a str, &'static str> {
        self.check_length()?;
        let name = self.through(']').strip_suffix(']').ok_or("lacks a ]")?;
        self.check_length()?;
        if !self.line().trim().is_empty() {
            return Err("goes on after the ]");
        }
        Ok(name)
    }

    fn comment(&mut self) -> Result<(), &'static str> {
        self.check_length()?;
        loop {
            let line = self.line();
            if !line.strip_suffix(' ').unwrap_or(line).ends_with('\\') {
                return Ok(());
            }
        }
    }

    fn setting(&mut self) -> Result<(), &'static str> {
        self.check_length()?;
        loop {
            match self.next() {
                Some('=') => break,
                None | Some('\n' | '\r') => return Err("lacks a ="),
                Some(_) => {}
            }
        }
        loop {
            self.check_length()?;
            if !self.line().ends_with('\\') {
                return Ok(());
            }
        }
    }

    fn check_length(&self) -> Result<(), &'static str> {
        let buffered = self.text.as_bytes().get(self.position..self.buffered_until);
        match buffered.and_then(|bytes| bytes.get(..MAX_LINE)) {
            Some(ahead) if !ahead.iter().any(|byte| matches!(byte, b'\n' | b'\r')) => {
                Err("is longer than 2,047 bytes")
            }
            _ => Ok(()),
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.text[self.position..].chars().next()?;
        if self.position + next.len_utf8() > self.buffered_until {
            self.buffered_until = self.text.len().min(self.position + BUFFER);
        }
        self.position += next.len_utf8();
        Some(next)
    }

    fn line(&mut self) -> &'a str {
        let line = self.through('\n');
        line.strip_suffix(['\n', '\r']).unwrap_or(line)
    }

    /// Reads up to and with `last`, or to the end.
    fn through(&mut self, last: char) -> &'a str {
        let start = self.position;
        let found = self.text[start..].find(last);
        self.position = found.map_or(self.text.len(), |index| start + index + 1);
        if self.position > self.buffered_until {
            let whole_buffers = (self.position - start).div_ceil(BUFFER);
            self.buffered_until = self.text.len().min(start + whole_buffers * BUFFER);
        }
        &self.text[start..self.position]
    }
}
