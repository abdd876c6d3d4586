//! What a set's claim templates should say. It reads nothing.

use crate::{
    ctl::{
        cluster::route::Route,
        resize::{Options, Remark, plan::Edit},
    },
    model::{Quantity, json},
    sizing::{StatefulSet, parse::sizes::Sizes},
};
use serde_json::Value;
use std::collections::BTreeMap;

/// The default changes nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct TemplateEdit(pub Vec<TemplateChange>);

/// `None` leaves a field as it is.
#[derive(Clone, Debug)]
pub(crate) struct TemplateChange {
    pub template: String,
    pub size: Option<Quantity>,
    pub class: Option<Option<String>>,
}

impl TemplateEdit {
    /// A template gets the size that was asked for. With `--by`, or with no size and no class, it
    /// follows its largest claim, unless an interrupted run has `saved` what it was to be.
    pub(crate) fn new(
        set: &StatefulSet,
        edits: &[Edit],
        options: &Options,
        saved: Option<StatefulSet>,
    ) -> Result<Self, String> {
        let class = options.new_class();
        let asks_nothing = !options.asks_for_size() && class.is_none();
        let all: Vec<_> = set.templates.iter().map(|it| it.name.clone()).collect();
        let chosen = &options.targets.templates;
        if chosen.is_empty() && all.len() > 1 && !asks_nothing {
            return Err(format!(
                "StatefulSet {} has the templates {}; choose one with --template, or give each a size, as in --size {}=150Gi,{}=40Gi",
                set.name(),
                all.join(", "),
                all[0],
                all[1]
            ));
        }
        let change = |template: String| {
            let is_member = |edit: &&Edit| {
                edit.membership
                    .as_ref()
                    .is_some_and(|it| it.set == set.key && it.template == template)
            };
            let largest = edits.iter().filter(is_member).map(Edit::new_request).max();
            let size = match &saved {
                // No run saves more than a claim requests.
                Some(saved) if asks_nothing => {
                    saved.template(&template).map(|it| it.request).min(largest)
                }
                _ if asks_nothing || options.by.is_some() => largest,
                _ => options.size_of(Some(&template)),
            };
            TemplateChange {
                template,
                size,
                class: class.clone(),
            }
        };
        let meant = all
            .into_iter()
            .filter(|name| chosen.is_empty() || chosen.contains(name));
        Ok(Self(meant.map(change).collect()))
    }

    pub(crate) fn is_made_in(&self, set: &StatefulSet) -> bool {
        self.0.iter().all(|change| {
            set.template(&change.template).is_some_and(|template| {
                change.size.is_none_or(|size| size == template.request)
                    && change
                        .class
                        .as_ref()
                        .is_none_or(|class| *class == template.class)
            })
        })
    }

    pub(crate) fn apply(&self, spec: &mut Value) {
        for template in spec["volumeClaimTemplates"]
            .as_array_mut()
            .into_iter()
            .flatten()
        {
            let Some(change) = self
                .0
                .iter()
                .find(|it| template["metadata"]["name"] == it.template)
            else {
                continue;
            };
            let spec = &mut template["spec"];
            if let Some(size) = change.size {
                spec["resources"]["requests"]["storage"] = size.to_string().into();
            }
            match &change.class {
                Some(Some(class)) => spec["volumeAttributesClassName"] = class.as_str().into(),
                Some(None) => json::remove(spec, "volumeAttributesClassName"),
                None => {}
            }
        }
    }

    /// Such as `the template data to 20Gi and the class fast`.
    pub(crate) fn describe(&self) -> String {
        self.words(
            |change| format!("the template {} to", change.template),
            "",
            "the class ",
            ", and ",
        )
    }

    /// What to change in a manifest or a chart.
    pub(crate) fn in_manifest(&self) -> String {
        let start = |change: &TemplateChange| {
            format!("in the volumeClaimTemplates entry {}, set", change.template)
        };
        self.words(
            start,
            "spec.resources.requests.storage to ",
            "spec.volumeAttributesClassName to ",
            "; ",
        )
    }

    fn words(
        &self,
        start: impl Fn(&TemplateChange) -> String,
        size: &str,
        class: &str,
        separator: &str,
    ) -> String {
        let one = |change: &TemplateChange| {
            let size = change.size.map(|it| format!("{size}{}", it.typed()));
            let class = change
                .class
                .as_ref()
                .map(|it| format!("{class}{}", it.as_deref().unwrap_or("none")));
            let wishes: Vec<_> = size.into_iter().chain(class).collect();
            (!wishes.is_empty()).then(|| format!("{} {}", start(change), wishes.join(" and ")))
        };
        self.0
            .iter()
            .filter_map(one)
            .collect::<Vec<_>>()
            .join(separator)
    }

    /// By template.
    fn sizes(&self) -> BTreeMap<String, Quantity> {
        let sizes = self.0.iter();
        sizes
            .filter_map(|it| Some((it.template.clone(), it.size?)))
            .collect()
    }

    /// As the autoscaler's annotation has these sizes.
    pub(crate) fn min_size(&self) -> Option<String> {
        let sizes = self.sizes();
        (!sizes.is_empty()).then(|| Sizes::ByTemplate(sizes).to_string())
    }

    pub(crate) fn owned(&self, set: &StatefulSet) -> Option<String> {
        let owner = set.metadata.owners.first()?;
        Some(format!(
            "StatefulSet {} belongs to the {} {}, so only its operator may replace it. Set {} there.",
            set.name(),
            owner.kind,
            owner.name,
            self.describe()
        ))
    }

    /// For a run that leaves the template as it is.
    pub(crate) fn advice(&self, set: &StatefulSet, route: Route) -> Option<Remark> {
        let classes_alone = Self(
            self.0
                .iter()
                .map(|it| TemplateChange {
                    size: None,
                    ..it.clone()
                })
                .collect(),
        );
        if let Some(owned) = self.owned(set) {
            Some(Remark::new(owned))
        } else if route != Route::Replace && classes_alone.is_made_in(set) {
            let mut larger = self.sizes();
            larger.retain(|name, size| set.template(name).is_some_and(|it| it.request < *size));
            route.advise(set, &larger)
        } else {
            Some(Remark::new(format!(
                "New PVCs of StatefulSet {} follow its template. Pass --update-template to set {}.",
                set.name(),
                self.describe()
            )))
        }
    }
}
