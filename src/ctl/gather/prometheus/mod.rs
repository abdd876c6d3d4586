//! Reads the volume stats that Prometheus has scraped from kubelets.

mod series;

use super::{Facts, stats::Found};
use crate::{
    ctl::Error,
    k8s::client::{ApiError, Client, config::ConfigSource, path},
    model::{Fingerprint, ObjectKey, text},
    telemetry::Metrics,
};
use http::Uri;
use serde::Deserialize;
use serde_json::value::RawValue;
use series::{Node, Series};
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

const PREFIX: &str = "kubelet_volume_stats_";
const BYTES: [&str; 3] = ["capacity_bytes", "used_bytes", "available_bytes"];
const INODES: [&str; 3] = ["inodes", "inodes_used", "inodes_free"];
const USED: &str = BYTES[1];
const RATE_WINDOW: &str = "15m";
/// How far back to look for a volume that kubelet no longer lists, and for how many of those.
const LOOK_BACK: &str = "1d";
const LOOKED_BACK_AT_MOST: usize = 400;
/// So that a query fits in the URL that a usual proxy allows.
const NAMES_AT_ONCE: usize = 40;
/// For one metric of 100,000 volumes, with many labels.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// Those in which usual scrape settings put a node's name.
const NODE_LABELS: [&str; 2] = ["node", "kubernetes_io_hostname"];

pub(crate) struct Prometheus {
    url: Uri,
    client: Client,
}

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: Data<'a>,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics says this in place of a warning.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

/// The samples stay text, and are read one at a time.
#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    result: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Sample<'a> {
    #[serde(borrow)]
    metric: BTreeMap<&'a str, Label<'a>>,
    /// The time of the query, and a number.
    value: (f64, &'a str),
}

#[derive(Deserialize, Hash)]
struct Label<'a>(#[serde(borrow)] Cow<'a, str>);

/// All that the queries have returned.
struct Answers<'a> {
    facts: &'a Facts,
    by_claim: HashMap<ObjectKey, Vec<Series>>,
    /// Of each combination of the labels that have `cluster` in their name.
    clusters: HashSet<Fingerprint>,
}

/// The series that one round of queries is about.
#[derive(Clone, Copy)]
struct Query<'a> {
    namespace: Option<&'a str>,
    /// With any, it looks back for the claims of these names.
    names: &'a [String],
}

impl Prometheus {
    /// For clap.
    pub(crate) fn parse_url(text: &str) -> Result<Uri, String> {
        let url = text.trim().trim_end_matches('/').parse::<Uri>().ok();
        url.filter(|it| matches!(it.scheme_str(), Some("http" | "https")) && it.query().is_none())
            .ok_or("it must be a URL such as http://localhost:9090".into())
    }

    pub(crate) async fn new(url: &Uri) -> Result<Self, Error> {
        // The parser's error would quote the password.
        if url.authority().is_some_and(|it| it.as_str().contains('@')) {
            return Err("--prometheus takes no password in its URL. Use kubectl port-forward, or a proxy that logs in".into());
        }
        let source = ConfigSource::for_sidecar(None, Some(url.clone()));
        let connected = source.client(None, &Arc::new(Metrics::new()?)).await?;
        Ok(Self {
            url: url.clone(),
            client: connected.client,
        })
    }

    pub(super) async fn ask(
        &self,
        namespace: Option<&str>,
        facts: &Facts,
    ) -> Result<HashMap<ObjectKey, Found>, Error> {
        let mut answers = Answers {
            facts,
            by_claim: HashMap::new(),
            clusters: HashSet::new(),
        };
        let present = Query {
            namespace,
            names: &[],
        };
        self.read_stats(present, &mut answers).await?;
        let rates = present.of(USED, |it| format!("deriv({it}[{RATE_WINDOW}])"));
        self.read(&rates, &mut answers, |it, rate| it.rate = Some(rate))
            .await?;
        for names in answers.unlisted().chunks(NAMES_AT_ONCE) {
            self.read_stats(Query { namespace, names }, &mut answers)
                .await?;
        }
        // A namespace may well have no series, if none of its claims is mounted.
        if answers.by_claim.is_empty() {
            self.read(&format!("count({PREFIX}{USED})"), &mut answers, |_, _| {})
                .await?;
        }
        if answers.by_claim.is_empty() {
            return Err(self.failed(&format!(
                "has no series {PREFIX}{USED}. Check that it scrapes the /metrics of this cluster's kubelets"
            )));
        }
        Ok(answers.found())
    }

    /// A metric at a time, since some services refuse a regular expression on the name.
    async fn read_stats(&self, query: Query<'_>, answers: &mut Answers<'_>) -> Result<(), Error> {
        let is_current = query.names.is_empty();
        let last = |it: &str| match is_current {
            true => it.into(),
            false => format!("last_over_time({it}[{LOOK_BACK}])"),
        };
        for (at, (bytes, inodes)) in BYTES.into_iter().zip(INODES).enumerate() {
            let set = |it: &mut Series, value| it.bytes[at] = Some(value as u64);
            self.read(&query.of(bytes, last), answers, set).await?;
            let set = |it: &mut Series, value| it.inodes[at] = Some(value as u64);
            self.read(&query.of(inodes, last), answers, set).await?;
        }
        let times = query.of(USED, |it| match is_current {
            true => format!("timestamp({it})"),
            false => format!("max_over_time(timestamp({it})[{LOOK_BACK}:30s])"),
        });
        let set = |it: &mut Series, time| {
            it.time = it.time.max(Some(time as i64));
            it.is_current |= is_current;
        };
        self.read(&times, answers, set).await
    }

    /// `set` gets each series and its value.
    async fn read(
        &self,
        query: &str,
        answers: &mut Answers<'_>,
        set: impl Fn(&mut Series, f64),
    ) -> Result<(), Error> {
        let url = format!("/api/v1/query?query={}", path::escape(query));
        let body = self.client.bytes(&url, MAX_REPLY_BYTES).await;
        let body = body.map_err(|error| match error {
            ApiError::Unreachable(cause) => self.failed(&format!("is unreachable: {cause}")),
            ApiError::Malformed(cause) => self.failed(&format!("sent a reply that cannot be used: {cause}")),
            ApiError::Status { code: code @ (401 | 403), .. } => self.failed(&format!(
                "refuses the request with HTTP status {code}. Use kubectl port-forward, or a proxy that logs in"
            )),
            ApiError::Status { code: 300..=399 | 404, .. } => self.is_not_here(),
            other => self.failed(&format!("has failed: {other}")),
        })?;
        let reply: Reply = serde_json::from_slice(&body).map_err(|_| self.is_not_here())?;
        if reply.is_partial || !reply.warnings.is_empty() {
            let why = reply.warnings.first().map_or("it says so", String::as_str);
            return Err(self.failed(&format!(
                "may have left series out of its answer: {}",
                text::tidy(why)
            )));
        }
        for raw in reply.data.result {
            let sample: Sample = serde_json::from_str(raw.get()).map_err(|_| self.is_not_here())?;
            if let Some(number) = sample
                .value
                .1
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite())
            {
                set(answers.series(sample.metric), number);
            }
        }
        Ok(())
    }

    fn is_not_here(&self) -> Error {
        self.failed("does not serve /api/v1/query. Check the URL's port and path")
    }

    fn failed(&self, how: &str) -> Error {
        format!(
            "Prometheus at {} {how}",
            self.url.to_string().trim_end_matches('/')
        )
        .into()
    }
}

impl Query<'_> {
    /// `around` wraps each selector.
    fn of(self, metric: &str, around: impl Fn(&str) -> String) -> String {
        let names = match self.names {
            [] => String::new(),
            names => format!("persistentvolumeclaim=~{:?},", names.join("|")),
        };
        let one = |more: &str| around(&format!("{PREFIX}{metric}{{{names}{more}}}"));
        let Some(namespace) = self.namespace else {
            return one("");
        };
        let either =
            ["namespace", "exported_namespace"].map(|it| one(&format!("{it}={namespace:?}")));
        either.join(" or ")
    }
}

impl Answers<'_> {
    fn series(&mut self, mut labels: BTreeMap<&str, Label>) -> &mut Series {
        labels.remove("__name__");
        let label = |name: &str| labels.get(name).map(|it| &*it.0);
        // A scrape may have put its own target's namespace in place of the claim's.
        let namespace = label("exported_namespace").or(label("namespace"));
        let name = label("persistentvolumeclaim");
        let key = ObjectKey::new(namespace.unwrap_or_default(), name.unwrap_or_default());
        let (id, all) = (
            Fingerprint::of(&labels),
            self.by_claim.entry(key.clone()).or_default(),
        );
        if let Some(at) = all.iter().position(|it| it.id == id) {
            return &mut all[at];
        }
        let some = |is_wanted: fn(&str) -> bool| {
            Fingerprint::of(Vec::from_iter(labels.iter().filter(|it| is_wanted(it.0))))
        };
        self.clusters.insert(some(|it| it.contains("cluster")));
        let pods = &self.facts.pods;
        let nodes: Vec<_> = pods.objects.of(&key).map(|(_, pod)| &*pod.node).collect();
        let host = label("instance").and_then(|it| it.split(':').next());
        let mut named = NODE_LABELS.into_iter().filter_map(label).chain(host);
        let node = if named.any(|it| nodes.contains(&it)) {
            Node::Ours
        } else if pods.get().is_some() && (nodes.is_empty() || label("node").is_some()) {
            Node::Other
        } else {
            Node::Unknown
        };
        let scrape = some(|it| it != "instance" && !NODE_LABELS.contains(&it));
        all.reserve_exact(1);
        all.push(Series {
            id,
            scrape,
            node,
            ..Series::default()
        });
        let last = all.len() - 1;
        &mut all[last]
    }

    /// As regular expressions, the names of the claims with no current series. Those that a pod
    /// mounts come first.
    fn unlisted(&self) -> Vec<String> {
        let may_be_own = |it: &Series| it.is_current && it.node != Node::Other;
        let is_listed =
            |key| (self.by_claim.get(key)).is_some_and(|all| all.iter().any(may_be_own));
        let mut keys: Vec<_> = self
            .facts
            .measured
            .keys()
            .filter(|it| !is_listed(*it))
            .collect();
        keys.sort_by_cached_key(|key| (self.facts.pods.objects.of(key).next().is_none(), *key));
        // A name has no other character that a regular expression would read.
        let names = keys.iter().map(|key| key.name().replace('.', "[.]"));
        Vec::from_iter(BTreeSet::from_iter(names.take(LOOKED_BACK_AT_MOST)))
    }

    fn found(&self) -> HashMap<ObjectKey, Found> {
        let has_clusters =
            self.clusters.len() > 1 || self.by_claim.values().any(|it| series::shows_clusters(it));
        let find = |key: &ObjectKey| {
            let (claim, all) =
                (self.facts.summaries.objects.get(key)).zip(self.by_claim.get(key))?;
            let own = series::own(all, claim.created.into(), has_clusters).transpose()?;
            let found = Found {
                rate: own
                    .as_ref()
                    .ok()
                    .and_then(|it| it.rate.filter(|_| it.is_current)),
                reading: own.and_then(|it| it.stats(claim)),
                node: None,
            };
            Some((key.clone(), found))
        };
        self.facts.measured.keys().filter_map(find).collect()
    }
}
