//! Samples, and their medians, spreads and ratios.

#[derive(Default)]
pub struct Results(pub Vec<Row>);

pub struct Row {
    pub name: String,
    pub unit: &'static str,
    /// The most that ours over upstream's may be.
    pub target: Option<f64>,
    samples: [Vec<f64>; 2],
}

impl Results {
    pub fn add(
        &mut self,
        (name, unit, target): (&str, &'static str, Option<f64>),
        program: usize,
        value: f64,
    ) {
        eprintln!(
            "{:9} {name}: {} {unit}",
            ["ours", "upstream"][program],
            figure(value)
        );
        let position = self
            .0
            .iter()
            .position(|row| row.name == name)
            .unwrap_or_else(|| {
                self.0.push(Row {
                    name: name.into(),
                    unit,
                    target,
                    samples: Default::default(),
                });
                self.0.len() - 1
            });
        let samples = &mut self.0[position].samples[program];
        samples.push(value);
        samples.sort_by(f64::total_cmp);
    }

    /// In Markdown.
    pub fn table(&self) -> String {
        let heading = "| Measure | Ours: median (min to max) | Upstream | Ratio | Target |\n|---|---|---|---|---|";
        self.0.iter().fold(heading.into(), |table, row| {
            format!("{table}\n{}", row.line())
        })
    }
}

impl Row {
    pub fn ratio(&self) -> Option<f64> {
        Some(median(&self.samples[0])? / median(&self.samples[1]).filter(|theirs| *theirs > 0.0)?)
    }

    pub fn median(&self, program: usize) -> Option<String> {
        Some(
            format!("{} {}", figure(median(&self.samples[program])?), self.unit)
                .trim_end()
                .into(),
        )
    }

    fn line(&self) -> String {
        let [ours, theirs] =
            [0, 1].map(
                |program| match (self.median(program), self.samples[program].as_slice()) {
                    (Some(median), [least, .., most]) => {
                        format!("{median} ({} to {})", figure(*least), figure(*most))
                    }
                    (median, _) => median.unwrap_or_default(),
                },
            );
        let target = match (self.target, self.ratio()) {
            (Some(target), Some(ratio)) if ratio > target => format!("{target}: **missed**"),
            (target, _) => target.map(|target| target.to_string()).unwrap_or_default(),
        };
        format!(
            "| {} | {ours} | {theirs} | {} | {target} |",
            self.name,
            self.ratio().map(figure).unwrap_or_default()
        )
    }
}

pub fn median(sorted: &[f64]) -> Option<f64> {
    Some((sorted.get(sorted.len().checked_sub(1)? / 2)? + sorted[sorted.len() / 2]) / 2.0)
}

/// To three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 {
        (2.0 - value.log10().floor()).clamp(0.0, 5.0)
    } else {
        0.0
    };
    format!("{value:.*}", decimals as usize)
}
