//! The manifest of a StatefulSet that is being replaced, as one of its claims holds it meanwhile.
//! Whoever may edit that claim can write it. docs/compatibility.md has the format, which every later
//! release must read.

use super::manifest::Manifest;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, read::GzEncoder};
use serde::{Deserialize, Serialize};
use std::io::Read;

/// Above what etcd stores of one object.
const MAX_BYTES: usize = 2 << 20;
/// Each takes a hundred times its text's memory. A large StatefulSet has a few thousand.
const MAX_MAPS_AND_LISTS: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct SavedSet {
    /// When it was saved, in Unix seconds.
    pub time: i64,
    pub manifest: Manifest,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Damage {
    #[error("it is not JSON in gzip and base64")]
    Unreadable,
    #[error("it unpacks to more than 2 MiB, or to more than {MAX_MAPS_AND_LISTS} maps and lists")]
    TooLarge,
    #[error("it is not a StatefulSet as resize saves one")]
    Changed,
}

impl SavedSet {
    pub(crate) fn unpack(annotation: &str) -> Result<Self, Damage> {
        let packed = BASE64_STANDARD.decode(annotation);
        let packed = packed.map_err(|_| Damage::Unreadable)?;
        let mut json = Vec::new();
        let mut bounded = GzDecoder::new(&packed[..]).take(MAX_BYTES as u64 + 1);
        (bounded.read_to_end(&mut json)).map_err(|_| Damage::Unreadable)?;
        let maps_and_lists = json.iter().filter(|it| b"{[".contains(it)).count();
        if json.len() > MAX_BYTES || maps_and_lists > MAX_MAPS_AND_LISTS {
            return Err(Damage::TooLarge);
        }
        let saved: Self = serde_json::from_slice(&json).map_err(|_| Damage::Unreadable)?;
        let is_ours = saved.manifest.is_well_formed()
            && saved.manifest.has_only_saved_metadata()
            && (0..1 << 40).contains(&saved.time);
        is_ours.then_some(saved).ok_or(Damage::Changed)
    }

    /// It is compressed, since all of an object's annotations may have only 256 KiB.
    pub(crate) fn pack(&self) -> String {
        let json = serde_json::to_vec(self).unwrap_or_default();
        let mut packed = Vec::new();
        let mut encoder = GzEncoder::new(&json[..], Compression::best());
        encoder.read_to_end(&mut packed).ok();
        BASE64_STANDARD.encode(packed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::seeded;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn packed(pointer: &str, value: Value) -> String {
        let mut manifest = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"uid": "1", "annotations": {}},
            "spec": {"updateStrategy": {}, "template": {}, "volumeClaimTemplates": [{}]},
        });
        *manifest.pointer_mut(pointer).unwrap() = value;
        let manifest = Manifest(manifest);
        SavedSet { time: 1, manifest }.pack()
    }

    #[test]
    fn a_copy_that_is_damaged_too_large_or_not_as_we_write_it_is_refused() {
        let damage = |text: &str| SavedSet::unpack(text).err();
        let good = packed("/spec/template", json!({}));
        assert_eq!(damage(&good), None);
        assert_eq!(damage(&good[..good.len() - 8]), Some(Damage::Unreadable));
        for large in ["x".repeat(3 << 20).into(), json!(vec![[0]; 60_000])] {
            let large = packed("/spec/template", large);
            assert_eq!(damage(&large), Some(Damage::TooLarge));
        }
        for (pointer, value) in [
            ("/metadata", json!({"uid": "1", "ownerReferences": [{}]})),
            ("/metadata/annotations", json!(7)),
            ("/spec/updateStrategy", json!("x")),
            ("/kind", json!("Secret")),
        ] {
            assert_eq!(damage(&packed(pointer, value)), Some(Damage::Changed));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_bytes_pass_for_a_copy(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
            let gzip = [&[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0], &bytes[..]].concat();
            prop_assert!(SavedSet::unpack(&BASE64_STANDARD.encode(gzip)).is_err());
        }
    }
}
