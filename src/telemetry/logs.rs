//! Log lines in klog's text format or Kubernetes' JSON format.

use super::stderr;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use std::fmt::Write as _;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*, registry::LookupSpan};

/// The exit status after a panic: `EX_SOFTWARE`.
pub(crate) const PANIC_STATUS: i32 = 70;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format, verbosity: u32) {
    tracing_subscriber::registry()
        .with(Klog { format, verbosity })
        .try_init()
        .ok();
}

/// Ends the process on a panic in any task. Otherwise the election could keep renewing for a dead
/// controller.
pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        stderr::write(format!("csi-resizer {panic}\n"));
        stderr::flush();
        std::process::exit(PANIC_STATUS);
    }));
}

struct Klog {
    format: Format,
    verbosity: u32,
}

/// The `-v` from which a level is shown.
fn verbosity(level: Level) -> u32 {
    match level {
        Level::TRACE => 5,
        Level::DEBUG => 2,
        _ => 0,
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Klog {
    /// Libraries stay silent: kube logs a reply that it cannot decode whole, and that could be a
    /// Secret.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with("csi_resizer")
            && verbosity(*metadata.level()) <= self.verbosity
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        [Level::TRACE, Level::DEBUG, Level::INFO]
            .into_iter()
            .find(|it| verbosity(*it) <= self.verbosity)
            .map(Into::into)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        context
            .span(id)
            .inspect(|span| span.extensions_mut().insert(fields));
    }

    /// A line begins with the fields of its span, such as the claim being reconciled.
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let of_span = context
            .event_span(event)
            .and_then(|span| span.extensions().get::<Fields>().cloned());
        let mut fields = of_span.unwrap_or_default();
        event.record(&mut fields);
        let metadata = event.metadata();
        let file = metadata
            .file()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or("?");
        let caller = format!("{file}:{}", metadata.line().unwrap_or(0));
        let mut line = match self.format {
            Format::Text => fields.text(*metadata.level(), &caller),
            Format::Json => fields.json(*metadata.level(), &caller),
        };
        line.push('\n');
        stderr::write(line);
    }
}

#[derive(Clone, Default)]
struct Fields {
    message: String,
    pairs: Vec<(&'static str, String)>,
}

impl Fields {
    /// Every value is quoted and escaped, so that outside text cannot forge a line.
    fn text(&self, level: Level, caller: &str) -> String {
        let severity = match level {
            Level::ERROR => 'E',
            Level::WARN => 'W',
            _ => 'I',
        };
        let time = Timestamp::now().strftime("%m%d %H:%M:%S%.6f");
        let mut line = format!(
            "{severity}{time} {:>7} {caller}] {:?}",
            std::process::id(),
            self.message
        );
        for (key, value) in &self.pairs {
            write!(line, " {key}={value:?}").ok();
        }
        line
    }

    fn json(self, level: Level, caller: &str) -> String {
        let mut line = serde_json::json!({
            "ts": Timestamp::now().as_microsecond() as f64 / 1000.0,
            "caller": caller,
            "msg": self.message,
            "v": verbosity(level),
        });
        if level <= Level::WARN {
            line["level"] = if level == Level::ERROR {
                "error"
            } else {
                "warning"
            }
            .into();
        }
        for (key, value) in self.pairs {
            line[key] = Value::String(value);
        }
        line.to_string()
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            key => self.pairs.push((key, value.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The executable has no way to be made to panic, so this runs its hook in a copy of the test
    /// process.
    #[tokio::test]
    async fn a_panic_in_any_task_ends_the_process() {
        if std::env::var_os("PANIC_HERE").is_some() {
            exit_on_panic();
            return drop(tokio::spawn(async { panic!("in a task that nobody joins") }).await);
        }
        let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
        let output = copy
            .arg("a_panic_in_any_task_ends_the_process")
            .env("PANIC_HERE", "1")
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(PANIC_STATUS));
        assert!(String::from_utf8_lossy(&output.stderr).contains("in a task that nobody joins"));
    }
}
