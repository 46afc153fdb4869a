//! Draws the chart of `docs/performance.md`.

use std::fmt::Write;

use anyhow::Result;

/// Only a row that is against another program gets a bar.
const PEERS: [&str; 5] = ["nginx", "Apache", "local_file", "sftp", "rclone"];

struct Bar {
    name: String,
    /// How many times better than the peer we are.
    advantage: f64,
    meets_target: bool,
}

impl Bar {
    fn from_row(line: &str) -> Option<Self> {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let [_, measure, _, against, ratio, target, ..] = cells[..] else {
            return None;
        };
        let (name, _unit) = measure.rsplit_once(", ")?;
        let peer = PEERS.iter().find(|peer| against.starts_with(*peer))?;
        let ratio: f64 = ratio.parse().ok()?;
        Some(Self {
            name: format!("{name} / {peer}"),
            advantage: if target.starts_with('≥') {
                ratio
            } else {
                1.0 / ratio
            },
            meets_target: target.ends_with("met"),
        })
    }
}

/// Returns an SVG image of the page's table. The scale is logarithmic, and each bar starts where
/// both are equally good.
pub(crate) fn draw(page: &str) -> Result<String> {
    let bars: Vec<Bar> = page.lines().filter_map(Bar::from_row).collect();
    let height = bars.len() * 26 + 70;
    let x = |advantage: f64| 500.0 + 70.0 * advantage.clamp(0.25, 16.0).log2();
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 860 {height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"500\" y=\"20\" text-anchor=\"middle\">Times better than the peer; \
         orange misses its target</text>\n"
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
        let colour = if bar.meets_target {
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
