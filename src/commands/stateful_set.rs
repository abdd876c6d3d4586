//! Which claims belong to a StatefulSet.

use crate::model::{Claim, Quantity};
use kube::{ResourceExt, api::DynamicObject};

/// What the set's template for `claim` requests, if the claim is one of the set's. Such a claim is
/// named `<template>-<set>-<ordinal>`.
pub fn template_request(set: &DynamicObject, claim: &Claim) -> Option<Quantity> {
    let (prefix, ordinal) = claim.key.name().rsplit_once('-')?;
    ordinal
        .parse::<u32>()
        .ok()
        .filter(|number| number.to_string() == ordinal)?;
    let name = prefix.strip_suffix(&set.name_any())?.strip_suffix('-')?;
    let templates = set.data["spec"]["volumeClaimTemplates"].as_array()?;
    let template = templates
        .iter()
        .find(|template| template["metadata"]["name"] == name)?;
    template["spec"]["resources"]["requests"]["storage"]
        .as_str()?
        .parse()
        .ok()
}
