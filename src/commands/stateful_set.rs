//! A StatefulSet, and which claims belong to it.

use crate::model::Quantity;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;
use std::{collections::BTreeMap, ops::Deref};

#[derive(Clone, Debug)]
pub struct StatefulSet(pub DynamicObject);

/// What a claim's name says of its place in a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member<'a> {
    pub template: &'a str,
    pub ordinal: u32,
    /// The set has no pod with this ordinal at present.
    pub is_scaled_down: bool,
}

impl Deref for StatefulSet {
    type Target = DynamicObject;

    fn deref(&self) -> &DynamicObject {
        &self.0
    }
}

impl StatefulSet {
    pub fn template_names(&self) -> Vec<&str> {
        self.templates()
            .filter_map(|template| template["metadata"]["name"].as_str())
            .collect()
    }

    /// The size that a template requests.
    pub fn request(&self, template: &str) -> Option<Quantity> {
        self.template(template)?["spec"]["resources"]["requests"]["storage"]
            .as_str()?
            .parse()
            .ok()
    }

    pub fn template(&self, name: &str) -> Option<&Value> {
        self.templates()
            .find(|template| template["metadata"]["name"] == name)
    }

    /// Kubernetes names a set's claims `<template>-<set>-<ordinal>`.
    pub fn member<'a>(&self, claim: &'a str) -> Option<Member<'a>> {
        let (prefix, digits) = claim.rsplit_once('-')?;
        let ordinal = digits
            .parse::<u32>()
            .ok()
            .filter(|it| it.to_string() == digits)?;
        let template = prefix.strip_suffix(&self.name_any())?.strip_suffix('-')?;
        let first = self.data["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
        let is_scaled_down =
            !(first..first.saturating_add(self.replicas())).contains(&ordinal.into());
        self.template(template).map(|_| Member {
            template,
            ordinal,
            is_scaled_down,
        })
    }

    /// Whether a claim bears the set's selector, which Kubernetes copies to each that it creates.
    pub fn has_labelled(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector()
            .all(|(key, value)| labels.get(key).is_some_and(|it| it == value))
    }

    pub fn replicas(&self) -> u64 {
        self.data["spec"]["replicas"].as_u64().unwrap_or(1)
    }

    fn templates(&self) -> impl Iterator<Item = &Value> {
        self.data["spec"]["volumeClaimTemplates"]
            .as_array()
            .into_iter()
            .flatten()
    }

    fn selector(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.data["spec"]["selector"]["matchLabels"]
            .as_object()
            .into_iter()
            .flatten()
    }
}
