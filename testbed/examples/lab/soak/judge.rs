//! The invariants, judged from the audit log and the driver's record alone.
//!
//! The log can lack a write that was stored: an API server that loses its client logs 504, and one
//! that is killed logs nothing. The resizer's next write shows such a gap, since its precondition is
//! a version that the log lacks. What falls into a gap is counted, and not judged.

use super::LEASE;
use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeMap;
use testbed::{
    GIB,
    audit::Request,
    driver::Call,
    objects::{PRE_RESIZE, allocated, annotation, bytes, capacity, text, volume_capacity},
    scene::Scene,
};

pub async fn record(scene: &Scene, api_restarts: &[Timestamp]) -> Result<()> {
    let (requests, calls) = (
        scene.plane.audit_log().matching(""),
        scene.driver.all_calls(),
    );
    let mut history = BTreeMap::<&str, Vec<&Request>>::new();
    for write in requests
        .iter()
        .filter(|it| it.is_write() && it.code < 300 && it.reply.is_object())
    {
        history
            .entry(text(&write.reply["metadata"]["name"]))
            .or_default()
            .push(write);
    }
    history
        .values_mut()
        .for_each(|writes| writes.sort_by_key(|write| version(write)));

    let lease = &history[scene.lease_name().as_str()];
    let terms = one_leader_at_a_time(lease)?;
    let work = requests
        .iter()
        .filter(|it| it.is_work() && it.account != "admin")
        .map(|it| (it.account.as_str(), it.received));
    let work: Vec<_> = work
        .chain(calls.iter().map(|call| (call.replica.as_str(), call.at)))
        .collect();
    let (mut unjudged, last_lease) = (0, scene.api.get(&scene.lease_path()).await);
    let cut_off: Vec<_> = requests
        .iter()
        .filter(|it| it.is_write() && it.code == 504)
        .collect();
    for (account, time) in &work {
        let at = lease
            .iter()
            .rposition(|write| write.received <= *time)
            .unwrap_or(0);
        let (known, next) = (lease[at], lease.get(at + 1));
        if known.account == *account && known.received <= *time {
            continue;
        }
        let since = known.received..=*time;
        let may_hold = api_restarts.iter().any(|restart| since.contains(restart))
            || cut_off.iter().any(|it| {
                it.resource == "leases" && it.account == *account && since.contains(&it.received)
            });
        let is_gap = version_of(next.map_or(&last_lease, |next| &next.sent)) != version(known);
        ensure!(
            may_hold && is_gap,
            "{account} acted at {time}, while {} held the Lease",
            known.account
        );
        unjudged += 1;
    }
    for (name, claim) in history
        .iter()
        .filter(|(_, writes)| writes[0].resource == "persistentvolumeclaims")
    {
        let pvc = scene.pvc(name);
        let (volume, calls) = (
            &history[pvc.volume.as_str()],
            scene.driver.calls(&pvc.handle),
        );
        sizes_are_true(claim, volume, &calls, scene.driver.profile().max_bytes)?;
        unjudged += node_steps_are_kept(claim, volume, &pvc.get_volume().await)?;
        calls_are_allocated(claim, &calls, &cut_off, api_restarts)?;
    }
    let events = scene
        .api
        .list(&format!("/api/v1/namespaces/{}/events", scene.name))
        .await;
    let is_true =
        |message: &str| message.contains("rpc error") || message.ends_with("; still trying");
    // The balancer has no health check, so a starting API server is asked before it knows its roles.
    let is_from_a_start = |event: &Value| {
        let time = text(&event["firstTimestamp"])
            .parse()
            .unwrap_or(Timestamp::MAX)
            .as_second();
        text(&event["message"]).contains("is forbidden: User")
            && api_restarts
                .iter()
                .any(|restart| (0..60).contains(&(time - restart.as_second())))
    };
    let false_failure = events.iter().find(|event| {
        event["type"] == "Warning" && !is_true(text(&event["message"])) && !is_from_a_start(event)
    });
    ensure!(
        false_failure.is_none(),
        "a Warning is about neither the driver nor a stall: {false_failure:?}"
    );
    ensure!(
        terms > 1 && !calls.is_empty(),
        "too little happened to judge"
    );
    println!(
        "Judged {terms} changes of leader, {} driver calls and {} writes.",
        calls.len(),
        work.len() - calls.len()
    );
    println!("{unjudged} of them fell into a gap in the audit log, and were not judged.");
    ensure!(unjudged * 50 <= work.len(), "that is too many");
    Ok(())
}

/// Compares the last third of the run with the middle one, after the first has warmed the allocator
/// up.
pub fn memory(samples: &[f64]) -> Result<()> {
    let peak = |from: usize| {
        samples[samples.len() * from / 3..(samples.len() * (from + 1)).div_ceil(3)]
            .iter()
            .copied()
            .fold(0.0, f64::max)
    };
    let (middle, last) = (peak(1), peak(2));
    println!(
        "The replica that was never killed peaked at {middle:.1} MiB in the middle third, and {last:.1} MiB in the last."
    );
    // A short run may not give it its first Term until late.
    ensure!(
        last <= middle + if samples.len() < 300 { 6.0 } else { 2.0 },
        "its memory is not flat"
    );
    Ok(())
}

fn version(write: &Request) -> u64 {
    version_of(&write.reply)
}

fn version_of(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"])
        .parse()
        .unwrap_or(0)
}

/// Returns how often the Lease changed hands.
fn one_leader_at_a_time(lease: &[&Request]) -> Result<usize> {
    let mut changes = 0;
    for (old, new) in lease.iter().zip(&lease[1..]) {
        let (before, after) = (&old.reply["spec"], &new.reply["spec"]);
        if after["acquireTime"] != before["acquireTime"] && after["holderIdentity"] != "" {
            let is_gap = version_of(&new.sent) != version(old);
            let waited = new.received.duration_since(old.received).unsigned_abs();
            ensure!(
                // A restarted process has its predecessor's account, and its lock.
                before["holderIdentity"] == ""
                    || waited >= LEASE
                    || new.account == old.account
                    || is_gap,
                "{} took a live Lease at {}",
                new.account,
                new.received
            );
            changes += 1;
        }
    }
    Ok(changes)
}

fn sizes_are_true(
    claim: &[&Request],
    volume: &[&Request],
    calls: &[Call],
    largest: i64,
) -> Result<()> {
    let disk_at = |time| {
        let sizes = calls
            .iter()
            .filter(|call| call.at <= time)
            .filter_map(Call::bytes)
            .filter(|bytes| *bytes <= largest);
        (sizes.max().unwrap_or(GIB) + GIB - 1) / GIB * GIB
    };
    let size = |write: &Request| match write.resource.as_str() {
        "persistentvolumes" => bytes(volume_capacity(&write.reply)),
        "persistentvolumeclaims" if write.verb == "create" => 0,
        _ => bytes(capacity(&write.reply)),
    };
    for (old, new) in claim
        .iter()
        .zip(&claim[1..])
        .chain(volume.iter().zip(&volume[1..]))
    {
        ensure!(
            size(new) >= size(old),
            "the capacity of {} fell at {}",
            new.name,
            new.received
        );
        ensure!(
            size(new) <= disk_at(new.received),
            "{} exceeded its disk at {}",
            new.name,
            new.received
        );
    }
    Ok(())
}

/// No resizer may finish a claim while its volume's annotation says that the node must act.
/// Returns how many finishes could not be judged.
fn node_steps_are_kept(claim: &[&Request], volume: &[&Request], last: &Value) -> Result<usize> {
    let mut unjudged = 0;
    for finish in claim
        .iter()
        .filter(|write| write.account != "admin" && !capacity(&write.sent).is_empty())
    {
        let Some(at) = volume
            .iter()
            .rposition(|write| version(write) < version(finish))
        else {
            continue;
        };
        let basis_of_next = version_of(volume.get(at + 1).map_or(last, |next| &next.sent));
        let is_overtaken = (version(volume[at]) + 1..version(finish)).contains(&basis_of_next);
        let is_owed = annotation(&volume[at].reply, PRE_RESIZE).is_some();
        unjudged += usize::from(is_owed && is_overtaken);
        ensure!(
            !is_owed || is_overtaken,
            "{} lost its node step: {finish:#?} came after {:#?}",
            finish.name,
            volume[at]
        );
    }
    Ok(unjudged)
}

fn calls_are_allocated(
    claim: &[&Request],
    calls: &[Call],
    cut_off: &[&Request],
    api_restarts: &[Timestamp],
) -> Result<()> {
    for call in calls {
        let covers = |claim: &Value| {
            !allocated(claim).is_empty() && Some(bytes(allocated(claim))) >= call.bytes()
        };
        let position = claim
            .iter()
            .rposition(|write| write.received <= call.at)
            .unwrap_or(0);
        // Users' edits have no precondition, so here the claim's next version must show the write.
        let (known, next) = (claim[position], claim.get(position + 1));
        let since = known.received..=call.at;
        let may_be_stored = api_restarts.iter().any(|restart| since.contains(restart))
            || cut_off
                .iter()
                .any(|it| it.name == known.name && covers(&it.sent) && it.received <= call.at);
        let covered =
            covers(&known.reply) || (may_be_stored && next.is_some_and(|next| covers(&next.reply)));
        ensure!(covered, "{call:?} asks for more than was allocated");
    }
    Ok(())
}
