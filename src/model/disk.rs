//! A volume as its driver knows it.

use std::{collections::HashMap, fmt};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub handle: Box<str>,
    pub access: Access,
    pub modes: AccessModes,
    pub expand_secret: Option<Box<SecretRef>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Access {
    #[default]
    Block,
    Mount {
        fs_type: Box<str>,
        options: MountOptions,
    },
}

/// Mount options can hold passwords, so they do not print.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct MountOptions(pub Box<[String]>);

impl fmt::Debug for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MountOptions(..)")
    }
}

/// A Secret's data. It does not print.
#[derive(Clone, Default)]
pub(crate) struct Secrets(pub HashMap<String, String>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes {
    pub once: bool,
    pub once_pod: bool,
    pub read_only_many: bool,
    pub many: bool,
}

/// The single access mode that CSI takes in place of Kubernetes' list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    OnePod,
    OneNode,
    ManyReaders,
    ManyWriters,
}

impl AccessModes {
    pub fn parse(names: &[String]) -> Self {
        let has = |mode: &str| names.iter().any(|name| name == mode);
        Self {
            once: has("ReadWriteOnce"),
            once_pod: has("ReadWriteOncePod"),
            read_only_many: has("ReadOnlyMany"),
            many: has("ReadWriteMany"),
        }
    }

    pub(crate) fn sharing(self) -> Result<Sharing, &'static str> {
        match (self.once_pod, self.many, self.read_only_many, self.once) {
            (true, false, false, false) => Ok(Sharing::OnePod),
            (true, ..) => Err("the volume's access modes combine ReadWriteOncePod with another"),
            (false, true, ..) => Ok(Sharing::ManyWriters),
            (false, false, true, true) => {
                Err("CSI has no access mode for both ReadOnlyMany and ReadWriteOnce")
            }
            (false, false, true, false) => Ok(Sharing::ManyReaders),
            (false, false, false, true) => Ok(Sharing::OneNode),
            (false, false, false, false) => Err("the volume has no access mode that CSI knows"),
        }
    }
}
