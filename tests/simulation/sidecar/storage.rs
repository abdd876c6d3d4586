//! The disks as they really are, the driver, kubelet and users who change them, and the invariants
//! that tie them to what is recorded.

use super::{
    api_server::{ApiServer, Objects},
    world::{CLAIMS, Process, Verdict},
};
use crate::fixtures::gib;
use csi_resizer::{
    model::{Claim, Code, ConditionKind::*, Failure, Quantity, ResizeState::*},
    sidecar::plan::{Answer, Call, Expansion, Grown},
};
use fastrand::Rng;
use std::time::Duration;

pub const CLASSES: [&str; 3] = ["gold", "iron", "impossible"];
const LARGEST_GIB: i64 = 1000;

#[derive(Clone, Debug, Default)]
struct Disk {
    size: Quantity,
    /// An expansion that outlasts its call: when it ends.
    grows_until: Duration,
    /// The cluster has recorded that the node must act, and it has not.
    node_owed: bool,
    /// The largest target whose answer asked for the node step.
    node_asked_for: Quantity,
    last_answer_asked: bool,
    /// The processes that have read such an answer, each with its target.
    node_witnesses: Vec<(Process, Quantity)>,
    /// The last call, until its caller hears a final answer.
    open_call: Option<u64>,
    /// The allocation was last changed by a write that outlived its Term.
    allocated_late: bool,
}

pub struct Storage {
    pub expansion: Expansion,
    /// The gate `AnnotateFsResize`.
    pub annotates: bool,
    /// Node steps that were handed over although the driver's last answer asked for none.
    pub node_steps_kept: u64,
    rounds_to: i64,
    needs_node: bool,
    asks_for_node_once: bool,
    old_kubelet: bool,
    disks: Vec<Disk>,
}

/// An answer, and what the driver knows as it gives it.
#[derive(Clone, Debug)]
pub struct Driven {
    pub answer: Answer,
    /// It is a failure, and no call so far can still change the disk.
    pub is_final: bool,
}

pub fn failed(call: &Call, code: Code, message: &str) -> Answer {
    let failure = Failure::Rpc {
        code,
        message: message.into(),
    };
    match call {
        Call::Expand(target) => Answer::expanded(*target, Err(failure)),
        Call::Modify(class) => Answer::Modify {
            class: class.name.clone(),
            result: Err(failure),
        },
    }
}

impl Storage {
    pub fn new(random: &mut Rng) -> Self {
        let node_only = random.u8(..6) == 0;
        Self {
            expansion: if node_only {
                Expansion::NodeOnly
            } else {
                Expansion::Controller
            },
            annotates: random.u8(..4) > 0,
            node_steps_kept: 0,
            rounds_to: random.choice([1, 8]).unwrap(),
            needs_node: random.u8(..3) > 0,
            asks_for_node_once: random.bool(),
            // An old kubelet has no way to say that a size is infeasible.
            old_kubelet: !node_only && random.u8(..3) == 0,
            disks: vec![
                Disk {
                    size: gib(1),
                    ..Disk::default()
                };
                CLAIMS
            ],
        }
    }

    pub fn user_edit(&self, server: &mut ApiServer, random: &mut Rng) {
        let (index, kind) = (random.usize(..CLAIMS), random.u8(..10));
        if kind == 0 {
            return drop(server.edit_volume(index, |_| {}));
        }
        server.edit_claim(index, |claim| {
            // The API server takes any request above the capacity.
            let floor = claim.resize.capacity.bytes().unwrap() >> 30;
            match kind {
                1 | 2 => {}
                3 => claim.request = gib(floor + LARGEST_GIB),
                _ => claim.request = gib(floor + random.i64(1..20)),
            }
            if kind % 4 == 1 {
                claim.attributes_class = random.choice(CLASSES).map(String::from);
            }
        });
    }

    pub fn kubelet(&mut self, server: &mut ApiServer, random: &mut Rng) {
        let index = random.usize(..CLAIMS);
        let ((claim, volume), disk) = (server.objects[index].clone(), &mut self.disks[index]);
        let status = &claim.resize;
        if volume.capacity <= status.capacity {
            return;
        }
        match (self.old_kubelet, &status.state, status.allocated) {
            (true, ..) => {
                disk.node_owed = false;
                server.edit_claim(index, |claim| {
                    claim.resize.capacity = volume.capacity;
                    claim.resize.conditions.remove(Resizing);
                    claim.resize.conditions.remove(FileSystemResizePending);
                });
            }
            (_, Some(NodeResizePending), _) => {
                drop(server.edit_claim(index, |it| it.resize.state = Some(NodeResizeInProgress)))
            }
            (_, Some(NodeResizeInProgress), Some(allocated)) if allocated > gib(LARGEST_GIB) => {
                server.edit_claim(index, |claim| {
                    claim.resize.state = Some(NodeResizeInfeasible)
                });
            }
            (_, Some(NodeResizeInProgress), Some(allocated)) => {
                disk.node_owed = false;
                server.edit_claim(index, |Claim { resize, .. }| {
                    (resize.capacity, resize.state) = (allocated, None);
                    resize.conditions.clear();
                });
            }
            _ => {}
        }
    }

    /// With `mood`, the driver may fail, and may do the work though it reports a failure, at once or
    /// slowly.
    pub fn drive(
        &mut self,
        index: usize,
        call: &Call,
        now: Duration,
        mood: Option<&mut Rng>,
    ) -> Driven {
        let refused = |code| Driven {
            answer: failed(call, code, ""),
            is_final: true,
        };
        let unsure = |code, message| Driven {
            answer: failed(call, code, message),
            is_final: false,
        };
        let done = |answer| Driven {
            answer,
            is_final: false,
        };
        let mood = mood.map(|random| (random.u8(..6), random.u64(2..40)));
        let target = match (call, mood) {
            (_, Some((1, _))) => return unsure(Code::Unavailable, ""),
            (Call::Modify(_), Some((0, _))) => return refused(Code::Internal),
            (Call::Modify(class), _) if class.name == "impossible" => {
                return refused(Code::InvalidArgument);
            }
            (Call::Modify(class), _) => {
                return done(Answer::Modify {
                    class: class.name.clone(),
                    result: Ok(()),
                });
            }
            (Call::Expand(target), _) => *target,
        };
        let disk = &mut self.disks[index];
        if now < disk.grows_until {
            return unsure(
                Code::Internal,
                "volume cannot be resized, when status is extending",
            );
        }
        match mood {
            Some((0, _)) => return refused(Code::Internal),
            _ if target > gib(LARGEST_GIB) => return refused(Code::OutOfRange),
            Some((2, _)) => {
                let nothing = Grown {
                    capacity: gib(0),
                    node_must_act: false,
                };
                return Driven {
                    answer: Answer::expanded(target, Ok(nothing)),
                    is_final: true,
                };
            }
            _ => {}
        }
        let node_must_act = self.needs_node && (target > disk.size || !self.asks_for_node_once);
        let wanted = target.bytes().unwrap() >> 30;
        disk.size = disk.size.max(gib(
            (wanted + self.rounds_to - 1) / self.rounds_to * self.rounds_to
        ));
        match mood {
            Some((3, seconds)) => {
                disk.grows_until = now + Duration::from_secs(seconds);
                unsure(Code::DeadlineExceeded, "")
            }
            Some(_) => unsure(Code::Aborted, ""),
            None => {
                disk.last_answer_asked = node_must_act;
                if node_must_act {
                    disk.node_asked_for = disk.node_asked_for.max(target);
                }
                let grown = Grown {
                    capacity: disk.size,
                    node_must_act,
                };
                done(Answer::expanded(target, Ok(grown)))
            }
        }
    }

    pub fn judge_call(
        &mut self,
        server: &ApiServer,
        index: usize,
        ticket: u64,
        call: &Call,
    ) -> Verdict {
        let (Call::Expand(target), disk) = (call, &mut self.disks[index]) else {
            return Ok(());
        };
        disk.open_call = Some(ticket);
        let allocated = server.objects[index].0.resize.allocated;
        if Some(*target) > allocated && !disk.allocated_late {
            return Err(format!(
                "a call asks for {target}, and the allocation is {allocated:?}"
            ));
        }
        Ok(())
    }

    pub fn heard(&mut self, index: usize, ticket: u64, driven: &Driven) {
        let disk = &mut self.disks[index];
        if driven.is_final && disk.open_call == Some(ticket) {
            disk.open_call = None;
        }
    }

    /// After each request of a resizer's. `late` is one that was sent in an earlier Term.
    pub fn judge_write(&mut self, before: &Objects, server: &ApiServer, late: bool) -> Verdict {
        let node_only = self.expansion == Expansion::NodeOnly;
        for (((old, old_volume), (new, volume)), disk) in
            before.iter().zip(&server.objects).zip(&mut self.disks)
        {
            let (old, new) = (&old.resize, &new.resize);
            let may_echo = node_only && volume.capacity >= new.capacity;
            if new.capacity < old.capacity || (volume.capacity < old_volume.capacity && !may_echo) {
                return Err(format!(
                    "recorded capacity fell: {old:?} to {new:?}, {old_volume:?} to {volume:?}"
                ));
            }
            if !node_only && new.capacity.max(volume.capacity) > disk.size {
                return Err(format!(
                    "recorded capacity exceeds the disk's {}",
                    disk.size
                ));
            }
            if new.capacity > old.capacity && disk.node_owed {
                return Err("a recorded node step was lost".into());
            }
            if new.allocated != old.allocated {
                let running = disk.open_call.take().is_some()
                    && old.state == Some(ControllerResizeInProgress);
                if running && new.allocated < old.allocated && !late {
                    return Err(
                        "the allocation was lowered while a call for more may still be running"
                            .into(),
                    );
                }

                disk.allocated_late = late;
            }
            let annotated =
                volume.pre_resize && !old_volume.pre_resize && volume.capacity > new.capacity;
            disk.node_owed |= !late && annotated;
            disk.node_owed |= new.conditions.has(FileSystemResizePending)
                && !old.conditions.has(FileSystemResizePending);
        }
        Ok(())
    }

    pub fn asked_for_node(&mut self, process: Process, index: usize, target: Quantity) {
        self.disks[index].node_witnesses.push((process, target));
    }

    /// After each request of `writer`'s. It may neither finish a resize whose node step it was asked
    /// for, nor hand the node a step that no answer asked for.
    pub fn judge_node_step(
        &mut self,
        before: &Objects,
        server: &ApiServer,
        writer: Process,
    ) -> Verdict {
        for (((old, _), (new, _)), disk) in before.iter().zip(&server.objects).zip(&self.disks) {
            let (old, new) = (&old.resize, &new.resize);
            let knows = |(process, target): &(Process, Quantity)| {
                *process == writer && old.capacity < *target
            };
            if new.capacity > old.capacity && disk.node_witnesses.iter().any(knows) {
                return Err(format!("{writer:?} lost a node step that it was asked for"));
            }
            let is_handed_over = new.conditions.has(FileSystemResizePending)
                && !old.conditions.has(FileSystemResizePending);
            if is_handed_over && self.expansion == Expansion::Controller {
                if disk.node_asked_for <= old.capacity {
                    return Err("a node step was invented".into());
                }
                self.node_steps_kept += u64::from(!disk.last_answer_asked);
            }
        }
        Ok(())
    }

    /// A claim with a feasible wish that has not come true.
    pub fn unfinished<'a>(
        &self,
        server: &'a ApiServer,
    ) -> Option<&'a (Claim, csi_resizer::model::Volume)> {
        server.objects.iter().find(|(claim, volume)| {
            let sized = claim.request <= claim.resize.capacity
                && claim.resize.conditions.is_empty()
                && !volume.pre_resize;
            let classed = claim.attributes_class == claim.modify.current
                && volume.class.as_deref() == claim.attributes_class.as_deref();
            !(sized || claim.request > gib(LARGEST_GIB))
                || !(classed || claim.attributes_class.as_deref() == Some("impossible"))
        })
    }
}
