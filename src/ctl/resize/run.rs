//! Carries out a plan that has passed its review, and keeps count of what is done.

use super::{
    Options, edit,
    plan::{self, Edit},
    replace::{Replacer, TemplateEdit},
    say,
    signals::Shield,
};
use crate::{
    ctl::{
        Error,
        cluster::{AT_ONCE, Cluster, selection::select},
        wait::{Goal, Outcome, Standing, Waiter},
    },
    model::ObjectKey,
};
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::HashSet;
use tokio::time::Instant;

/// It outlives the run, which a signal can cancel.
#[derive(Default)]
pub(crate) struct Done {
    pub edited: HashSet<ObjectKey>,
    /// Where each claim stood when it was last waited for.
    pub standings: Vec<Standing>,
    /// An edit may have taken a claim's size from its applier, and not let go of it yet.
    pub owns_sizes: bool,
    /// The same command would only fail again.
    pub is_hopeless: bool,
    /// Claims that were made meanwhile, and lack what the others got.
    pub latecomers: Vec<Edit>,
}

pub(crate) struct Run<'a> {
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub edits: &'a [Edit],
    pub shield: Shield,
}

impl Run<'_> {
    pub(crate) async fn run(
        &self,
        sets: &mut [(Replacer<'_>, TemplateEdit)],
        done: &mut Done,
    ) -> Result<(), Error> {
        // An interrupted run may have left a set deleted. That comes first, as waiting can take minutes.
        for (replacer, _) in sets.iter_mut() {
            replacer.restore(self.options, &self.shield).await?;
        }
        let all: Vec<_> = self.edits.iter().collect();
        for batch in all.chunks(self.options.batch.map_or(usize::MAX, usize::from)) {
            self.edit(batch, done).await?;
            if self.options.waits() {
                self.wait(batch, done).await?;
            }
        }
        for (replacer, template) in sets.iter_mut() {
            replacer
                .replace(template, self.options, &self.shield)
                .await?;
        }
        if self.options.waits() || !sets.is_empty() {
            done.latecomers = self.latecomers().await?;
        }
        let names: Vec<_> = done
            .latecomers
            .iter()
            .map(|it| self.options.targets.name_of(&it.claim.key))
            .collect();
        match &names[..] {
            [] => Ok(()),
            names => Err(format!(
                "{}: created while this command ran, and so not resized",
                crate::ctl::terminal::output::some_of(names)
            )
            .into()),
        }
    }

    async fn edit(&self, batch: &[&Edit], done: &mut Done) -> Result<(), Error> {
        let changing: Vec<_> = batch
            .iter()
            .copied()
            .filter(|edit| edit.changes())
            .collect();
        done.owns_sizes = changing.iter().any(|it| it.has_applier);
        let edited = |edit: &Edit| {
            let gap = if done.edited.is_empty() { "\n" } else { "" };
            let key = &edit.claim.key;
            done.edited.insert(key.clone());
            let place = self
                .options
                .targets
                .all_namespaces
                .then(|| format!(" in {}", key.namespace()));
            say(
                self.options,
                &format!(
                    "{gap}persistentvolumeclaim/{} edited{}",
                    key.name(),
                    place.unwrap_or_default()
                ),
            );
        };
        let applied = edit::apply(&self.cluster.client, &changing, edited).await;
        let name = |edit: &Edit| self.options.targets.name_of(&edit.claim.key);
        let release = async |edit: &&Edit| {
            let released = edit::release(&self.cluster.client, &edit.claim).await;
            released.map_err(|error| {
                format!("{}: csi-resizer is still the field manager of its size, so a later apply of another size would conflict: {error}", name(edit))
            })
        };
        let applied_by_others = stream::iter(batch.iter().filter(|it| it.has_applier));
        let released: Result<(), _> = applied_by_others
            .map(release)
            .buffered(AT_ONCE)
            .try_collect()
            .await;
        applied.map_err(|(edit, error)| format!("{}: {error}", name(edit)))?;
        done.owns_sizes = released.is_err();
        Ok(released?)
    }

    async fn wait(&self, batch: &[&Edit], done: &mut Done) -> Result<(), Error> {
        let options = self.options;
        let asks_nothing = !options.asks_for_size() && options.new_class().is_none();
        let goal = |edit: &&Edit| {
            let goal = Goal {
                // The template is to follow the requests, so those must be met.
                size: edit.goal.or(asks_nothing.then_some(edit.claim.request)),
                class: options.new_class(),
                is_own_edit: true,
                is_scaled_down: edit.membership.as_ref().is_some_and(|it| it.is_scaled_down),
            };
            (edit.claim.key.clone(), goal)
        };
        let waiter = Waiter {
            cluster: self.cluster,
            namespace: options.targets.namespace(self.cluster),
            goals: batch.iter().map(goal).collect(),
            started: Instant::now(),
            timeout: options.timeout,
            shows_progress: options.output.is_none(),
        };
        let ending = waiter.run().await?;
        if ending.outcome != Outcome::Done {
            say(options, &format!("\n{}", ending.explanation()));
        }
        done.is_hopeless = ending.outcome == Outcome::Infeasible;
        done.standings.extend(ending.standings);
        match ending.error {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }

    /// A set that is scaled up meanwhile makes its claims from the old template.
    async fn latecomers(&self) -> Result<Vec<Edit>, Error> {
        let targets = &self.options.targets;
        if targets.selector.is_none() && targets.set_names().next().is_none() {
            return Ok(Vec::new());
        }
        let mut selection = select(self.cluster, targets, &[]).await?;
        let planned: HashSet<_> = self.edits.iter().map(|edit| &edit.claim.key).collect();
        selection
            .claims
            .retain(|it| !planned.contains(&it.claim.key));
        Ok(plan::latecomers(&selection, self.edits, self.options))
    }
}
