//! Gathers the volume stats of claims, and all else that the growth policy would go by.

use super::{Facts, Gatherer, Prometheus, measured::is_autoscalers};
use crate::{
    ctl::{
        Error,
        cluster::{
            AT_ONCE, appliers,
            follow::Mode,
            readable,
            selection::{Selected, Selection},
        },
        terminal,
    },
    k8s::client::{ApiError, path, watch},
    model::{Claim, ObjectKey},
    sizing::{
        Crash, Member, Needed, StatefulSet, StatsError, WithMetadata,
        annotation::{MIN_SIZE, SAME_SIZE, TEMPLATE_SIZE},
        policy::{ClaimIndex, ClaimSummary, Reading},
        read::{kinds::Selector, kubelet},
        space,
    },
};
use arcstr::ArcStr;
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

/// For a crashing pod's log, which is one more clue.
const LOG_LIMIT: Duration = Duration::from_secs(3);
/// The API server only passes these requests on, and each mostly waits for its node.
const NODES_AT_ONCE: usize = 128;

pub(crate) enum Source {
    /// Each has this long to answer.
    Kubelets(Duration),
    Prometheus(Prometheus),
}

impl Source {
    /// `limit` is for each kubelet, if there is no URL.
    pub(crate) async fn new(
        prometheus: Option<&http::Uri>,
        limit: Duration,
    ) -> Result<Self, Error> {
        Ok(match prometheus {
            Some(url) => Self::Prometheus(Prometheus::new(url).await?),
            None => Self::Kubelets(limit),
        })
    }
}

/// What a source says of one claim.
pub(super) struct Found {
    pub reading: Reading,
    /// In bytes a second.
    pub rate: Option<f64>,
    pub node: Option<ArcStr>,
}

impl Gatherer<'_> {
    /// Only these are measured, as they were just read. Their siblings are read too, where a set's
    /// annotations make one claim's size depend on the others'.
    pub(crate) async fn use_summaries(&mut self, selection: &Selection) -> Result<(), ApiError> {
        let mut claims = ClaimIndex::default();
        let sets = selection.sets.values().filter(|set| {
            let compares =
                [MIN_SIZE, SAME_SIZE, TEMPLATE_SIZE].map(|it| set.metadata.annotation(it));
            compares.iter().any(Option::is_some) && selection.members_of(&set.key).next().is_some()
        });
        let sets: HashSet<_> = sets.map(StatefulSet::name).collect();
        if !sets.is_empty() {
            let keep = |claim: WithMetadata<Claim>| {
                if Member::possible_sets(&claim.key).any(|it| sets.contains(it)) {
                    let summary = ClaimSummary::of(&claim, &claim.metadata);
                    claims.set(claim.key.clone(), Some(summary.into()));
                }
            };
            let all = Selector::within(self.namespace).collection::<Claim>();
            readable(watch::list(&self.cluster.client, &all, keep).await)?;
        }
        for (key, summary) in selection.claims.iter().map(Selected::summary) {
            claims.set(key, Some(summary.into()));
        }
        (self.facts.summaries, self.to_measure) = (claims.into(), Some(selection.keys()));
        Ok(())
    }

    /// Those that match `labels`, or only the `named` among them.
    pub(crate) fn read_summaries(&mut self, labels: Option<&str>, named: Option<Vec<ObjectKey>>) {
        self.to_measure = named;
        let wanted = Selector {
            labels: labels.unwrap_or_default().into(),
            ..Selector::within(self.namespace)
        };
        (self.follower).start_some(&mut self.facts, |it| &mut it.summaries, wanted, |_| true);
    }

    /// Leaves out the claims that the autoscaler does not look after. Returns whether any is left.
    pub(crate) async fn keep_enrolled(&mut self) -> Result<bool, ApiError> {
        self.follower.until_listed(&mut self.facts).await;
        if let Some(error) = self.facts.summaries.failure() {
            return Err(error.clone());
        }
        self.read_warnings();
        self.read_enrolment();
        self.follower.until_listed(&mut self.facts).await;
        let facts = &self.facts;
        let warned: HashSet<_> = facts
            .warnings
            .objects
            .values()
            .filter(|it| is_autoscalers(it))
            .map(|it| &it.about)
            .collect();
        let enrolled = facts.summaries.objects.all().iter().filter(|(key, claim)| {
            facts.snapshot().is_enrolled(key, claim)
                || claim.has_saved_set
                || warned.contains(&claim.uid)
        });
        let named = self
            .to_measure
            .insert(enrolled.map(|(key, _)| key.clone()).collect());
        Ok(!named.is_empty())
    }

    /// Where else a claim's annotations can be.
    fn read_enrolment(&mut self) {
        self.follower.start(&mut self.facts, |it| &mut it.sets);
        self.follower
            .start(&mut self.facts, |it| &mut it.storage_classes);
    }

    pub(crate) async fn follow_for(&mut self, time: Duration) {
        let end = tokio::time::Instant::now() + time;
        self.follower.take_changes_for(&mut self.facts, time).await;
        tokio::time::sleep_until(end).await;
    }

    pub(crate) async fn measure(&mut self, source: &Source) -> Result<(), Error> {
        self.read_enrolment();
        self.follower.start(&mut self.facts, |it| &mut it.pods);
        self.follower.start(&mut self.facts, |it| &mut it.quotas);
        self.follower.until_listed(&mut self.facts).await;
        let pods_failure = self.facts.pods.failure().filter(|it| !it.is_forbidden());
        if let Some(error) = self.facts.summaries.failure().or(pods_failure) {
            return Err(error.clone().into());
        }
        self.choose_claims();
        let claims = self.facts.summaries.objects.all();
        if claims.values().any(|it| it.class.is_some()) {
            (self.follower).start(&mut self.facts, |it| &mut it.attributes_classes);
            self.follower.until_listed(&mut self.facts).await;
        }
        let found = match source {
            Source::Kubelets(limit) => self.ask_kubelets(*limit).await,
            Source::Prometheus(server) => server.ask(self.namespace, &self.facts).await?,
        };
        self.take(found);
        if self.mode == Mode::Once {
            self.read_logs().await;
        }
        let facts = &self.facts;
        let is_enrolled = |key| {
            (facts.summaries.objects.get(key))
                .is_some_and(|it| facts.snapshot().is_enrolled(key, it))
        };
        if facts.measured.keys().any(is_enrolled) {
            self.follower.start(&mut self.facts, |it| &mut it.leases);
            self.follower.until_listed(&mut self.facts).await;
            self.check_guards().await?;
        }
        Ok(())
    }

    fn choose_claims(&mut self) {
        let Facts {
            summaries: claims,
            measured,
            ..
        } = &mut self.facts;
        let (claims, now) = (claims.objects.all(), Timestamp::now().as_second());
        let mut before = std::mem::take(measured);
        let chosen: Vec<_> = match &self.to_measure {
            Some(named) => named
                .iter()
                .filter_map(|key| claims.get_key_value(key))
                .collect(),
            None => claims.iter().collect(),
        };
        for (key, claim) in chosen {
            let mut known = before.remove(key).unwrap_or_default();
            known.seen.observe(claim, now);
            measured.insert(key.clone(), known);
        }
    }

    async fn ask_kubelets(&mut self, limit: Duration) -> HashMap<ObjectKey, Found> {
        let Facts {
            summaries: claims,
            pods,
            measured,
            ..
        } = &self.facts;
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for key in measured
            .keys()
            .filter(|key| claims.objects.get(key).is_some_and(|it| !it.is_block))
        {
            for (_, pod) in pods.objects.of(key) {
                by_node.entry(&pod.node).or_default().push(key.clone());
            }
        }
        self.nodes = by_node.len();
        let client = &self.cluster.client;
        let ask = async |(node, claims): (&ArcStr, Vec<ObjectKey>)| {
            let summary = kubelet::through_proxy(client, node, claims.iter(), limit).await;
            (node.clone(), claims, summary)
        };
        let mut replies = stream::iter(by_node)
            .map(ask)
            .buffer_unordered(NODES_AT_ONCE)
            .enumerate();
        let mut found = HashMap::<_, Found>::new();
        while let Some((earlier, (node, claims, summary))) = replies.next().await {
            terminal::count("Asking nodes:", earlier + 1, self.nodes);
            for key in claims {
                let reading =
                    (summary.as_ref().map_err(StatsError::clone)).and_then(|it| it.of(&key));
                if found
                    .get(&key)
                    .is_none_or(|known| kubelet::is_newer(&reading, &known.reading))
                {
                    found.insert(
                        key,
                        Found {
                            reading,
                            rate: None,
                            node: Some(node.clone()),
                        },
                    );
                }
            }
        }
        found
    }

    fn take(&mut self, mut found: HashMap<ObjectKey, Found>) {
        let facts = &mut self.facts;
        facts.now = Timestamp::now().as_second();
        let mut all = std::mem::take(&mut facts.measured);
        for (key, measured) in &mut all {
            let Some(claim) = facts.summaries.objects.get(key) else {
                continue;
            };
            let pods = || facts.pods.objects.of(key).map(|(_, pod)| pod);
            let Found {
                reading,
                rate,
                node,
            } = found.remove(key).unwrap_or_else(|| {
                let why = match pods().next() {
                    _ if claim.is_block => StatsError::BlockVolume,
                    _ if facts.pods.is_forbidden() => StatsError::Forbidden(Needed::Pods),
                    Some(_) => StatsError::NoStatistics,
                    None => StatsError::NotMounted,
                };
                Found {
                    reading: Err(why),
                    rate: None,
                    node: None,
                }
            });
            measured.rate = rate.or(match (&measured.reading, &reading) {
                (Ok(before), Ok(after)) if after.time > before.time => Some(
                    (after.bytes.used as f64 - before.bytes.used as f64)
                        / (after.time - before.time) as f64,
                ),
                (Ok(_), Ok(_)) => measured.rate,
                _ => None,
            });
            measured.seen.mounted_by(pods());
            if let Some(pod) = pods().find(|it| node.as_ref().is_none_or(|node| *node == it.node)) {
                measured.seen.measure(pod, reading.clone(), facts.now);
            }
            // The autoscaler has had its first tries, unless only this user cannot reach the node.
            let is_own_failure = reading.as_ref().is_err_and(StatsError::is_of_asking);
            measured.seen.are_known_to_be_late =
                !is_own_failure && facts.should_have_stats(key, claim);
            (measured.reading, measured.node) = (reading, node);
        }
        facts.measured = all;
    }

    async fn read_logs(&mut self) {
        let (facts, client) = (&self.facts, &self.cluster.client);
        let read = async |key: &ObjectKey| {
            let (name, pod) = facts.crashing_pod(key)?;
            let Crash {
                container,
                is_previous,
                ..
            } = pod.back_off()?;
            let url = format!(
                "{}/log?container={}&previous={is_previous}&tailLines=50&limitBytes=65536",
                path::object(&path::core(Some(name.namespace()), "pods"), name.name()),
                path::escape(container)
            );
            let log = client.bytes(&url, 1 << 20).await.ok()?;
            Some((
                key.clone(),
                space::line_about_space(&String::from_utf8_lossy(&log)).is_some(),
            ))
        };
        let reads = stream::iter(facts.measured.keys())
            .map(read)
            .buffer_unordered(AT_ONCE);
        let reads: Vec<_> = reads
            .take_until(tokio::time::sleep(LOG_LIMIT))
            .collect()
            .await;
        for (key, lacks_space) in reads.into_iter().flatten() {
            self.facts.measured.entry(key).or_default().log_lacks_space = Some(lacks_space);
        }
    }

    async fn check_guards(&mut self) -> Result<(), ApiError> {
        let (facts, snapshot) = (&self.facts, self.facts.snapshot());
        let depends = |key: &&ObjectKey| {
            (snapshot.claims.get(key)).is_some_and(|claim| snapshot.depends_on_guard(key, claim))
        };
        let claims = facts.measured.keys().filter(depends);
        self.facts.guards = appliers::check_guards(&self.cluster.client, claims).await?;
        Ok(())
    }
}
