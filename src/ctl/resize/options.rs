//! The flags of `resize`.

use crate::{
    ctl::{cluster::Targets, terminal::Output},
    model::{Quantity, go},
    sizing::parse::{
        self,
        sizes::{self, Increase, Sizes},
    },
};
use clap::ArgGroup;
use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

const TEMPLATE: &str = "StatefulSet";

#[derive(Debug, Default, clap::Args)]
#[command(group = ArgGroup::new("change").args(["sizes", "by", "class", "no_class", "update_template"]).required(true).multiple(true))]
pub(crate) struct Options {
    #[command(flatten)]
    pub targets: Targets,
    /// The new size, such as 150Gi, or one for each template of a StatefulSet, such as
    /// data=150Gi,wal=40Gi; running the command again is safe
    #[arg(long = "size", value_name = "SIZE", allow_hyphen_values = true, value_parser = sizes::sizes)]
    pub sizes: Vec<Sizes>,
    /// How much to add to each PVC, such as 50Gi or 20%
    #[arg(long, value_name = "AMOUNT", conflicts_with = "sizes", allow_hyphen_values = true, value_parser = sizes::increase)]
    pub by: Option<Increase>,
    /// The new VolumeAttributesClass
    #[arg(long, value_name = "NAME", value_parser = parse::name)]
    pub class: Option<String>,
    /// Take back a class that has not been applied
    #[arg(long, conflicts_with = "class")]
    pub no_class: bool,
    /// Print and check the plan, and change nothing
    #[arg(long, value_name = "server", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client", "true"], hide_possible_values = true)]
    pub dry_run: Option<String>,
    /// Then wait until the PVCs have this size and class
    #[arg(long)]
    pub wait: bool,
    /// Edit this many PVCs at a time, wait for them, and stop at the first failure
    #[arg(long, value_name = "COUNT")]
    pub batch: Option<NonZeroUsize>,
    /// How long to wait for the PVCs or each batch, and again for the StatefulSet
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = go::duration)]
    pub timeout: Duration,
    /// Allow more than ten times a PVC's size, and a volume that no CSI driver serves here
    #[arg(long)]
    pub force: bool,
    /// Go on although no resizer holds the driver's Lease
    #[arg(long)]
    pub skip_leader_check: bool,
    /// Go on although Terraform, Flux, Argo CD or another tool would or might delete what has grown
    #[arg(long)]
    pub skip_manager_check: bool,
    /// Neither pause after a warning nor ask before --update-template
    #[arg(short, long)]
    pub yes: bool,
    /// Print the plan and the result for a script
    #[arg(short, long, value_name = "FORMAT", value_parser = Output::document_parser())]
    pub output: Option<Output>,
    /// Then make the template match the PVCs, by deleting the StatefulSet and creating it again; no pod restarts
    #[arg(long, help_heading = TEMPLATE)]
    pub update_template: bool,
    /// Where the StatefulSet's manifest is saved meanwhile [default: ~/.kube/csi-resizer]
    #[arg(long, help_heading = TEMPLATE, value_name = "PATH")]
    pub manifest_dir: Option<PathBuf>,
}

impl Options {
    /// Leaves at most one of `sizes`, and the templates that it names in the targets.
    pub(crate) fn resolve(&mut self) -> Result<(), String> {
        self.targets.resolve_some()?;
        if self.update_template {
            self.targets.require_set("--update-template")?;
        }
        let is_by_template = |sizes: &Sizes| matches!(sizes, Sizes::ByTemplate(_));
        if !self.sizes.iter().any(is_by_template) {
            self.sizes.drain(..self.sizes.len().saturating_sub(1));
            return Ok(());
        }
        let all: Vec<_> = self.sizes.iter().map(ToString::to_string).collect();
        let joined = sizes::sizes(&all.join(",")).map_err(|why| format!("--size: {why}"))?;
        if self.targets.set_names().count() != self.targets.named.len().max(1) {
            return Err(
                "a size for each template needs only StatefulSets as targets, such as sts/db"
                    .into(),
            );
        }
        let named: Vec<_> = joined.templates().map(String::from).collect();
        let chosen = &mut self.targets.templates;
        chosen.sort();
        chosen.dedup();
        if !chosen.is_empty() && *chosen != named {
            return Err(
                "--template and --size name different templates; --size alone is enough".into(),
            );
        }
        *chosen = named;
        self.sizes = vec![joined];
        Ok(())
    }

    /// What `--size` gives a claim of this template.
    pub(crate) fn size_of(&self, template: Option<&str>) -> Option<Quantity> {
        self.sizes.first()?.of(template)
    }

    pub(crate) fn asks_for_size(&self) -> bool {
        !self.sizes.is_empty() || self.by.is_some()
    }

    /// `Some(None)` is no class.
    pub(crate) fn new_class(&self) -> Option<Option<String>> {
        (self.class.is_some() || self.no_class).then(|| self.class.clone())
    }

    pub(crate) fn waits(&self) -> bool {
        self.wait || self.batch.is_some()
    }
}
