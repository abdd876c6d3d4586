//! Usage as a table.

use crate::{
    ctl::{
        cluster::ClusterFlags,
        explain::{Item, NEARLY_FULL},
        gather::Facts,
        terminal::{
            self, Output, Tone,
            output::some_of,
            table::{Row, Table},
        },
    },
    model::{Quantity, text},
    sizing::{
        StatsError,
        policy::{Need, Obstacle, Verdict},
        units::{self, age, bytes},
    },
};
use std::collections::{BTreeMap, BTreeSet};

/// The columns that a narrow terminal does without, the first first.
const SPARE: &[&str] = &["USED", "INODES", "MAX", "POD", "RATE", "AUTOSCALER"];
const BAR_CELLS: usize = 10;

const FULL: u8 = 95;

/// Which columns a table has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Columns {
    pub namespace: bool,
    pub bar: bool,
    pub rate: bool,
    pub wide: bool,
}

pub(crate) fn table(output: Output) -> Table {
    Table::new(SPARE, terminal::width().filter(|_| output != Output::Wide))
}

pub(crate) fn rows(items: &[Item], columns: Columns) -> Vec<Row> {
    let has_autoscaler = items.iter().any(Item::is_enrolled);
    let has_notes = items.iter().any(|it| !note(it).is_empty());
    let with_extras = |item| {
        let mut row = row(item, columns);
        if has_autoscaler {
            row.push(("MAX", or_dash(item.ceiling.map(Quantity::typed))));
            row.push(("AUTOSCALER", or_dash(item.verdict.as_deref().map(action))));
        }
        if has_notes {
            row.push(("NOTE", note(item)));
        }
        row
    };
    items.iter().map(with_extras).collect()
}

fn row(item: &Item, columns: Columns) -> Row {
    let amounts = item.sample().map(|it| it.bytes);
    let inodes = item.sample().and_then(|it| it.inodes);
    let mut row = Row::new();
    if columns.namespace {
        row.push(("NAMESPACE", item.key.namespace().into()));
    }
    row.extend([
        ("NAME", item.key.name().into()),
        ("SIZE", units::size(item.size)),
        ("USED", or_dash(amounts.map(|it| bytes(it.used)))),
        ("FREE", or_dash(amounts.map(|it| bytes(it.available)))),
        (
            "USE%",
            or_dash(amounts.map(|it| percent(it.percent(), columns.bar))),
        ),
        (
            "INODES",
            or_dash(inodes.map(|it| percent(it.percent(), false))),
        ),
    ]);
    if columns.rate {
        row.push(("RATE", or_dash(item.bytes_per_hour().map(rate))));
        row.push(("FULL IN", or_dash(item.full_in_seconds().map(age))));
    }
    let pods = match &item.pods[..] {
        [] => None,
        [only] => Some(only.name().into()),
        [first, others @ ..] => Some(format!("{} +{}", first.name(), others.len())),
    };
    row.push(("POD", or_dash(pods)));
    if columns.wide {
        row.extend([
            ("NODE", or_dash(item.node.map(text::printable))),
            (
                "STORAGECLASS",
                or_dash(item.storage_class.map(text::printable)),
            ),
            ("MEASURED", or_dash(item.age_seconds().map(age))),
        ]);
    }
    row
}

fn percent(percent: u8, with_bar: bool) -> String {
    let mut cell = format!("{percent}%");
    if with_bar {
        let filled = usize::from(percent) * BAR_CELLS / 100;
        let bar = "█".repeat(filled) + &"░".repeat(BAR_CELLS - filled);
        cell = format!("{cell:>4} {bar}");
    }
    match percent {
        FULL.. => Tone::Bad.paint(&cell),
        NEARLY_FULL.. => Tone::Waiting.paint(&cell),
        _ => cell,
    }
}

fn rate(hourly: i64) -> String {
    let sign = if hourly < 0 { "-" } else { "" };
    format!("{sign}{}/h", bytes(hourly.unsigned_abs()))
}

fn action(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Grow(step) => format!("grow to {}", units::size(step.to)),
        Verdict::Blocked(_) | Verdict::Invalid(..) => format!("cannot: {}", verdict.as_str()),
        Verdict::Enough | Verdict::NotEnrolled | Verdict::ReadOnly => "no need".into(),
        Verdict::Resizing => "resizing".into(),
        Verdict::AwaitingSample | Verdict::NotMounted => "waiting".into(),
    }
}

fn note(item: &Item) -> String {
    let stale = item
        .stale_for()
        .map(|it| format!("measured {} ago", age(it)));
    if item.crash_loop.is_some() {
        return stale.map_or("crash loop".into(), |it| format!("crash loop; {it}"));
    }
    match &item.reading {
        Err(StatsError::NodeFailed(_)) => "node failed".into(),
        Err(StatsError::Ambiguous) => "ambiguous series".into(),
        Err(StatsError::BlockVolume) => "block volume".into(),
        Err(StatsError::NoStatistics) => "no statistics".into(),
        Err(stats_error) => stats_error.to_string(),
        Ok(_) if item.is_shared => "shared file system".into(),
        Ok(it) if item.is_smaller => format!("file system is only {}", bytes(it.bytes.total)),
        Ok(_) => stale.unwrap_or_default(),
    }
}

/// Names the claims that should have fresh stats and have none, in a sentence for each cause.
pub(crate) fn failures(items: &[Item], names_all: bool) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for item in items.iter().filter(|it| it.is_unmeasured) {
        let cause = match (&item.reading, item.crash_loop) {
            (_, Some(crash_loop)) => crash_loop.describe(),
            (Err(error), _) => error.with_way_out(),
            (Ok(_), _) => "the newest are over five minutes old".into(),
        };
        by_cause.entry(cause).or_default().push(item.key.name());
    }
    let sentence = |(cause, names): (String, Vec<_>)| {
        format!(
            "No volume stats for {}: {cause}",
            if names_all {
                names.join(", ")
            } else {
                some_of(&names)
            }
        )
    };
    let sentences = by_cause.into_iter().map(sentence).collect();
    if names_all {
        sentences
    } else {
        first_few(sentences)
    }
}

/// What else the table cannot show.
pub(crate) fn notes(items: &[Item], facts: &Facts) -> Vec<String> {
    let enrolled = items.iter().filter(|it| it.is_enrolled());
    let namespaces: BTreeSet<_> = enrolled.map(|it| it.key.namespace()).collect();
    let unserved = namespaces
        .into_iter()
        .find_map(|it| facts.why_no_autoscaler(it));
    let smaller = |it: &Item| Some(format!("{}: {}", it.key.name(), it.smaller_file_system()?));
    let resized = items
        .iter()
        .filter(|it| it.reading == Err(StatsError::BeforeResize) && !it.is_unmeasured);
    let resized: Vec<_> = resized.map(|it| it.key.name()).collect();
    let resized = (!resized.is_empty()).then(|| {
        format!(
            "{}: just resized, and not measured since. Kubelet takes up to two minutes.",
            some_of(&resized)
        )
    });
    first_few(
        unserved
            .into_iter()
            .chain(resized)
            .chain(items.iter().filter_map(smaller))
            .collect(),
    )
}

/// Why the autoscaler cannot grow those that need it.
pub(crate) fn obstacles(items: &[Item], flags: &ClusterFlags) -> Vec<String> {
    let sentence = |item: &Item| {
        let verdict = item.verdict.as_deref()?;
        let matters = verdict.unmet_need() > Need::None
            || matches!(verdict, Verdict::Blocked(it) if matches!(it.obstacle, Obstacle::Managed(..)))
            || matches!(verdict, Verdict::Invalid(..));
        let message = flags.tell(verdict, item.now).filter(|_| matters)?;
        Some(text::printable(&format!(
            "{}: {}",
            item.key.name(),
            message
        )))
    };
    first_few(items.iter().filter_map(sentence).collect())
}

fn first_few(mut sentences: Vec<String>) -> Vec<String> {
    if let Some(more @ 2..) = sentences.len().checked_sub(5) {
        sentences.splice(5.., [format!("And {more} more; -o json has them all.")]);
    }
    sentences
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::ObjectKey,
        sizing::{Amounts, VolumeStats},
    };

    fn line(reading: Result<VolumeStats, StatsError>, rate: Option<f64>) -> String {
        let key = ObjectKey::new("ns", "data");
        let pods = ["a", "b"].map(|it| ObjectKey::new("ns", it));
        let item = Item {
            key: &key,
            size: 100 << 30,
            storage_class: None,
            reading,
            is_shared: false,
            is_smaller: false,
            is_unmeasured: false,
            crash_loop: None,
            rate,
            pods: pods.iter().collect(),
            node: None,
            ceiling: None,
            verdict: None,
            now: 60,
        };
        let columns = Columns {
            bar: true,
            rate: true,
            ..Columns::default()
        };
        let cells = rows(&[item], columns).remove(0).into_iter();
        let cells: Vec<_> = cells.map(|(_, cell)| cell).collect();
        console::strip_ansi_codes(&cells.join("|")).into()
    }

    #[test]
    fn a_row_has_the_stats_and_one_that_is_not_known_is_a_dash() {
        let bytes = Amounts {
            total: 98 << 30,
            used: 90 << 30,
            available: 3 << 30,
        };
        let sample = VolumeStats {
            bytes,
            ..VolumeStats::default()
        };
        assert_eq!(
            line(Ok(sample), Some((1 << 20) as f64)),
            "data|100Gi|90Gi|3.0Gi| 97% █████████░|-|3.5Gi/h|50m|a +1"
        );
        assert_eq!(
            line(
                Err(StatsError::Forbidden(crate::sizing::Needed::NodeProxy)),
                None
            ),
            "data|100Gi|-|-|-|-|-|-|a +1|no permission to get nodes/proxy"
        );
    }
}
