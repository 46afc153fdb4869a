//! Runs the contestants of a row in turn, and writes down what they did.

use std::fs;

use anyhow::{Context, Result};
use davkeep_tests::repository;

use crate::chart;

const START: &str = "<!-- make bench writes from here -->";
const END: &str = "<!-- to here -->";

/// The required ratio of our median to the peer's.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) target: Target,
    pub(crate) rounds: usize,
}

/// Ours comes first, and the one that the target is about comes second.
pub(crate) type Contestants<'a> = Vec<(&'static str, Box<dyn FnMut() -> Result<f64> + 'a>)>;

pub(crate) struct Report {
    filters: Vec<String>,
    writes_rows: bool,
    table: String,
}

impl Report {
    pub(crate) fn new(mut filters: Vec<String>) -> Self {
        let writes_rows = filters.extract_if(.., |word| word == "--write").count() > 0;
        let table = "| Measure | davkeep | Against | Ratio | Target | Others |\n\
             | --- | --- | --- | --- | --- | --- |\n"
            .to_owned();
        print!("{table}");
        Self {
            filters,
            writes_rows,
            table,
        }
    }

    pub(crate) fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Each round starts with another contestant. Otherwise each would always pay for the dirty
    /// pages of the same predecessor.
    pub(crate) fn run(&mut self, row: Row, mut contestants: Contestants) -> Result<()> {
        if !self.wants(row.name) {
            return Ok(());
        }
        let mut samples = vec![Vec::new(); contestants.len()];
        for round in 0..row.rounds {
            for turn in 0..contestants.len() {
                let index = (turn + round) % contestants.len();
                let (name, measure) = &mut contestants[index];
                samples[index].push(measure().with_context(|| format!("{}: {name}", row.name))?);
            }
        }
        for values in &mut samples {
            values.sort_by(f64::total_cmp);
        }
        let median = |index: usize| samples[index][row.rounds / 2];
        let figure = |index: usize| match &samples[index][..] {
            [low, .., high] if low != high => format!(
                "{} ({}–{})",
                rounded(median(index)),
                rounded(*low),
                rounded(*high)
            ),
            _ => rounded(median(index)),
        };
        let ratio = median(0) / median(1);
        let (is_met, target) = match row.target {
            Target::AtLeast(least) => (ratio >= least, format!("≥ {least}")),
            Target::AtMost(most) => (ratio <= most, format!("≤ {most}")),
        };
        let others: Vec<String> = (2..samples.len())
            .map(|index| format!("{} {}", contestants[index].0, rounded(median(index))))
            .collect();
        let peer = contestants[1].0;
        let verdict = if is_met { "met" } else { "**missed**" };
        let line = format!(
            "| {}, {} | {} | {peer} {} | {ratio:.2} | {target}, {verdict} | {} |\n",
            row.name,
            row.unit,
            figure(0),
            figure(1),
            others.join(", ")
        );
        print!("{line}");
        self.table += &line;
        Ok(())
    }

    /// A row for which no peer exists, with a limit that we set ourselves.
    pub(crate) fn against_limit(
        &mut self,
        name: &'static str,
        unit: &'static str,
        rounds: usize,
        limit: f64,
        measure: impl FnMut() -> Result<f64>,
    ) -> Result<()> {
        let target = Target::AtMost(1.0);
        let row = Row {
            name,
            unit,
            target,
            rounds,
        };
        let limit = Box::new(move || Ok(limit));
        self.run(
            row,
            vec![("davkeep", Box::new(measure)), ("the limit", limit)],
        )
    }

    pub(crate) fn publish(self) -> Result<()> {
        let path = repository().join("docs/performance.md");
        let old_page = fs::read_to_string(&path)?;
        let page = if self.filters.is_empty() {
            self.with_new_table(&old_page)?
        } else if self.writes_rows {
            self.with_new_rows(&old_page)
        } else {
            return Ok(());
        };
        fs::write(path.with_extension("svg"), chart::draw(&page)?)?;
        Ok(fs::write(path, page)?)
    }

    fn with_new_table(&self, page: &str) -> Result<String> {
        let lost = "the page has lost its markers";
        let (before, rest) = page.split_once(START).context(lost)?;
        let (_, after) = rest.split_once(END).context(lost)?;
        let cores = std::thread::available_parallelism()?;
        let cpu_info = fs::read_to_string("/proc/cpuinfo")?;
        let cpu = cpu_info
            .lines()
            .find_map(|line| line.strip_prefix("model name"));
        let cpu = cpu.unwrap_or_default().trim_start_matches(['\t', ':', ' ']);
        let table = &self.table;
        Ok(format!(
            "{before}{START}\n\nOn {cores} cores of {cpu}, under Linux.\n\n{table}\n{END}{after}"
        ))
    }

    /// A new row replaces the row with the same name. If there is none, it goes at the end.
    fn with_new_rows(&self, page: &str) -> String {
        let mut lines: Vec<&str> = page.lines().collect();
        for row in self.table.lines() {
            match lines
                .iter()
                .position(|line| line.split('|').nth(1) == row.split('|').nth(1))
            {
                Some(index) => lines[index] = row,
                None => lines.insert(
                    lines.iter().position(|line| *line == END).unwrap_or(1) - 1,
                    row,
                ),
            }
        }
        lines.join("\n") + "\n"
    }
}

fn rounded(value: f64) -> String {
    let decimals = if value >= 100.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}
