//! What the checks have to say. The same words about many claims are said once.

use crate::{
    ctl::{
        cluster::ClusterFlags,
        terminal::{self, output::some_of},
    },
    model::text,
};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Remark {
    pub claims: Vec<String>,
    pub text: String,
    /// It begins with `kubectl` or `csi-resizer`.
    pub command: Option<String>,
}

impl Remark {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self {
            claims: Vec::new(),
            text: text.into(),
            command: None,
        }
    }

    pub(crate) fn about(claim: &str, text: impl Into<String>) -> Self {
        Self {
            claims: vec![claim.into()],
            ..Self::new(text)
        }
    }

    pub(crate) fn run(self, command: String) -> Self {
        Self {
            command: Some(command),
            ..self
        }
    }

    pub(crate) fn sentence(&self) -> String {
        match &self.claims[..] {
            [] => self.text.clone(),
            claims => format!("{}: {}", some_of(claims), self.text),
        }
    }

    pub(crate) fn on_one_line(&self, flags: &ClusterFlags) -> String {
        let command = self
            .command
            .iter()
            .map(|it| format!(" {}", flags.suggest(it)));
        self.sentence() + &command.collect::<String>()
    }

    /// The API server's words quote the claim's own name.
    fn says_the_same(&self, other: &Self) -> bool {
        let nameless = |it: &Self| match it.claims.first() {
            Some(name) => it.text.replace(name.rsplit('/').next().unwrap_or(name), ""),
            None => it.text.clone(),
        };
        self.command == other.command
            && (self.text == other.text || nameless(self) == nameless(other))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Remarks(pub Vec<Remark>);

impl Remarks {
    pub(crate) fn push(&mut self, remark: Remark) {
        match self.0.iter_mut().find(|known| known.says_the_same(&remark)) {
            Some(known) => known.claims.extend(remark.claims),
            None => self.0.push(remark),
        }
    }

    pub(crate) fn extend(&mut self, remarks: impl IntoIterator<Item = Remark>) {
        remarks.into_iter().for_each(|remark| self.push(remark));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// On standard error. A command stays on one line, so that it can be copied.
    pub(crate) fn tell(&self, label: &str, flags: &ClusterFlags) {
        for remark in &self.0 {
            terminal::remark(label, &remark.sentence());
            if let Some(command) = &remark.command {
                let indent = " ".repeat(label.len());
                terminal::note(&format!(
                    "{indent}{}",
                    text::printable(&flags.suggest(command))
                ));
            }
        }
    }

    pub(crate) fn to_json(&self, flags: &ClusterFlags) -> Value {
        let entry = |it: &Remark| {
            let command = it.command.as_ref().map(|command| flags.suggest(command));
            json!({"claims": it.claims, "message": it.text, "command": command})
        };
        self.0.iter().map(entry).collect()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// Any one of them stops the whole plan.
    pub refusals: Remarks,
    /// A terminal pauses for these.
    pub warnings: Remarks,
    pub notes: Remarks,
    /// How many checks this user could not run.
    pub skipped: usize,
}

impl Findings {
    pub(crate) fn skip(&mut self, why: impl Into<String>) {
        self.skipped += 1;
        self.notes.push(Remark::new(why));
    }
}
