//! Reads `SHAPE-SIZE.csv`: the bytes that a workload wants to hold, over time.

use anyhow::{Context, Result, ensure};
use csi_resizer::sizing::parse::sizes;
use std::path::Path;

const HEADER: [&str; 2] = ["seconds", "wanted_bytes"];
const LONGEST_SECONDS: f64 = 10.0 * 365.0 * 86_400.0;

pub struct Trace {
    pub name: String,
    /// In bytes.
    pub first_disk: f64,
    /// For each minute.
    pub wanted: Vec<f64>,
}

/// In the order of their names.
pub fn read_all(folder: &Path) -> Result<Vec<Trace>> {
    let entries = std::fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let mut traces = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let is_csv = (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("csv"));
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        if is_csv && !name.starts_with('.') {
            traces.push(read(&path, &name).with_context(|| path.display().to_string())?);
        }
    }
    ensure!(!traces.is_empty(), "{} has no .csv file", folder.display());
    traces.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(traces)
}

fn read(path: &Path, name: &str) -> Result<Trace> {
    let size = name.rsplit('-').next().unwrap_or_default();
    let size = sizes::size(size).ok().and_then(|it| it.bytes());
    let size = size.context("its name must end in the first disk's size, as in logs-100Gi.csv")?;
    let text = std::fs::read_to_string(path).context("it must be text in UTF-8")?;
    let mut reader =
        (csv::ReaderBuilder::new().trim(csv::Trim::All)).from_reader(text.trim_end().as_bytes());
    ensure!(
        *reader.headers()? == HEADER[..],
        "its first line must be {}",
        HEADER.join(",")
    );
    let mut rows: Vec<(f64, f64)> = Vec::new();
    for row in reader.deserialize() {
        let (seconds, bytes): (f64, f64) = row?;
        let is_later = rows.last().is_none_or(|(last, _)| seconds > *last);
        ensure!(
            is_later && seconds.is_finite(),
            "the time {seconds} is not after the row before"
        );
        ensure!(
            (0.0..1e18).contains(&bytes),
            "{bytes} is not a number of bytes"
        );
        rows.push((seconds, bytes));
    }
    ensure!(rows.len() > 1, "it needs at least two rows");
    let length = rows[rows.len() - 1].0 - rows[0].0;
    ensure!(
        length < LONGEST_SECONDS,
        "it is over ten years long; are its times in seconds?"
    );
    Ok(Trace {
        name: name.into(),
        first_disk: size as f64,
        wanted: by_minute(&rows),
    })
}

/// It changes linearly between two rows.
fn by_minute(rows: &[(f64, f64)]) -> Vec<f64> {
    let mut wanted = Vec::new();
    let mut time = rows[0].0;
    for [(start, from), (end, to)] in rows.array_windows() {
        while time < *end {
            wanted.push(from + (to - from) * (time - start) / (end - start));
            time += 60.0;
        }
    }
    wanted
}
