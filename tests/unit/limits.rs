//! What happens at the edges: a full event queue, a stuck election, a panic, and bytes that make no sense.

use super::{fixtures::pair, seeded};
use bytes::Bytes;
use csi_resizer::{
    cluster::{
        Events, MAX_QUEUED_EVENTS, Subject,
        wire::{Object, Reader},
    },
    model::{Claim, Reason, Volume},
    telemetry::{Health, Metrics, logs},
};
use futures::{FutureExt, StreamExt};
use proptest::prelude::*;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

#[test]
fn a_full_event_queue_drops_what_is_new_and_every_loss_is_counted() {
    let metrics = Arc::new(Metrics::new().unwrap());
    let events = Events::new(metrics.clone());
    for _ in 0..MAX_QUEUED_EVENTS + 3 {
        events.publish(&"resizer".into(), Subject::claim(&pair("data", 1).0), Reason::Resizing.because("test"));
    }
    drop(events);
    let text = metrics.render().unwrap();
    assert!(text.contains("csi_resizer_events_dropped_total{reason=\"queue_full\"} 3\n"));
    assert!(text.contains(&format!("csi_resizer_events_dropped_total{{reason=\"not_leader\"}} {MAX_QUEUED_EVENTS}\n")));
}

#[test]
fn liveness_fails_only_while_a_running_election_loop_is_long_overdue() {
    let (health, due) = (Arc::new(Health::default()), Instant::now());
    let pulse = health.election_pulse();
    pulse.expect_by(due);
    assert_eq!(health.liveness(due + Duration::from_secs(20)), Ok(()));
    assert_eq!(health.liveness(due + Duration::from_secs(21)), Err("the election loop is 21s overdue".into()));
    drop(pulse);
    assert_eq!(health.liveness(due + Duration::from_secs(21)), Ok(()));
}

/// The executable has no way to be made to panic, so this runs its hook in a copy of the test process.
#[tokio::test]
async fn a_panic_in_any_task_ends_the_process() {
    if std::env::var_os("PANIC_HERE").is_some() {
        logs::exit_on_panic();
        return drop(tokio::spawn(async { panic!("in a task that nobody joins") }).await);
    }
    let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
    let output = copy.arg("a_panic_in_any_task_ends_the_process").env("PANIC_HERE", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(logs::PANIC_STATUS));
    assert!(String::from_utf8_lossy(&output.stderr).contains("in a task that nobody joins"));
}

fn list(bytes: &[u8], chunk: usize) -> Result<(String, Vec<Bytes>), String> {
    let chunks: Vec<_> = bytes.chunks(chunk).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let mut items = Vec::new();
    let page = Reader::new(futures::stream::iter(chunks).boxed()).list(|item| items.push(item)).now_or_never().unwrap();
    page.map(|page| (page.version, items)).map_err(|error| error.to_string())
}

/// An envelope with type information, a list at version 7 with two items, and an empty trailing field.
const LIST: &[u8] = b"k8s\0\x0a\x01?\x12\x0c\x0a\x03\x12\x017\x12\x01a\x12\x02bc\x1a\x00";

#[test]
fn a_list_reads_the_same_however_it_is_cut_up_and_is_refused_if_cut_short_or_oversized() {
    for chunk in 1..=LIST.len() {
        assert_eq!(list(LIST, chunk), Ok(("7".into(), vec!["a".into(), "bc".into()])));
    }
    assert!((0..LIST.len() - 2).all(|length| list(&LIST[..length], 3).is_err()));
    assert!(
        list(b"k8s\0\x12\x7f\x12\xff\xff\xff\xff\x0f", 3).unwrap_err().contains("an object exceeds 16777216 bytes")
    );
    assert!(list(b"{\"kind\":\"List\"}", 3).unwrap_err().contains("protobuf"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn noise_is_never_taken_for_an_object(noise in prop::collection::vec(any::<u8>(), 0..64)) {
        let items = list(&[b"k8s\0", &noise[..]].concat(), 5).map(|(_, items)| items).unwrap_or_default();
        for bytes in items.into_iter().chain([noise.into()]) {
            prop_assert!(Claim::decode(bytes.clone()).is_err());
            prop_assert!(!matches!(<Option<Volume>>::decode(bytes), Ok(Some(_))));
        }
    }
}
