//! The claim conditions that expansion and modification own.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum ConditionKind {
    Resizing,
    FileSystemResizePending,
    ControllerResizeError,
    NodeResizeError,
    ModifyingVolume,
    ModifyVolumeError,
}

impl ConditionKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_about_size(self) -> bool {
        !matches!(self, Self::ModifyingVolume | Self::ModifyVolumeError)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: ConditionKind,
    pub is_true: bool,
    pub reason: String,
    pub message: String,
    /// `lastTransitionTime` in Unix seconds. A transition has none until the writer stamps it.
    pub since: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    /// The condition of this kind, if it is true.
    pub fn get(&self, kind: ConditionKind) -> Option<&Condition> {
        self.0
            .iter()
            .find(|condition| condition.kind == kind && condition.is_true)
    }

    pub fn has(&self, kind: ConditionKind) -> bool {
        self.get(kind).is_some()
    }

    /// Makes the condition true. A new message alone is no transition.
    pub fn set(&mut self, kind: ConditionKind, reason: &str, message: &str) {
        let since = self
            .get(kind)
            .filter(|old| old.reason == reason)
            .and_then(|old| old.since);
        let new = Condition {
            kind,
            is_true: true,
            reason: reason.into(),
            message: message.into(),
            since,
        };
        match self.0.iter_mut().find(|old| old.kind == kind) {
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }

    pub fn remove(&mut self, kind: ConditionKind) {
        self.0.retain(|condition| condition.kind != kind);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn same_kinds(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| {
            a.0.iter()
                .all(|condition| !condition.is_true || b.has(condition.kind))
        };
        covers(self, other) && covers(other, self)
    }
}
