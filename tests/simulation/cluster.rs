//! The API server: conditional writes to one Lease and a few claims and volumes.

use super::world::{CLAIMS, Process};
use crate::unit::fixtures;
use csi_resizer::{
    election::{Record, Stored},
    model::{Claim, ClaimEdit, Version, Volume, VolumeEdit},
};

#[derive(Clone, Debug)]
pub enum Request {
    ReadLease,
    WriteLease(Record, Option<Version>),
    Read(usize),
    WriteClaim(usize, Version, Box<ClaimEdit>),
    WriteVolume(usize, Version, VolumeEdit),
}

#[derive(Clone, Debug)]
pub enum Response {
    Lease(Option<Stored>),
    Objects(Vec<Change>),
    Conflict,
    Failed,
}

#[derive(Clone, Debug)]
pub enum Change {
    Lease(Option<Stored>),
    Claim(usize, Box<Claim>),
    Volume(usize, Box<Volume>),
}

pub type Objects = Vec<(Claim, Volume)>;

pub struct Cluster {
    pub objects: Objects,
    pub version: u64,
    pub changes: Vec<Change>,
    pub lease_was_deleted: bool,

    lease: Option<Stored>,
    /// Who really holds the Lease, whatever names and Terms say.
    pub holder: Option<Process>,
}

impl Cluster {
    pub fn new() -> Self {
        let objects = (0..CLAIMS).map(|index| fixtures::pair(&format!("c{index}"), 1)).collect();
        Self { objects, version: 0, changes: Vec::new(), lease_was_deleted: false, lease: None, holder: None }
    }

    pub fn snapshot(&self) -> Objects {
        self.objects.clone()
    }

    pub fn delete_lease(&mut self) {
        (self.lease, self.lease_was_deleted) = (None, true);
        self.changes.push(Change::Lease(None));
    }

    pub fn edit_claim(&mut self, index: usize, edit: impl FnOnce(&mut Claim)) -> Change {
        let (version, claim) = (self.next_version(), &mut self.objects[index].0);
        edit(claim);
        claim.version = version;
        let change = Change::Claim(index, Box::new(claim.clone()));
        self.changes.push(change.clone());
        change
    }

    pub fn edit_volume(&mut self, index: usize, edit: impl FnOnce(&mut Volume)) -> Change {
        let (version, volume) = (self.next_version(), &mut self.objects[index].1);
        edit(volume);
        volume.version = version;
        let change = Change::Volume(index, Box::new(volume.clone()));
        self.changes.push(change.clone());
        change
    }

    pub fn serve(&mut self, from: Process, request: Request, conditional: bool) -> Response {
        match request {
            Request::ReadLease => Response::Lease(self.lease.clone()),
            Request::WriteLease(_, version) if version != self.lease.as_ref().map(|it| it.version) => {
                Response::Conflict
            }
            Request::WriteLease(record, _) => {
                self.holder = (!record.holder.is_empty()).then_some(from);
                self.lease = Some(Stored { record, version: self.next_version() });
                self.changes.push(Change::Lease(self.lease.clone()));
                Response::Lease(self.lease.clone())
            }
            Request::Read(index) => {
                let (claim, volume) = self.objects[index].clone();
                Response::Objects(vec![Change::Volume(index, volume.into()), Change::Claim(index, claim.into())])
            }
            Request::WriteClaim(index, version, _) if conditional && version != self.objects[index].0.version => {
                Response::Conflict
            }
            Request::WriteVolume(index, version, _) if conditional && version != self.objects[index].1.version => {
                Response::Conflict
            }
            Request::WriteClaim(index, _, edit) => Response::Objects(vec![self.edit_claim(index, |claim| {
                claim.resize = edit.resize.unwrap_or(claim.resize.clone());
                claim.modify = edit.modify.unwrap_or(claim.modify.clone());
            })]),
            Request::WriteVolume(index, _, edit) => {
                Response::Objects(vec![self.edit_volume(index, |volume| match edit {
                    VolumeEdit::Resize { capacity, pre_resize } => {
                        volume.capacity = capacity;
                        volume.pre_resize |= pre_resize.is_some();
                    }
                    VolumeEdit::DropPreResize => volume.pre_resize = false,
                    VolumeEdit::SetClass(class) => volume.class = Some(class.into()),
                })])
            }
        }
    }

    fn next_version(&mut self) -> Version {
        self.version += 1;
        Version(self.version)
    }
}
