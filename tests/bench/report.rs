//! Runs the contestants of a row in turn, writes down what they did, and draws the chart of
//! `docs/performance.md`.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};
use davkeep_tests::repository;

const LIMIT: &str = "the limit";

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
    /// The rows as the page has them, without targets.
    for_page: Vec<String>,
}

impl Report {
    pub(crate) fn new(mut filters: Vec<String>) -> Self {
        let writes_rows = filters.extract_if(.., |word| word == "--write").count() > 0;
        println!("| Measure | davkeep | Against | Ratio | Target | Others |");
        Self {
            filters,
            writes_rows,
            for_page: Vec::new(),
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
        let (name, unit) = (row.name, row.unit);
        let figures = format!(
            "| {name}, {unit} | {} | {peer} {} | {ratio:.2} |",
            figure(0),
            figure(1)
        );
        println!("{figures} {target}, {verdict} | {} |", others.join(", "));
        self.for_page.push(match peer {
            LIMIT => format!("| {name}, {unit} | {} | | |", figure(0)),
            _ => figures,
        });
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
        self.run(row, vec![("davkeep", Box::new(measure)), (LIMIT, limit)])
    }

    pub(crate) fn publish(self) -> Result<()> {
        let path = repository().join("docs/performance.md");
        if !self.filters.is_empty() && !self.writes_rows {
            return Ok(());
        }
        let page = self.with_new_figures(&fs::read_to_string(&path)?);
        fs::write(path.with_extension("svg"), draw(&page)?)?;
        Ok(fs::write(path, page)?)
    }

    /// The page chooses its rows. Each gets the figures of this run, if that has measured it.
    fn with_new_figures(&self, page: &str) -> String {
        let name = |line: &'_ str| line.split('|').nth(1).map(str::to_owned);
        let fresh = |line: &'_ str| {
            self.for_page
                .iter()
                .find(|row| name(row) == name(line))
                .cloned()
        };
        page.lines()
            .map(|line| fresh(line).unwrap_or(line.to_owned()) + "\n")
            .collect()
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

/// Only a row that is against another program gets a bar.
const PEERS: [&str; 5] = ["nginx", "Apache", "local_file", "sftp", "rclone"];

struct Bar {
    name: String,
    /// How many times better than the peer we are.
    advantage: f64,
}

impl Bar {
    fn from_row(line: &str) -> Option<Self> {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let [_, measure, _, against, ratio, ..] = cells[..] else {
            return None;
        };
        let (name, unit) = measure.rsplit_once(", ")?;
        let peer = PEERS.iter().find(|peer| against.starts_with(*peer))?;
        let ratio: f64 = ratio.parse().ok()?;
        Some(Self {
            name: format!("{name} / {peer}"),
            advantage: if unit.ends_with("per s") || unit.ends_with("/s") {
                ratio
            } else {
                1.0 / ratio
            },
        })
    }
}

/// Returns an SVG image of the page's table. The scale is logarithmic, and each bar starts where
/// both are equally good.
fn draw(page: &str) -> Result<String> {
    let bars: Vec<Bar> = page.lines().filter_map(Bar::from_row).collect();
    let height = bars.len() * 26 + 70;
    let x = |advantage: f64| 500.0 + 70.0 * advantage.clamp(0.25, 16.0).log2();
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 860 {height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"500\" y=\"20\" text-anchor=\"middle\">Times better than the peer</text>\n"
    );
    for tick in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
        let at = x(tick);
        let colour = if tick == 1.0 { "#333" } else { "#ddd" };
        writeln!(
            svg,
            "<path d=\"M{at} 32V{}\" stroke=\"{colour}\"/><text x=\"{at}\" y=\"{}\" \
             text-anchor=\"middle\">{tick}×</text>",
            height - 28,
            height - 10
        )?;
    }
    for (bar, y) in bars.iter().zip((48..).step_by(26)) {
        let name = &bar.name;
        let advantage = bar.advantage;
        let end = x(advantage);
        let colour = if advantage >= 1.0 {
            "#2a7ab0"
        } else {
            "#d9822b"
        };
        writeln!(
            svg,
            "<text x=\"8\" y=\"{}\">{name}</text><path d=\"M500 {y}H{end:.0}\" \
             stroke=\"{colour}\" stroke-width=\"16\"/>",
            y + 4
        )?;
        writeln!(
            svg,
            "<text x=\"{:.0}\" y=\"{}\">{advantage:.2}</text>",
            end.max(500.0) + 6.0,
            y + 4
        )?;
    }
    Ok(svg + "</svg>\n")
}
