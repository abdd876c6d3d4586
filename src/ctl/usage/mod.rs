//! `usage`: how full each claim is, and what the autoscaler would do about it.

mod render;

use super::{
    cluster::{
        Cluster, Targets,
        follow::{LOOK_AGAIN, Mode},
        selection::select,
    },
    explain::{Item, items},
    gather::{Gatherer, Prometheus, Source},
};
use crate::{
    ctl::{
        Error,
        terminal::{self, LiveLines, Output, output},
    },
    model::wording,
    sizing::{parse, read::kubelet},
};

use render::Columns;
use serde::Serialize;
use std::{process::ExitCode, time::Duration};

const OVER: u8 = 3;

/// With `-w`, many nodes are asked less often.
const PAUSE_PER_NODE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub targets: Targets,
    /// Show only PVCs whose bytes or inodes are fuller than this; exit 3 if there are any, or else 1 if a mounted PVC has no stats
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage)]
    pub over: Option<f64>,
    /// Go on measuring, and add the rate and the time until full
    #[arg(short, long)]
    pub watch: bool,
    /// Read the volume stats from this Prometheus, which needs no access to nodes/proxy
    #[arg(long, value_name = "URL", value_parser = Prometheus::parse_url)]
    pub prometheus: Option<http::Uri>,
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Output,
}

#[derive(Serialize)]
struct Document<'a> {
    items: &'a [Item<'a>],
}

pub(super) async fn usage(cluster: &Cluster, options: &Options) -> Result<ExitCode, Error> {
    let targets = &options.targets;
    let mode = if options.watch {
        Mode::Follow
    } else {
        Mode::Once
    };
    let mut gatherer = Gatherer::new(cluster, targets.namespace(cluster), mode);
    if targets.named.is_empty() {
        gatherer.read_summaries(targets.selector.as_deref(), None);
    } else {
        let selection = select(cluster, targets, &[]).await?;
        match mode {
            Mode::Once => gatherer.use_summaries(&selection).await?,
            Mode::Follow => gatherer.read_summaries(None, Some(selection.keys())),
        }
    }
    let source = Source::new(options.prometheus.as_ref(), kubelet::TIME_LIMIT).await?;
    gatherer.measure(&source).await?;
    if gatherer.facts.measured.is_empty() && !targets.all_namespaces {
        cluster.require_namespace().await?;
    }
    if options.watch {
        return follow(&mut gatherer, &source, options).await;
    }

    let mut items = items(&gatherer.facts);
    let failures = render::failures(&items, options.over.is_some());
    let unmeasured = items.iter().filter(|it| it.is_unmeasured).count();
    let notes = render::notes(&items, &gatherer.facts);
    keep_wanted(&mut items, options);
    let lines = lines(&items, options)?;
    if !lines.is_empty() {
        terminal::print(&lines.join("\n"))?;
    } else if unmeasured == 0 {
        terminal::note(&nothing_to_show(cluster, options));
    }
    let has_table = matches!(options.output, Output::Text | Output::Wide);
    let obstacles = render::obstacles(&items, &cluster.flags)
        .into_iter()
        .filter(|_| has_table);
    let notes = notes.iter().filter(|_| has_table);
    failures
        .iter()
        .chain(notes)
        .for_each(|it| terminal::remark("", it));
    // They are not wrapped, since they may end in a command.
    obstacles.for_each(|it| terminal::note(&it));
    Ok(match options.over {
        Some(_) if !items.is_empty() => ExitCode::from(OVER),
        // A check must not pass for a volume that it did not see.
        Some(_) if unmeasured > 0 => terminal::fail(&format!(
            "{unmeasured} of the mounted PVCs could not be measured"
        )),
        _ => ExitCode::SUCCESS,
    })
}

/// A terminal is redrawn. Anything else gets the whole list again whenever a figure has changed.
async fn follow(
    gatherer: &mut Gatherer<'_>,
    source: &Source,
    options: &Options,
) -> Result<ExitCode, Error> {
    let redraws = terminal::is_screen() && !options.output.is_document();
    let mut screen = LiveLines::default();
    let mut shown = None;
    loop {
        let mut items = items(&gatherer.facts);
        let failures = [
            render::failures(&items, false),
            render::notes(&items, &gatherer.facts),
        ]
        .concat();
        keep_wanted(&mut items, options);
        let stats = items
            .iter()
            .map(|it| (it.key.clone(), it.size, it.reading.clone()));
        let stats = Some((
            stats.collect::<Vec<_>>(),
            wording::gist(&failures.join(" ")).join(" "),
        ));
        if redraws {
            screen.show([lines(&items, options)?, failures].concat(), false)?;
        } else if stats != shown {
            let start = if options.output == Output::Yaml {
                "---\n"
            } else {
                ""
            };
            if !terminal::print_if_read(&format!("{start}{}", lines(&items, options)?.join("\n")))?
            {
                return Ok(ExitCode::SUCCESS);
            }
            failures.iter().for_each(|it| terminal::remark("", it));
            shown = stats;
        }
        let pause = PAUSE_PER_NODE.saturating_mul(gatherer.nodes.try_into().unwrap_or(u32::MAX));
        gatherer.follow_for(pause.max(LOOK_AGAIN)).await;
        gatherer.measure(source).await?;
    }
}

fn keep_wanted(items: &mut Vec<Item>, options: &Options) {
    if let Some(percent) = options.over {
        items.retain(|item| item.is_over(percent));
    }
}

fn lines(items: &[Item], options: &Options) -> Result<Vec<String>, Error> {
    let columns = Columns {
        namespace: options.targets.all_namespaces,
        bar: terminal::is_screen(),
        rate: options.watch || options.prometheus.is_some(),
        wide: options.output == Output::Wide,
    };
    Ok(match options.output {
        Output::Json | Output::Yaml => vec![output::document(&Document { items }, options.output)?],
        Output::Name if items.is_empty() => Vec::new(),
        Output::Name => vec![output::names(items.iter().map(|it| it.key.name()))],
        Output::Text | Output::Wide => {
            render::table(options.output).lines(&render::rows(items, columns))
        }
    })
}

fn nothing_to_show(cluster: &Cluster, options: &Options) -> String {
    let place = options.targets.place(cluster);
    match (options.over, &options.targets.selector) {
        (Some(percent), _) => format!("No PVC that was measured in {place} is over {percent}%."),
        (None, Some(selector)) => format!("No PVC matches {selector} in {place}."),
        (None, None) => format!("There is no PVC in {place}."),
    }
}
