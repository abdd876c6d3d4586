//! Adds to a claim's report what its volume stats and its pods show, and how to grow a full one.

use crate::{
    ctl::{
        cluster::ClusterFlags,
        explain::{Advice, Item, NEARLY_FULL, Party, Report, State},
        terminal::Tone,
    },
    model::{Quantity, text},
    sizing::{StatsError, annotation::MAX_SIZE, policy::Room, units},
};

/// What bears on the advice, beside the claim's own stats.
pub(crate) struct Setting<'a> {
    pub room: &'a Room,
    /// It is full or soon will be, and the autoscaler cannot grow it.
    pub is_blocked: bool,
    /// An autoscaler would grow it, if only it had a higher ceiling.
    pub needs_ceiling: bool,
    pub is_replica: bool,
}

pub(crate) fn add(report: &mut Report, item: &Item, setting: &Setting, flags: &ClusterFlags) {
    report.used_percent = item.sample().map(|it| it.bytes.percent());
    report.usage_reason = item.reading.as_ref().err().map(StatsError::as_str);
    let unknown = || why_unknown(item).map(|why| format!("unknown: {why}"));
    let used = describe(item).or_else(unknown);
    report
        .details
        .extend(used.map(|it| ("Used:", text::printable(&it))));
    if !matches!(report.state, State::Done | State::NotExpandable) {
        return report
            .details
            .extend(item.crash_loop.map(|it| ("Pod:", it.describe())));
    }
    if let Some((state, advice)) = trouble(report, item, setting) {
        report.tone = if state == State::Done {
            Tone::Waiting
        } else {
            Tone::Bad
        };
        (report.state, report.advice) = (state, advice.shown(flags));
    } else if let Some(obstacle) =
        (report.advice.grows_to).and_then(|it| setting.room.refuses(it, item.now))
    {
        report.advice.next_step = Some(format!(
            "The PVC cannot grow to that size now: {}",
            obstacle.explain()
        ));
        report.advice.command = None;
    } else if report.state == State::Done && why_unknown(item).is_some() {
        report.tone = Tone::Waiting;
        report.advice.explanation +=
            " Its usage is unknown, so this does not say that it has room.";
    }
}

/// Why a volume that is in use has no stats.
pub(crate) fn why_unknown(item: &Item) -> Option<String> {
    match item.reading.as_ref().err()? {
        StatsError::NotMounted | StatsError::BlockVolume => None,
        error => Some(error.with_way_out()),
    }
}

pub(crate) fn is_nearly_full(item: &Item) -> bool {
    item.is_over(f64::from(NEARLY_FULL - 1))
}

/// Such as `95%, with 5Gi free`.
pub(crate) fn describe(item: &Item) -> Option<String> {
    let sample = item.sample()?;
    let inodes = sample
        .inodes
        .map(|it| it.percent())
        .filter(|it| *it >= NEARLY_FULL);
    let mut text = format!(
        "{}%, with {} free",
        sample.bytes.percent(),
        units::bytes(sample.bytes.available)
    );
    text.extend(inodes.map(|percent| format!("; {percent}% of the inodes")));
    text.extend(
        item.stale_for()
            .map(|it| format!("; measured {} ago", units::age(it))),
    );
    if item.is_shared {
        text += "; the file system is shared with other volumes";
    }
    Some(text)
}

/// What is wrong with a claim that has all that it requests.
fn trouble(report: &Report, item: &Item, setting: &Setting) -> Option<(State, Advice)> {
    let Setting {
        room, is_blocked, ..
    } = *setting;
    let is_full = is_nearly_full(item) && !item.is_shared;

    // A crash that is from after the last resize counts at once if it blames this volume.
    let crash_loop = (item.crash_loop).filter(|it| {
        item.is_unmeasured || is_full || (it.blames_volume && item.sample().is_none())
    });
    let (state, explanation, lead) = if let Some(crash_loop) = crash_loop {
        let is_known = is_full || crash_loop.blames_volume;
        let lead = if is_known {
            ""
        } else {
            "Read the pod's log, and go on only if the volume is full. "
        };
        (State::CrashLoop, crash_loop.describe(), lead)
    } else if let Some(explanation) = item.smaller_file_system() {
        let next_step = "A larger request may not help. Restart the pod, and read the log of the driver's node plugin. On ZFS, snapshots may hold the rest.";
        return Some((
            State::FileSystemSmaller,
            Advice::new(Party::User, explanation, next_step),
        ));
    } else if is_blocked {
        (
            State::CannotGrow,
            "The autoscaler cannot grow the PVC, and the volume may be full or soon will be."
                .into(),
            "",
        )
    } else if is_full && report.state == State::Done {
        (
            State::Done,
            "The PVC has all that it requests, but it is nearly full.".into(),
            "",
        )
    } else {
        return None;
    };
    let advise =
        |next_step: String| Advice::new(Party::User, &explanation, format!("{lead}{next_step}"));
    let advice = match room.suggestion(item.sample(), item.now) {
        _ if report.state == State::NotExpandable => Advice {
            explanation: format!("{explanation} {}", report.advice.explanation),
            ..report.advice.clone()
        },
        Ok(bytes) if setting.needs_ceiling && lead.is_empty() => {
            let (name, namespace, size) = (&report.name, &report.namespace, units::size(bytes));
            advise("Raise this PVC's ceiling, so that the autoscaler can grow it:".into()).run(
                format!("kubectl annotate pvc {name} -n {namespace} --overwrite {MAX_SIZE}={size}"),
            )
        }
        Ok(bytes) => {
            let size = Quantity::from_bytes(bytes.try_into().unwrap_or(i64::MAX));
            let wait = if state == State::CrashLoop {
                " --wait"
            } else {
                ""
            };
            let command = format!(
                "csi-resizer resize {} -n {} --size {size}{wait}",
                report.name, report.namespace
            );
            let next_step = match setting.is_replica {
                true => {
                    "Free some space, or grow this replica's PVC. Its StatefulSet stays as it is, so a rollback still works:"
                }
                false => "Free some space, or grow it:",
            };
            Advice {
                grows_to: Some(bytes),
                ..advise(next_step.into()).run(command)
            }
        }
        Err(obstacle) => advise(format!(
            "Free some space. The PVC cannot grow now: {}",
            obstacle.explain()
        )),
    };
    // Nothing is under way that could wait.
    let waiting_for = advice.waiting_for.filter(|_| state != State::Done);
    Some((
        state,
        Advice {
            waiting_for,
            ..advice
        },
    ))
}
