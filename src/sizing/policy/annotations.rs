//! What the annotations ask for. For each, the nearest wins: the claim's own, then its claim
//! template's, its set's and its StorageClass's.

use super::{
    ClaimSummary, DAY, bytes,
    provider::{Applied, Frequency, Limits},
};
use crate::{
    model::{AttributesClass, ObjectKey, Uid, go, text},
    sizing::{
        Member, StorageClass,
        annotation::{
            self, ALLOWED_SIZE, BUSY_PER_TIB, CHANGES_PER_DAY, HANDED_OVER, HISTORY, MAX_SIZE,
            MIN_FREE, MIN_SIZE, MIN_STEP, SAME_SIZE, TEMPLATE_SIZE,
        },
        manager::Handover,
        parse::{self, sizes},
        units,
    },
};
use std::{collections::BTreeMap, fmt};

const DEFAULT_MARGIN: Margin = Margin::Share(0.1);
const DEFAULT_STEP: LeastStep = LeastStep::Share(0.1);
const SETTINGS: [&str; 8] = [
    MIN_STEP,
    SAME_SIZE,
    MAX_SIZE,
    MIN_SIZE,
    MIN_FREE,
    HANDED_OVER,
    CHANGES_PER_DAY,
    BUSY_PER_TIB,
];
const RECORDS: [&str; 3] = [HISTORY, ALLOWED_SIZE, TEMPLATE_SIZE];
/// In bytes. Only a history comes near it.
const LONGEST_VALUE: usize = 8 << 10;

/// Sizes are in bytes.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub max_size: Option<u64>,
    pub min_size: Option<u64>,
    /// What its set's source asks for, beyond the stored template.
    pub template_size: Option<u64>,
    /// It is kept as large as the other claims of its template.
    pub is_levelled: bool,
    /// The most that one of those has reached.
    pub level: u64,
    pub margin: Margin,
    pub least_step: LeastStep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LeastStep {
    /// Of the present size.
    Share(f64),
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Margin {
    /// From 0 to 1.
    Share(f64),
    Bytes(u64),
}

/// The object that an annotation is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AnnotationSource {
    Claim,
    StatefulSet(ObjectKey, Uid),
    StorageClass(ObjectKey, Uid),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Invalid {
    pub source: AnnotationSource,
    pub annotation: String,
    pub why: String,
    /// It is a size that can be read, and only that size is not acted on.
    pub is_too_large: bool,
}

/// The objects that may bear a claim's annotations.
#[derive(Clone, Copy)]
pub(crate) struct Annotations<'a> {
    pub claim: &'a ClaimSummary,
    pub member: Option<Member<'a>>,
    pub class: Option<(&'a ObjectKey, &'a StorageClass)>,
    pub attributes_classes: &'a BTreeMap<ObjectKey, AttributesClass>,
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Claim,
    Set,
    Class,
}

impl Policy {
    /// For judging how urgent a claim is whose own cannot be read.
    pub(crate) const FALLBACK: Self = Self {
        max_size: Some(u64::MAX),
        min_size: None,
        template_size: None,
        is_levelled: false,
        level: 0,
        margin: DEFAULT_MARGIN,
        least_step: DEFAULT_STEP,
    };
}

impl Annotations<'_> {
    /// `None` if the claim is not enrolled.
    pub(crate) fn policy(&self) -> Result<Option<Policy>, Invalid> {
        self.check_names()?;
        let max_size = self.nearest_by_template(MAX_SIZE, size_or_off)?.flatten();
        let min_size = self.nearest_by_template(MIN_SIZE, size_or_off)?.flatten();
        let follows_source = self
            .member
            .is_some_and(|it| it.set.metadata.annotation(TEMPLATE_SIZE).is_some());
        let is_levelled =
            self.nearest_by_template(SAME_SIZE, switch)? == Some(true) && self.member.is_some();
        if max_size.is_none() && min_size.is_none() && !follows_source && !is_levelled {
            return Ok(None);
        }
        self.handover()?;
        self.limits()?;
        let margin = self.nearest_by_template(MIN_FREE, margin)?;
        if let (Some(Margin::Bytes(free)), Some(ceiling)) = (margin, max_size)
            && free >= ceiling / 10 * 9
        {
            let [free, ceiling] = [free, ceiling].map(units::size);
            let why = format!("{free} can never be free within the {MAX_SIZE} of {ceiling}");
            return Err(self.invalid(MIN_FREE, why));
        }
        Ok(Some(Policy {
            max_size,
            min_size,
            template_size: None,
            is_levelled,
            level: 0,
            margin: margin.unwrap_or(DEFAULT_MARGIN),
            least_step: (self.nearest_by_template(MIN_STEP, least_step)?).unwrap_or(DEFAULT_STEP),
        }))
    }

    pub(crate) fn providers_limits(&self) -> Limits {
        let applied = match &self.claim.class {
            None => Applied::Nothing,
            Some(name) => (self.attributes_classes.get(&ObjectKey::new("", name)))
                .map_or(Applied::Unknown, Applied::Class),
        };
        let of = |(_, class)| Limits::of(class, applied, self.claim.capacity);
        self.class.map(of).unwrap_or_default()
    }

    /// The provider's, as far as no annotation says otherwise.
    pub(crate) fn limits(&self) -> Result<Limits, Invalid> {
        let known = self.providers_limits();
        let frequency = self.nearest(CHANGES_PER_DAY, changes_per_day)?;
        Ok(Limits {
            frequency: frequency.unwrap_or(known.frequency),
            is_guess: known.is_guess && frequency.is_none(),
            busy_per_tib: (self.nearest(BUSY_PER_TIB, seconds)?).unwrap_or(known.busy_per_tib),
            ..known
        })
    }

    pub(crate) fn handover(&self) -> Result<Handover, Invalid> {
        let is_on_class = matches!(self.values(HANDED_OVER).next(), Some((Level::Class, _)));
        let handover = self.nearest(HANDED_OVER, |text| Handover::parse(text, is_on_class))?;
        Ok(handover.unwrap_or_default())
    }

    /// Whether the claim or its set says how to grow as it fills, and nothing says how far.
    pub(crate) fn lacks_ceiling(&self) -> bool {
        let is_own = |key| self.values(key).any(|(level, _)| level != Level::Class);
        (is_own(MIN_FREE) || is_own(MIN_STEP)) && self.values(MAX_SIZE).next().is_none()
    }

    pub(crate) fn has(&self, key: &str, is_it: impl Fn(&str) -> bool) -> bool {
        self.values(key).any(|(_, value)| is_it(value))
    }

    /// Blames the nearest object that has this annotation.
    pub(crate) fn invalid(&self, key: &str, why: String) -> Invalid {
        // On a claim, this one is only our record.
        if key == TEMPLATE_SIZE {
            return self.invalid_at(Level::Set, key, why);
        }
        let level = self.values(key).next();
        self.invalid_at(level.map_or(Level::Claim, |(level, _)| level), key, why)
    }

    fn values(&self, key: &str) -> impl Iterator<Item = (Level, &str)> {
        let found = self.annotations().filter(move |(_, name, _)| *name == key);
        found.map(|(level, _, value)| (level, value.trim()))
    }

    fn annotations(&self) -> impl Iterator<Item = (Level, &str, &str)> {
        fn of(
            level: Level,
            all: &BTreeMap<String, String>,
        ) -> impl Iterator<Item = (Level, &str, &str)> {
            all.iter()
                .map(move |(key, value)| (level, key.as_str(), value.as_str()))
        }
        let own = self.claim.annotations.iter();
        // A claim gets its template's annotations only when it is made.
        let set = (self.member.iter())
            .flat_map(|it| [&it.template.annotations, &it.set.metadata.annotations]);
        let class = self
            .class
            .iter()
            .map(|(_, class)| &class.metadata.annotations);
        own.map(|(key, value)| (Level::Claim, &**key, &**value))
            .chain(set.flat_map(|it| of(Level::Set, it)))
            .chain(class.flat_map(|it| of(Level::Class, it)))
    }

    /// A mistyped name, or one in the wrong place, would otherwise do nothing in silence.
    fn check_names(&self) -> Result<(), Invalid> {
        for (level, key, _) in self.annotations() {
            let why = if level == Level::Class && key == MIN_SIZE {
                "it belongs on a PVC or a StatefulSet".into()
            } else if level == Level::Class && key == SAME_SIZE {
                "it belongs on a StatefulSet".into()
            } else if let Some(known) = mistyped(key) {
                format!("there is no such annotation. Did you mean {known}?")
            } else {
                continue;
            };
            return Err(self.invalid_at(level, key, why));
        }
        Ok(())
    }

    fn nearest<T>(
        &self,
        key: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Invalid> {
        let Some((level, text)) = self.values(key).next() else {
            return Ok(None);
        };
        let value = read(text).map_err(|why| self.invalid_value(level, key, text, &why))?;
        Ok(Some(value))
    }

    /// As [`Self::nearest`], for a value that a set may give for each template.
    fn nearest_by_template<T: Clone + PartialEq>(
        &self,
        key: &str,
        read: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Invalid> {
        for (level, text) in self.values(key) {
            let said = match self.member {
                _ if !text.contains('=') => read(text).map(Some),
                Some(member) if level == Level::Set => by_template(text, member, read),
                _ => Err("values by template belong on a StatefulSet".into()),
            };
            if let Some(value) = said.map_err(|why| self.invalid_value(level, key, text, &why))? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn invalid_value(&self, level: Level, key: &str, value: &str, why: &str) -> Invalid {
        self.invalid_at(level, key, format!("{value:?}: {why}"))
    }

    fn invalid_at(&self, level: Level, key: &str, why: String) -> Invalid {
        let source = match (level, self.member, self.class) {
            (Level::Set, Some(Member { set, .. }), _) => {
                AnnotationSource::StatefulSet(set.key.clone(), set.uid.clone())
            }
            (Level::Class, _, Some((key, class))) => {
                AnnotationSource::StorageClass(key.clone(), class.uid.clone())
            }
            _ => AnnotationSource::Claim,
        };
        Invalid {
            source,
            annotation: text::tidy(key),
            why: text::tidy(&why),
            is_too_large: false,
        }
    }
}

/// The annotations that the policy reads, and the first that is mistyped. Any editor of the object
/// can write them, so they are bounded.
pub(crate) fn keep(all: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
    let known = all.iter().filter(|(key, _)| is_known(key));
    let typo = all.iter().find(|(key, _)| mistyped(key).is_some());
    known.chain(typo).map(|(key, value)| match value.trim() {
        long if long.len() > LONGEST_VALUE => (key.as_str(), "(over 8 KiB)"),
        value => (key.as_str(), value),
    })
}

/// Whether a person meant the annotation for the autoscaler.
pub(crate) fn is_setting(key: &str) -> bool {
    SETTINGS.contains(&key) || mistyped(key).is_some()
}

fn is_known(key: &str) -> bool {
    SETTINGS.contains(&key) || RECORDS.contains(&key)
}

/// The setting that was probably meant.
fn mistyped(key: &str) -> Option<&'static str> {
    let name = key
        .strip_prefix(annotation::PREFIX)
        .filter(|_| !is_known(key))?;
    let distance = |known: &&str| strsim::osa_distance(&known[annotation::PREFIX.len()..], name);
    let alike = SETTINGS
        .into_iter()
        .filter(|it| it.len().abs_diff(key.len()) <= 2);
    alike.min_by_key(distance).filter(|it| distance(it) <= 2)
}

/// YAML reads a bare `off` as false, and a chart that quotes it then writes that.
fn is_off(text: &str) -> bool {
    ["off", "false"]
        .iter()
        .any(|off| off.eq_ignore_ascii_case(text))
}

fn size_or_off(text: &str) -> Result<Option<u64>, String> {
    if is_off(text) {
        Ok(None)
    } else if text.starts_with('+') || text.ends_with('%') {
        Err("expected a whole size such as 150Gi, or off".into())
    } else {
        sizes::size(text).map(|size| Some(bytes(size)))
    }
}

/// Reads `data=1Ti,wal=100Gi`. A fault in any part spoils it for every claim of the set.
fn by_template<T: Clone + PartialEq>(
    text: &str,
    member: Member,
    read: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let values = sizes::by_template(text, read)?;
    if let Some(name) = values.keys().find(|it| member.set.template(it).is_none()) {
        let known: Vec<_> = member.set.templates.iter().map(|it| &*it.name).collect();
        let known = known.join(", ");
        return Err(format!(
            "the StatefulSet has no template {name}; it has {known}"
        ));
    }
    Ok(values.get(&member.template.name).cloned())
}

fn margin(text: &str) -> Result<Margin, String> {
    if text.ends_with('%') {
        return match parse::percentage(text) {
            Ok(percent @ ..=50.0) => Ok(Margin::Share(percent / 100.0)),
            Ok(percent @ ..100.0) => Err(format!(
                "this is the share that stays free, and it may be 50% at most. To grow at {text} used, did you mean {}?",
                Margin::Share(1.0 - percent / 100.0)
            )),
            _ => Err("expected a percentage of 50 at most, such as 10%".into()),
        };
    }
    if parse::percentage(text).is_ok() {
        return Err(format!("it has no unit. Did you mean {text}% or {text}Gi?"));
    }
    match size_or_off(text)? {
        Some(size) => Ok(Margin::Bytes(size)),
        None => Err("expected a share or a size, such as 10% or 20Gi".into()),
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text.eq_ignore_ascii_case("true") {
        false if !is_off(text) => Err("expected true or false".into()),
        is_on => Ok(is_on),
    }
}

fn least_step(text: &str) -> Result<LeastStep, String> {
    if text.parse::<f64>().is_ok() {
        return Err(format!("it has no unit. Did you mean {text}% or {text}Gi?"));
    }
    match text.strip_suffix('%').map(|it| it.trim().parse()) {
        Some(Ok(percent @ 1.0..=900.0)) => Ok(LeastStep::Share(percent / 100.0)),
        Some(_) => Err("expected a percentage from 1 to 900, such as 25%".into()),
        None => Ok(size_or_off(text)?.map_or(DEFAULT_STEP, LeastStep::Bytes)),
    }
}

fn changes_per_day(text: &str) -> Result<Option<Frequency>, String> {
    match text.parse() {
        _ if is_off(text) => Ok(None),
        Ok(changes @ 1..) => Ok(Some(Frequency {
            changes,
            seconds: DAY,
        })),
        _ => Err("expected a count above zero, or off".into()),
    }
}

fn seconds(text: &str) -> Result<i64, String> {
    if is_off(text) {
        return Ok(0);
    }
    let seconds = go::duration(text)?.as_secs();
    Ok(seconds.try_into().unwrap_or(i64::MAX))
}

impl LeastStep {
    /// The size after it. One that is meant for large claims takes a small one to ten times its size.
    pub(crate) fn on_top_of(self, size: f64) -> f64 {
        match self {
            Self::Share(share) => size * (1.0 + share),
            Self::Bytes(bytes) => (size + bytes as f64).min(size * sizes::LARGEST_FACTOR as f64),
        }
    }
}

impl Margin {
    /// A size counts as its share of what is usable, so that it can apply to inodes too.
    pub(crate) fn share_of(self, usable_bytes: u64) -> f64 {
        match self {
            Self::Share(share) => share,
            Self::Bytes(bytes) => bytes as f64 / usable_bytes.max(1) as f64,
        }
    }

    /// The usable bytes that hold `used` and still leave this free.
    pub(crate) fn on_top_of(self, used: f64) -> f64 {
        match self {
            Self::Share(share) => used / (1.0 - share),
            Self::Bytes(bytes) => used + bytes as f64,
        }
    }
}

impl fmt::Display for Margin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Share(share) => write!(f, "{}%", (share * 1e4).round() / 100.0),
            Self::Bytes(bytes) => f.write_str(&units::bytes(*bytes)),
        }
    }
}
