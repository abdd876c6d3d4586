//! A PersistentVolumeClaim. Expansion and modification each own one half of its status.

use super::{ConditionKind, Conditions, ObjectKey, Quantity, Uid, Version, Volume};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub key: ObjectKey,
    pub uid: Uid,
    pub version: Version,
    /// When anyone last wrote to it, in Unix seconds.
    pub changed: Option<i64>,
    /// It no longer exists, and is known only so that a driver's answer can reach its volume.
    pub deleted: bool,
    pub bound: bool,
    /// Its `volumeMode` is `Block`.
    pub is_block: bool,
    /// Its only access mode is `ReadOnlyMany`.
    pub is_read_only: bool,
    pub volume: String,
    pub storage_class: Option<String>,
    /// The driver that Kubernetes has asked to resize a migrated in-tree volume.
    pub resizer: Option<String>,
    pub request: Quantity,
    /// The VolumeAttributesClass that the user wants.
    pub attributes_class: Option<String>,
    pub resize: ResizeStatus,
    pub modify: ModifyStatus,
    /// The type of every condition, ours or not, so that a patch keeps their order.
    pub condition_order: Vec<String>,
}

impl Claim {
    /// Whether it asks for nothing and bears no mark of unfinished work.
    pub(crate) fn is_settled(&self) -> bool {
        let sized = self.request <= self.resize.capacity && self.resize.state.is_none();
        let classed =
            self.attributes_class == self.modify.current && self.modify.underway.is_none();
        !self.bound || (sized && classed && self.resize.conditions.is_empty())
    }

    /// Whether the disk has grown, and the file system has yet to.
    pub fn awaits_node(&self) -> bool {
        let ResizeStatus {
            state, conditions, ..
        } = &self.resize;
        state.as_ref().is_some_and(ResizeState::is_at_node)
            || conditions.has(ConditionKind::FileSystemResizePending)
    }

    /// Stands for the claim that `volume` names, until that has been read.
    pub(crate) fn placeholder(volume: &Volume) -> Option<Self> {
        let claim = volume.claim.clone()?;
        let resizer = Some(volume.driver.to_string());
        Some(Self {
            key: claim.key,
            uid: claim.uid,
            bound: true,
            volume: volume.name.to_string(),
            resizer,
            ..Self::default()
        })
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        self.version == Version::default()
    }

    /// The VolumeAttributesClasses that it asks for or is on its way to.
    pub(crate) fn named_classes(&self) -> impl Iterator<Item = &str> {
        let target = self
            .modify
            .underway
            .as_ref()
            .map(|underway| underway.target.as_str());
        self.attributes_class.as_deref().into_iter().chain(target)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResizeStatus {
    pub capacity: Quantity,
    pub allocated: Option<Quantity>,
    pub state: Option<ResizeState>,
    pub conditions: Conditions,
    pub node_expansion_not_required: bool,
}

#[derive(Clone, Debug, PartialEq, strum::AsRefStr, strum::EnumString)]
pub enum ResizeState {
    ControllerResizeInProgress,
    /// Before Kubernetes 1.31 the infeasible states were called failed.
    #[strum(
        to_string = "ControllerResizeInfeasible",
        serialize = "ControllerResizeFailed"
    )]
    ControllerResizeInfeasible,
    NodeResizePending,
    NodeResizeInProgress,
    #[strum(to_string = "NodeResizeInfeasible", serialize = "NodeResizeFailed")]
    NodeResizeInfeasible,
    #[strum(default, transparent)]
    Unknown(String),
}

impl ResizeState {
    pub(crate) fn is_at_controller(&self) -> bool {
        matches!(
            self,
            Self::ControllerResizeInProgress | Self::ControllerResizeInfeasible
        )
    }

    pub(crate) fn is_at_node(&self) -> bool {
        matches!(
            self,
            Self::NodeResizePending | Self::NodeResizeInProgress | Self::NodeResizeInfeasible
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModifyStatus {
    pub current: Option<String>,
    pub underway: Option<Modification>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Modification {
    pub target: String,
    pub state: ModifyState,
}

#[derive(Clone, Debug, PartialEq, strum::AsRefStr, strum::EnumString)]
pub enum ModifyState {
    Pending,
    InProgress,
    Infeasible,
    #[strum(default, transparent)]
    Unknown(String),
}

/// New values for either half of a claim's status, or for both in one write.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClaimEdit {
    pub resize: Option<ResizeStatus>,
    pub modify: Option<ModifyStatus>,
}

impl ClaimEdit {
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            resize: self.resize.or(other.resize),
            modify: self.modify.or(other.modify),
        }
    }

    pub(crate) fn apply_to(self, claim: &mut Claim) {
        if let Some(resize) = self.resize {
            claim.resize = resize;
        }
        if let Some(modify) = self.modify {
            claim.modify = modify;
        }
    }

    pub(crate) fn changes(&self, claim: &Claim) -> bool {
        self.resize
            .as_ref()
            .is_some_and(|resize| *resize != claim.resize)
            || self
                .modify
                .as_ref()
                .is_some_and(|modify| *modify != claim.modify)
    }

    /// Whether the API server stored the edit. Older servers may drop the allocation, the state, or
    /// both.
    pub(crate) fn is_kept_in(&self, claim: &Claim) -> bool {
        let resize = &claim.resize;
        let modify = &claim.modify;
        let resized = |new: &ResizeStatus| {
            (resize.allocated.is_none() || new.allocated == resize.allocated)
                && (resize.state.is_none() || new.state == resize.state)
                && new.capacity == resize.capacity
                && (new.node_expansion_not_required || !resize.node_expansion_not_required)
                && new.conditions.same_kinds(&resize.conditions)
        };
        let modified = |new: &ModifyStatus| {
            new.current == modify.current
                && new.underway == modify.underway
                && new.conditions.same_kinds(&modify.conditions)
        };
        self.resize.as_ref().is_none_or(resized) && self.modify.as_ref().is_none_or(modified)
    }
}

impl From<ResizeStatus> for ClaimEdit {
    fn from(resize: ResizeStatus) -> Self {
        Self {
            resize: Some(resize),
            modify: None,
        }
    }
}

impl From<ModifyStatus> for ClaimEdit {
    fn from(modify: ModifyStatus) -> Self {
        Self {
            resize: None,
            modify: Some(modify),
        }
    }
}
