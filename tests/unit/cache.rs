//! The cache holds little, never goes back, and wakes a claim only when it can be acted on.

use super::fixtures::{DRIVER, gib, pair};
use csi_resizer::{
    cluster::{Cache, Scope, Wake, watch::Change, wire::Name},
    model::{Claim, Version, Volume},
};
use std::sync::Arc;

fn cache() -> Cache {
    Cache::new(Scope { driver: DRIVER.into(), node: None, classes: false })
}

fn claim(request: i64, version: u64) -> Claim {
    Claim { request: gib(request), version: Version(version), ..pair("data", 1).0 }
}

fn put<T>(object: T, version: u64) -> Change<T> {
    Change::Put(Name { namespace: "ns".into(), name: "data".into(), version: Version(version) }, object)
}

fn cached(cache: &Cache) -> Option<u64> {
    cache.claim(&claim(1, 0).key).map(|claim| claim.version.0)
}

#[test]
fn settled_claims_and_other_drivers_volumes_are_not_kept() {
    let mut cache = cache();
    cache.apply_claim(put(claim(1, 1), 1));
    cache.apply_volume(put(Some(Volume { driver: "other".into(), ..pair("data", 1).1 }), 2));
    assert_eq!((cached(&cache), cache.volume_of(&claim(1, 1))), (None, None));
}

#[test]
fn a_late_watch_event_does_not_undo_our_own_write() {
    let mut cache = cache();
    cache.apply_claim(put(claim(2, 1), 1));
    cache.claim_reply(&claim(2, 1).key, Version(1), Some(Arc::new(claim(2, 5))));
    cache.apply_claim(put(claim(2, 3), 3));
    assert_eq!(cached(&cache), Some(5));
}

#[test]
fn a_late_reply_does_not_bring_back_a_deleted_claim() {
    let mut cache = cache();
    cache.apply_claim(put(claim(2, 1), 1));
    cache.apply_claim(Change::Gone(Name { namespace: "ns".into(), name: "data".into(), version: Version(3) }));
    cache.claim_reply(&claim(2, 1).key, Version(1), Some(Arc::new(claim(2, 2))));
    assert_eq!(cached(&cache), None);
}

#[test]
fn in_a_relist_a_woken_claim_is_already_the_new_one_even_at_a_lower_version() {
    let mut cache = cache();
    cache.apply_claim(put(claim(2, 9), 9));
    let mut wakes = cache.listen();
    wakes.try_recv().unwrap();
    cache.apply_claim(Change::Listing);
    cache.apply_claim(put(claim(3, 4), 4));
    assert_eq!((wakes.try_recv(), cached(&cache)), (Ok(Wake::Claim(claim(3, 4).key)), Some(4)));
}

#[test]
fn what_a_relist_leaves_out_goes_at_its_end() {
    let mut cache = cache();
    cache.apply_claim(put(claim(2, 1), 1));
    cache.apply_claim(Change::Listing);
    assert_eq!(cached(&cache), Some(1));
    cache.apply_claim(Change::Listed);
    assert_eq!(cached(&cache), None);
}
