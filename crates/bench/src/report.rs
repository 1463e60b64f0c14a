//! Tables in Markdown, and the chart.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Error, Result};

pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

/// Three significant digits, or all of the whole ones, with commas between the thousands.
pub fn figure(value: f64) -> String {
    if value.round() >= 1000.0 {
        return count(value.round() as usize);
    }
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize)
}

pub fn count(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// The median, and the range if there is one.
pub fn spread(samples: &[f64], unit: &str) -> String {
    // Picks come by the million, and would make their cells the widest by far.
    let (scale, prefix) =
        if percentile(samples, 50) >= 1e6 { (1e6, " million") } else { (1.0, "") };
    let [median, least, most] = [50, 0, 100].map(|at| figure(percentile(samples, at) / scale));
    let range = if samples.len() > 1 { format!(" ({least} to {most})") } else { String::new() };
    format!("{median}{prefix}{unit}{range}")
}

/// One section's output. Each line is printed as soon as it is known.
#[derive(Default)]
pub struct Table {
    text: String,
    pub chart: Option<String>,
    /// The names of the rows that could not be measured.
    pub failed: Vec<String>,
}

impl Table {
    /// Columns and cells are separated by `|`.
    pub fn header(&mut self, columns: &str) {
        self.line("");
        self.row(columns);
        self.line(&format!("{}|", "|---".repeat(columns.split('|').count())));
    }

    pub fn row(&mut self, cells: impl fmt::Display) {
        self.line(&format!("| {cells} |"));
    }

    pub fn fail(&mut self, name: &str, error: &Error) {
        eprintln!("{name} failed: {error:#}");
        self.failed.push(name.to_owned());
    }

    fn line(&mut self, line: &str) {
        println!("{line}");
        self.text += &format!("{line}\n");
    }

    /// Replaces what lies between `<!-- bench NAME -->` and `<!-- end -->` in the page.
    pub fn write_into(&self, page: &Path, name: &str) -> Result<()> {
        let (old, mark) = (std::fs::read_to_string(page)?, format!("<!-- bench {name} -->\n"));
        let (before, rest) = old.split_once(&mark).with_context(|| format!("no {mark}"))?;
        let end = rest.find("<!-- end -->").with_context(|| format!("no end after {mark}"))?;
        std::fs::write(page, format!("{before}{mark}{}\n{}", self.text, &rest[end..]))?;
        if let Some(chart) = &self.chart {
            std::fs::write(page.with_extension("svg"), chart)?;
        }
        Ok(())
    }
}

/// One workload's figures, from each round.
pub struct Row {
    name: &'static str,
    /// Whether it counts cycles a second, and not milliseconds.
    is_rate: bool,
    target: f64,
    ours: Vec<Sample>,
    theirs: Vec<Sample>,
}

/// What one turn has measured.
pub struct Sample {
    pub figure: f64,
    /// The servers' processor time for each cycle.
    pub server_micros: Option<f64>,
}

fn figures(samples: &[Sample]) -> Vec<f64> {
    samples.iter().map(|it| it.figure).collect()
}

fn server_micros(samples: &[Sample]) -> Option<String> {
    let micros: Option<Vec<f64>> = samples.iter().map(|it| it.server_micros).collect();
    Some(figure(percentile(&micros?, 50)))
}

impl Row {
    pub const HEADER: &str = "Workload | zk-recipes | Curator | Ratio | Target";

    pub fn new(name: &'static str, is_rate: bool, target: f64) -> Self {
        Self { name, is_rate, target, ours: Vec::new(), theirs: Vec::new() }
    }

    pub fn add(&mut self, ours: Sample, theirs: Sample) {
        self.ours.push(ours);
        self.theirs.push(theirs);
    }

    /// Above 1, this library is the faster.
    fn ratio(&self) -> f64 {
        let ratio = percentile(&figures(&self.ours), 50) / percentile(&figures(&self.theirs), 50);
        if self.is_rate { ratio } else { ratio.recip() }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cell = |samples| spread(&figures(samples), if self.is_rate { "/s" } else { " ms" });
        let verdict = if self.ratio() < self.target { ", missed" } else { "" };
        let (ours, theirs, ratio) = (cell(&self.ours), cell(&self.theirs), figure(self.ratio()));
        write!(f, "{} | {ours} | {theirs} | {ratio}x | {}x{verdict}", self.name, self.target)?;
        match server_micros(&self.ours).zip(server_micros(&self.theirs)) {
            Some((ours, theirs)) => write!(f, " | {ours} and {theirs} µs"),
            None => Ok(()),
        }
    }
}

/// A bar for each ratio, on a logarithmic scale that starts from parity.
pub fn chart(rows: &[Row]) -> String {
    let (x_of, height) =
        (|ratio: f64| 370.0 + 100.0 * ratio.clamp(0.2, 20_000.0).log10(), rows.len() * 24 + 64);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="22" font-weight="bold">Times as fast as Curator (logarithmic scale)</text>
"#
    );
    for tick in [1.0, 2.0, 5.0, 10.0, 100.0, 1000.0, 10_000.0] {
        let (x, bottom) = (x_of(tick).round(), height - 24);
        svg += &format!("<path d=\"M{x} 34V{bottom}\" stroke=\"gainsboro\"/>");
        svg += &format!(
            "<text x=\"{x}\" y=\"{}\" text-anchor=\"middle\">{tick}x</text>\n",
            bottom + 16
        );
    }
    for (index, row) in rows.iter().enumerate() {
        let (y, parity, end) = (index * 24 + 46, x_of(1.0), x_of(row.ratio()).round());
        svg +=
            &format!("<path d=\"M{parity} {y}H{end}\" stroke=\"steelblue\" stroke-width=\"16\"/>");
        svg += &format!("<text x=\"10\" y=\"{}\">{}</text>", y + 5, row.name);
        svg += &format!(
            "<text x=\"{}\" y=\"{}\">{}x</text>\n",
            end.max(parity) + 6.0,
            y + 5,
            figure(row.ratio())
        );
    }
    svg + "</svg>\n"
}
